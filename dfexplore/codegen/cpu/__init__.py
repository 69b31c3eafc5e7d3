"""Schedules for CPUs: work-groups of one work-item, with explicit vectors and register tiles."""

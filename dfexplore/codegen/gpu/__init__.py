"""Schedules for GPUs: coalesced vectors, teams of work-items and tiles in local memory."""

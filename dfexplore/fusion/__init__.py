"""Fusion: policies made of named rules put components into groups, one group to a kernel."""

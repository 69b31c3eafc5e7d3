"""Limits on a workload's size, set well above real use."""

MAX_RANK = 8
MAX_OPERATORS = 200_000
MAX_ELEMENTS = 2**40

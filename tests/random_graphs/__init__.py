"""Seeded random workloads, each with one way to compile it. `tests/campaign.py` runs many."""

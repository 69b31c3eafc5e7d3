"""Measurements of dfexplore. Run each as `python -m benchmarks.<name>` in the clone."""

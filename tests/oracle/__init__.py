"""What every operator should give, and how far rounding may move it. Imports no dfexplore."""

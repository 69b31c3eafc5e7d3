"""These tests also use benchmarks/, which is not installed with the package."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2]))

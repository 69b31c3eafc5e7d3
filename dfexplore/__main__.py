"""`python -m dfexplore` is the `dfexplore` command."""

import sys

from dfexplore.cli import main

if __name__ == "__main__":
    sys.exit(main())

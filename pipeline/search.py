"""The main command: `python -m pipeline.search NAME|FILE`."""

import sys

from pipeline.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["search", *sys.argv[1:]]))

"""Runs several commands in one process on one Ray, which takes half a minute to start and stop."""

import shlex
import sys
from contextlib import nullcontext

from pipeline import cli
from pipeline.cli import searching

if __name__ == "__main__":
    with searching.RayExecutor() as shared:
        searching.executor_for = lambda request: nullcontext(shared)
        sys.exit(max(cli.main(shlex.split(command)) for command in sys.argv[1:]))

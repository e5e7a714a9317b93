"""The command `cluster` on Windows, which only refuses. The code that works with Ray cannot be imported there."""

import argparse

from pipeline.plan.machine import check_can_search


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Accepts any arguments, so that the refusal is what the user sees."""
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="not available on Windows")


def run(_options: argparse.Namespace) -> None:
    """Raises the InputError that says what searches need."""
    check_can_search()

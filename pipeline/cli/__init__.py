"""The commands and the terminal: the only package that knows argparse or prints."""

from pipeline.cli.program import build_parser, main

__all__ = ["build_parser", "main"]

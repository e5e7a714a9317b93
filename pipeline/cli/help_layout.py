"""Lays out the help texts for argparse and a terminal."""

import argparse
import re
import textwrap
from collections.abc import Mapping
from typing import Any

from pipeline.cli.help_texts import EXIT_STATUSES, HELP, PROGRAM, VARIABLES, Help


class _Formatter(argparse.HelpFormatter):
    """Wraps each line by itself and never inside a flag, and leaves the examples ready to copy."""

    def _split_lines(self, text: str, width: int) -> list[str]:
        return _wrapped(text, width)

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        lines = []
        for line in text.split("\n"):
            is_kept = not line or line.startswith("  spantune ")
            lines += [line] if is_kept else _wrapped(line, width, "  " * line.startswith("- "))
        return "\n".join(lines)


def _wrapped(text: str, width: int, indent: str = "") -> list[str]:
    return textwrap.wrap(text, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def unwrapped(text: str) -> str:
    """Puts each paragraph and each list item of a help text on one line."""
    return re.sub(r"(?<=\S)\n *(?=\S)(?!- )", " ", textwrap.dedent(text).strip())


def program_help() -> dict[str, Any]:
    """Returns the keywords that give the program's parser its help."""
    return _keywords(PROGRAM, _listed("exit status", EXIT_STATUSES), _listed("environment", VARIABLES))


def command_help(name: str) -> dict[str, Any]:
    """Returns the keywords of `add_parser` that give a command its help."""
    return {"help": HELP[name].summary, **_keywords(HELP[name], unwrapped(HELP[name].json))}


def _keywords(texts: Help, *closing: str) -> dict[str, Any]:
    examples = "\n".join(["examples:", *(f"  spantune {example}" for example in texts.examples)])
    return {
        "description": f"{texts.summary}\n\n{unwrapped(texts.details)}".strip(),
        "epilog": "\n\n".join([*closing, examples]).strip(),
        "formatter_class": _Formatter,
    }


def _listed(heading: str, meanings: Mapping[str, str]) -> str:
    return "\n".join([f"{heading}:", *(f"- {name}: {meaning}" for name, meaning in meanings.items())])

"""The page of commands, which is made from the parser and the texts of `--help`."""

import argparse
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from manual.markdown import code, join, table
from pipeline.cli import build_parser
from pipeline.cli.help_layout import unwrapped
from pipeline.cli.help_texts import EXIT_STATUSES, HELP, PROGRAM, VARIABLES
from pipeline.cli.options import IGNORED_HOME

OPENING = """\
`spantune COMMAND --help` prints the same text as this page. `python -m spantune` and `python -m pipeline` are the \
same program, and `python -m pipeline.search` is short for `spantune search`."""
SHARED = "Shared options"
FEWEST_SHARING = 5
"""An option that this many commands have stands under `SHARED`. Any other stands at the first command that has it."""
CODE = re.compile(r"`[^`]*`|((?<![\w-])--[a-z][\w-]*|\$[A-Z_]+|(?:hf:|http:|HOME/|[~.]/)[\w/.:-]*\w)")
"""Matches text in backticks, or else captures a flag, a variable, a path or an address that is not in any."""


class Argument(NamedTuple):
    """One argument of a command."""

    name: str
    usage: str
    help: str

    @property
    def is_option(self) -> bool:
        """Whether the argument is named by a flag, and not by its place."""
        return self.name.startswith("-")


def page() -> str:
    """Returns the page."""
    commands = {name: list(_arguments(parser)) for name, parser in commands_of(build_parser())}
    uses = Counter(each for arguments in commands.values() for each in arguments)
    shared = [each for each, count in uses.items() if count >= FEWEST_SHARING and each.is_option]
    places = dict.fromkeys(shared, SHARED)
    for name, arguments in commands.items():
        places = {each: name for each in arguments if each.is_option} | places
    return join(
        "# Commands",
        OPENING,
        _marked(PROGRAM.details),
        *(_section(name, arguments, places) for name, arguments in commands.items()),
        f"## {SHARED}",
        _table(shared),
        "## Exit statuses",
        table(["Status", "Meaning"], EXIT_STATUSES.items()),
        "## Environment variables",
        "Beside the variables that give options their defaults, Spantune reads these:",
        table(["Variable", "Meaning"], ([f"`{name}`", meaning] for name, meaning in VARIABLES.items())),
    )


def commands_of(parser: argparse.ArgumentParser, prefix: str = "") -> Iterator[tuple[str, argparse.ArgumentParser]]:
    """Yields the name and the parser of each command, also of those under another, such as `cluster check`."""
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, command in action.choices.items():
                yield prefix + word, command
                yield from commands_of(command, f"{prefix}{word} ")


def _arguments(parser: argparse.ArgumentParser) -> Iterator[Argument]:
    """Yields a command's arguments. argparse's own wording is not used, as it changes with the version of Python."""
    for action in parser._actions:
        if isinstance(action, argparse._HelpAction) or action.help == IGNORED_HOME:
            continue
        value = str(action.metavar or (f"{{{','.join(action.choices)}}}" if action.choices else action.dest.upper()))
        if flags := action.option_strings:
            name, usage = (
                next(flag for flag in flags if flag.startswith("--")),
                ", ".join(flags) + (f" {value}" if action.nargs != 0 else ""),
            )
        else:
            name, usage = value, {"?": f"[{value}]", "*": f"[{value}...]"}.get(str(action.nargs), value)
        yield Argument(name, usage, (action.help or "").replace("%%", "%"))


def _section(name: str, arguments: Sequence[Argument], places: Mapping[Argument, str]) -> str:
    texts, elsewhere = HELP[name], dict[str, list[str]]()
    for each in arguments:
        elsewhere.setdefault(places.get(each, name), []).append(f"`{each.name}`")
    elsewhere.pop(name, None)
    positional = [each.usage for each in arguments if not each.is_option]
    return join(
        f"## {name}",
        f"`{' '.join(['spantune', name, *positional])}`",
        _marked(texts.summary),
        _marked(texts.details),
        _table([each for each in arguments if each.help and places.get(each, name) == name]),
        " ".join(
            f"[{SHARED if place == SHARED else f'As for {place}'}](#{place.lower().replace(' ', '-')}): "
            f"{', '.join(flags)}."
            for place, flags in elsewhere.items()
        ),
        _marked(texts.json),
        code((f"spantune {example}" for example in texts.examples), "sh"),
    )


def _table(arguments: Sequence[Argument]) -> str:
    rows = []
    for each in arguments:
        meaning, _, default = _marked(each.help).partition(" (default: ")
        rows.append([f"`{each.usage if each.is_option else each.name}`", meaning, default.removesuffix(")")])
    return table(["Argument", "Meaning", "Default"], rows)


def _marked(text: str) -> str:
    """Returns a help text as Markdown. Without backticks, GitHub would take two dollar signs for a formula."""
    return CODE.sub(lambda found: f"`{found[1]}`" if found[1] else found[0], unwrapped(text))

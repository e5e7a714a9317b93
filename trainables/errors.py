"""The errors that Spantune reports to users without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """Bad input. The message names the place and the fix."""


class NewerFormat(InputError):
    """Stored by a later release."""


class Diverged(Exception):
    """A loss or a score stopped being finite."""


def suggest(wrong: str, known: Iterable[str]) -> str:
    """The sentence that follows "unknown X": the nearest name, or else all of them."""
    names = sorted(known)
    nearest = difflib.get_close_matches(wrong.lower(), names, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."

"""The most that Spantune reads. All are far above real use, and stop a wrong file before it fills the memory."""

from trainables.core.errors import InputError

MAX_FILE_BYTES = 2**30
"""The largest data or predictions file, both on disk and unpacked.

Like the other limits it is far above real use, and stops a wrong file before it fills the memory.
"""
MAX_SEARCH_BYTES = 2**20
MAX_SEARCH_VALUES = 20_000
"""The most values in a search file, with every YAML alias written out."""
MAX_NESTING = 100
MAX_CONTEXT_CHARACTERS = 1_000_000
MAX_VECTOR_LINE_CHARACTERS = 1_000_000


def check_size(size: int, place: object, limit: int | None = None) -> None:
    """Raises InputError if a file's size in bytes is above `limit`, which by default is that of a data file."""
    limit = limit or MAX_FILE_BYTES
    if size > limit:
        raise InputError(
            f"{place}: larger than the limit of {limit / 2**20:,.0f} MiB, which also holds when unpacked. "
            "Check that this is the right file, or use a part of it."
        )


def check_context_length(context: str, place: str) -> None:
    """Raises InputError if a context has more characters than the limit."""
    if len(context) > MAX_CONTEXT_CHARACTERS:
        raise InputError(
            f"{place}: the context has {len(context):,} characters, and the limit is {MAX_CONTEXT_CHARACTERS:,}. "
            "Divide it into shorter ones."
        )


def too_deep(place: object) -> InputError:
    """Returns the error to raise for JSON or YAML that is nested too deeply."""
    return InputError(
        f"{place}: nested deeper than the limit of {MAX_NESTING} levels. Check that this is the right file."
    )

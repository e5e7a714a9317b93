"""The most that Spantune reads. All are far above real use, and stop a wrong file before it fills the memory."""

from trainables.errors import InputError

MAX_FILE_BYTES = 2 * 2**30
"""A data or predictions file, on disk and unpacked."""
MAX_SEARCH_BYTES = 2**20
MAX_NESTING = 100
MAX_CONTEXT_CHARACTERS = 1_000_000


def check_context_length(context: str, place: str) -> None:
    if len(context) > MAX_CONTEXT_CHARACTERS:
        raise InputError(
            f"{place}: the context has {len(context):,} characters, and the limit is {MAX_CONTEXT_CHARACTERS:,}. "
            "Divide it into shorter ones."
        )

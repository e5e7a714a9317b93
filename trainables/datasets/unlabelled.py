"""Reads the file of `--unlabelled`, which holds questions, documents or both, and keeps its text in the cache."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trainables.core.cache import cached
from trainables.core.checksums import fingerprint
from trainables.core.errors import InputError, printable_errors
from trainables.core.files import TEXT_SUFFIXES, check_context_length, read_bytes, user_path, warn_of_code_page
from trainables.core.storage import Record
from trainables.core.upgrades import CACHE_FORMAT
from trainables.datasets.options import DEFAULT_READING, ReadOptions
from trainables.datasets.readers.formats import plain_name, read_entries, text_of
from trainables.datasets.readers.records import BadRecord, FieldNames, as_text, error_at

QUESTION_MARKS = ("?", "\uff1f", "\u061f")
NESTED = ("data", "paragraphs", "qas")

Pair = tuple[str, str]
"""A question and its context. Either may be empty."""


class Unlabelled(Record):
    """Text without answers, for a teacher to label."""

    stored_as = CACHE_FORMAT
    file_name = "unlabelled.json"

    pairs: list[Pair] = []


@printable_errors()
def fetch_unlabelled(name: str, cache: Path, reading: ReadOptions = DEFAULT_READING) -> Path:
    """Reads the file that the setting `unlabelled` names, and returns its cached folder."""
    path = user_path(name)
    if not path.is_file():
        raise InputError(
            f"--unlabelled '{name}': no such file. Name a text file, or a data file that needs no answers."
        )
    pairs = list(dict.fromkeys(pair for pair in _read(path, reading) if any(pair)))
    if not pairs:
        raise InputError(f"{path}: holds no question and no context. Check that this is the right file.")
    return cached(cache / f"unlabelled-{fingerprint(pairs)}", Unlabelled(pairs=pairs).write)


def _read(path: Path, reading: ReadOptions) -> Iterator[Pair]:
    if plain_name(path.name).endswith(TEXT_SUFFIXES):
        text, code_page = text_of(read_bytes(path), path, reading.encoding)
        warn_of_code_page(code_page, path)
        lines = [line.strip() for line in text.split("\n")]
        yield from (_pair(line, "") for line in lines if line.endswith(QUESTION_MARKS))
        yield _pair("", "\n".join(line for line in lines if not line.endswith(QUESTION_MARKS)))
        return
    names, notes = FieldNames(reading.columns, needs_pairs=False), Counter[str]()
    for place, entry in read_entries(path, names, reading.encoding, notes):
        try:
            for question, context in _pairs_in(entry, names):
                if question:  # A document alone is cut into passages, so it may be of any length.
                    check_context_length(context, place)
                yield question, context
        except BadRecord as error:
            raise error_at(place, error) from None
    warn_of_code_page(notes["code_page"], path)


def _pairs_in(entry: Any, names: FieldNames, context: str = "") -> Iterator[Pair]:
    """Yields the pairs of a row, or of a part of SQuAD's layout, whose questions take the `context` around them."""
    if isinstance(entry, list):
        for each in entry:
            yield from _pairs_in(each, names, context)
    elif isinstance(entry, str):
        yield _pair(entry, context) if entry.rstrip().endswith(QUESTION_MARKS) else _pair("", entry)
    elif entry is not None:
        fields = names.fields_of(entry)
        context = as_text(fields.get("context", context or fields.get("text")), "context")
        if inner := [fields[key] for key in NESTED if fields.get(key)]:
            yield from _pairs_in(inner, names, context)
        else:
            yield _pair(as_text(fields.get("question"), "question"), context)


def _pair(question: str, context: str) -> Pair:
    return " ".join(question.split()), context.strip()

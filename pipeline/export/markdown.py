"""The tables and code spans of a model card."""

import json
from collections.abc import Iterable, Sequence

from pipeline.formatting import markdown_code


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Formats a header and rows as a Markdown table."""
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def code(value: object) -> str:
    """Formats a value as a code span, in which a user's text is not read as Markdown."""
    return markdown_code(value if isinstance(value, str) else json.dumps(value))

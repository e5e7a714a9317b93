"""The pieces of Markdown that the reference pages are made of."""

from collections.abc import Iterable, Sequence


def join(*blocks: str) -> str:
    """Returns the blocks as paragraphs, without the empty ones."""
    return "\n\n".join(block.strip("\n") for block in blocks if block)


def code(lines: Iterable[str], language: str) -> str:
    """Returns a fenced block of code."""
    return "\n".join([f"```{language}", *lines, "```"])


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Returns a table, or nothing if it has no rows. A cell's lines are joined into one."""
    body = [_row(cells) for cells in rows]
    return "\n".join([_row(header), "|---" * len(header) + "|", *body]) if body else ""


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"

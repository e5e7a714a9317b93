"""Finding an answer's characters in its context."""

import re


def locate(answer: str, context: str, stated_start: int | None) -> tuple[int, int] | None:
    """The occurrence nearest to the stated offset, whatever its spacing, or None."""
    stripped = answer.strip()
    if stated_start is not None and stated_start >= 0 and context.startswith(stripped, stated_start):
        return stated_start, stated_start + len(stripped)
    pattern = r"\s+".join(map(re.escape, stripped.split()))
    spans = [found.span() for found in re.finditer(pattern, context)]
    if stated_start is None:
        # With no offset to go by, "art" means the word and not the inside of "party".
        spans.sort(
            key=lambda span: context[span[0] - 1 : span[0]].isalnum() or context[span[1] : span[1] + 1].isalnum()
        )
        return spans[0] if spans else None
    return min(spans, key=lambda span: abs(span[0] - stated_start), default=None)

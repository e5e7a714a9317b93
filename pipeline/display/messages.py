"""Short notices and the wording of numbers. Results go to standard output, all else to standard error."""

import sys
from collections.abc import Mapping

from pipeline.passwords import without_passwords
from trainables.data.notes import describe_notes


def say(message: str) -> None:
    print(without_passwords(message), file=sys.stderr, flush=True)


def describe_counts(counts: Mapping[str, int]) -> str:
    text = f"{counts['questions']:,} questions, {counts['unanswerable']:,} unanswerable"
    if counts["repaired"]:
        text += f", {counts['repaired']:,} offsets repaired"
    if counts["left_out"]:
        text += f", {counts['left_out']:,} with no answer found in the context (never trained on)"
    return "\n    ".join([text, *describe_notes(counts)])


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


def setting(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def settings(params: Mapping[str, object]) -> str:
    return ", ".join(f"{key}={setting(value)}" for key, value in params.items())

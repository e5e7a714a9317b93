"""What the leaderboard's columns mean, in the few words that fit under a table."""

from collections.abc import Container

MEANINGS = {
    "f1": "overlap with an accepted answer",
    "em": "exact matches",
    "avna": "right on whether to answer at all",
    "forced_f1": "F1 on the answerable questions when made to answer",
    "f1_area": "mean F1 over every threshold for abstaining",
    "megabytes": "the saved model's size",
    "latency_ms": "milliseconds to answer one question",
}


def define(shown: Container[str]) -> str:
    """One paragraph on those of the metrics that are shown."""
    meanings = "; ".join(f"{name}: {meaning}" for name, meaning in MEANINGS.items() if name in shown)
    return f"Scores are on dev, in percent. {meanings}." if meanings else ""

"""Puts a number and its noun into words, for messages."""


def counted(number: int, noun: str) -> str:
    """Writes a number with its noun, as in "1 trial" or "2,000 trials"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"

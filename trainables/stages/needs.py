"""What the built-in stages take from earlier trials and from outside."""

from pathlib import Path

from trainables.models.pretrained import fetch_encoder
from trainables.stages.base import Fetch, Input

ENCODER = Input("encoder")
ANSWERS = Input("answers")
MEMBERS = Input("answers", many=True)


def _fetch_vectors(name: str, cache: Path) -> Path | None:
    from trainables.data.vectors import fetch_vectors  # imports numpy, and input errors must be quick

    return fetch_vectors(name, cache)


VECTORS: Fetch = _fetch_vectors
PRETRAINED: Fetch = fetch_encoder

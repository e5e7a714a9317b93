"""A trial's first weights, from a checkpoint or a saved model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from trainables.models.classifier import Classifier
from trainables.models.kinds import is_saved_model
from trainables.models.saved import SavedModel


class Start(NamedTuple):
    """The network that a trial starts from, and a note for the user."""

    model: nn.Module
    note: str
    """A sentence on which weights were loaded, and which are new."""


def start_from(
    folder: Path, name: str, with_head: Callable[[Any], nn.Module], dropout: float | None, keep_head: bool, seed: int
) -> Start:
    """Puts a head on the folder's encoder: the trained one, if it is of the kind that `with_head` makes."""
    loaded = None
    if is_saved_model(folder):
        loaded = SavedModel.load(folder, dropout).model
        encoder = loaded.get_submodule("encoder")
    else:
        from trainables.models.hub_encoder import HubEncoder  # transformers takes seconds to import.

        encoder = HubEncoder.load(folder, dropout)
    torch.manual_seed(seed)
    model = with_head(encoder)
    head = "classifier's head" if isinstance(model, Classifier) else "span head"
    if keep_head and loaded is not None and type(loaded) is type(model):
        return Start(loaded, f"Loaded from {name}: the encoder and its trained {head}. No weights are new.")
    new = _count_weights(model) - _count_weights(encoder)
    return Start(model, f"Loaded from {name}: the encoder. The {head} is new, with {new:,} random weights.")


def _count_weights(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())

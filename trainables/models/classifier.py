"""Paper 2's classifier, which says whether a window holds an answer."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from trainables.models.encoder import initialise

if TYPE_CHECKING:
    from trainables.models.bidaf import BidafEncoder
    from trainables.models.hub_encoder import HubEncoder


class Classifier(nn.Module):
    """Paper 2's classifier: an encoder with one layer that says whether a window holds an answer."""

    def __init__(self, encoder: "BidafEncoder | HubEncoder") -> None:
        super().__init__()
        self.encoder = encoder
        self.answerable = nn.Linear(encoder.summary_width, 1).apply(initialise)

    def forward(self, batch: Mapping[str, Tensor]) -> Tensor:
        """Returns the log-odds that each window holds an answer, [batch]."""
        summary = self.encoder.summarise(batch)
        with torch.autocast(summary.device.type, enabled=False):
            return self.answerable(summary.float()).squeeze(-1)

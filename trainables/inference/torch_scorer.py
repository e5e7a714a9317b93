"""Runs a network with torch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from trainables.batching.windows import Windows
from trainables.inference.progress import Advance, no_progress
from trainables.models.saved import SavedModel
from trainables.scoring.classifying import classify
from trainables.scoring.decoding import predict
from trainables.scoring.predictions import SPANS_KEPT, Predictions, Scores
from trainables.tokenization.tokens import AnyTokenizer
from trainables.training.device import Device


@dataclass(frozen=True)
class TorchBackend:
    """Runs a network over windows, in batches that shrink until they fit in memory.

    A trial wraps the network that it is training, and a saved model is loaded, so both are decoded by the same code.
    """

    model: nn.Module
    device: Device

    @classmethod
    def load(cls, folder: Path) -> tuple["TorchBackend", AnyTokenizer]:
        """Loads a saved network onto a GPU if there is one, and returns it with its tokenizer."""
        with torch.random.fork_rng(devices=[]):  # building a model must not move the caller's random stream
            saved = SavedModel.load(folder)
        device = Device.choose(saved.rule is not None and saved.rule.cpu_bf16)
        model = saved.model.to(device.target).eval()
        if device.bf16 and not device.is_gpu:
            for layer in model.get_submodule("encoder").modules():
                if isinstance(layer, nn.Linear):
                    layer.bfloat16()  # autocast would round its weights in the same way, again for every batch
        return cls(model, device), saved.tokenizer

    def spans(
        self, windows: Windows, max_answer_words: int, kept: int = SPANS_KEPT, advance: Advance = no_progress
    ) -> Predictions:
        """Runs a solver, and returns each question's `kept` best spans."""
        model = self._reporting(windows, advance)
        return self.device.within_memory(partial(predict, model, windows, max_answer_words, kept=kept))

    def log_odds(self, windows: Windows, advance: Advance = no_progress) -> Scores:
        """Runs a classifier, and returns each question's log-odds of an answer."""
        return self.device.within_memory(partial(classify, self._reporting(windows, advance), windows))

    def _reporting(self, windows: Windows, advance: Advance) -> Callable[[Mapping[str, Tensor]], Any]:
        """Wraps the network so that it tells `advance` each batch's share of the windows."""
        score = self.device.within_range(self.model)

        def model(batch: Mapping[str, Tensor]) -> Any:
            output = score(batch)
            advance(len(batch["id"]) / len(windows.question))
            return output

        return model

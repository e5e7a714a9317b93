"""A saved network, run by torch."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from trainables.batching.windows import Windows
from trainables.inference.progress import Advance
from trainables.models.saved import SavedModel
from trainables.scoring.classifying import classify
from trainables.scoring.decoding import predict
from trainables.scoring.predictions import Predictions, Scores
from trainables.training.device import Device


class TorchScorer:
    def __init__(self, folder: Path) -> None:
        with torch.random.fork_rng(devices=[]):  # building a model must not move the caller's random stream
            saved = SavedModel.load(folder)
        self._device = Device.choose(saved.rule is not None and saved.rule.cpu_bf16)
        self.model, self.tokenizer = saved.model.to(self._device.target).eval(), saved.tokenizer
        if self._device.bf16 and not self._device.is_gpu:
            for layer in self.model.get_submodule("encoder").modules():
                if isinstance(layer, nn.Linear):
                    layer.bfloat16()  # autocast would round its weights in the same way, again for every batch

    def spans(self, windows: Windows, max_answer_words: int, kept: int, advance: Advance) -> Predictions:
        model = self._reporting(windows, advance)
        return self._device.within_memory(partial(predict, model, windows, max_answer_words, kept=kept))

    def log_odds(self, windows: Windows, advance: Advance) -> Scores:
        return self._device.within_memory(partial(classify, self._reporting(windows, advance), windows))

    def _reporting(self, windows: Windows, advance: Advance) -> Callable[[Mapping[str, Tensor]], Any]:
        score = self._device.within_range(self.model)

        def model(batch: Mapping[str, Tensor]) -> Any:
            output = score(batch)
            advance(len(batch["id"]) / len(windows.question))
            return output

        return model

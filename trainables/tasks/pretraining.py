"""Puts blocks of text, a language model and its objective on the loop."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from trainables.batching.batches import BlockBatches
from trainables.batching.corpus import Corpus
from trainables.models.config import EncoderConfig
from trainables.models.encoder import Encoder
from trainables.models.heads import LanguageModel, ReplacementDetector
from trainables.tasks.config import PretrainingObjectiveConfig
from trainables.tasks.objectives import all_tokens_losses, denoising_losses, mlm_losses, replaced_tokens_losses
from trainables.training.config import OptimizerConfig
from trainables.training.device import Device
from trainables.training.loop import Trainer

DEV_TOKENS = 32_768
DEV_BATCH_SIZE = 8
OBJECTIVES: dict[str, Callable[..., dict[str, Tensor]]] = {
    "mlm": mlm_losses,
    "all_tokens": all_tokens_losses,
    "replaced_tokens": replaced_tokens_losses,
    "denoising": denoising_losses,
}

PretrainingModel = LanguageModel | ReplacementDetector


@dataclass(frozen=True)
class PretrainingTask:
    corpus: Corpus
    objective: PretrainingObjectiveConfig
    block_length: int
    device: Device
    seed: int

    def build_model(self, config: EncoderConfig) -> PretrainingModel:
        encoder = Encoder(config, self.corpus.tokenizer.size)
        if self.objective.objective == "replaced_tokens":
            return ReplacementDetector(encoder, self.objective.generator_layers)
        return LanguageModel(encoder)

    def losses(self, model: PretrainingModel, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return OBJECTIVES[self.objective.objective](model, batch, self.objective)

    def trainer(self, model: PretrainingModel, config: OptimizerConfig) -> Trainer:
        batches = BlockBatches(self.corpus.train, self.block_length, config.batch_size, self.seed)
        return Trainer(model, partial(self.losses, model), batches, config, self.device)

    @torch.no_grad()
    def dev_losses(self, model: PretrainingModel) -> dict[str, float]:
        """On the same blocks and masks each time, so that the curve moves only with the model."""
        batches = BlockBatches(self.corpus.dev, self.block_length, DEV_BATCH_SIZE, seed=0)
        steps = max(1, min(DEV_TOKENS, len(self.corpus.dev.texts.tokens)) // (DEV_BATCH_SIZE * self.block_length))
        losses_of = self.device.within_range(partial(self.losses, model.eval()))
        with self.device.seeded(0), self.device.autocast():
            losses = [losses_of(self.device.put(batches(step))) for step in range(steps)]
        return {f"dev_{name}": torch.stack([each[name] for each in losses]).mean().item() for name in losses[0]}

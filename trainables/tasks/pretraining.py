"""Puts a pretraining objective on the loop: blocks of text and a language model, or cloze questions and a solver."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from trainables.batching.batches import BlockBatches, WindowBatches
from trainables.batching.corpus import ENCODING_VERSION, Corpus
from trainables.batching.encoded import EncodedSplit
from trainables.core.stage import TrialContext
from trainables.core.storage import cached, fingerprint
from trainables.models.config import EncoderConfig
from trainables.models.encoder import Encoder
from trainables.models.heads import LanguageModel, ReplacementDetector, SpanModel
from trainables.tasks.cloze import CLOZE_VERSION, cloze_questions
from trainables.tasks.config import PretrainingObjectiveConfig, SpanObjectiveConfig
from trainables.tasks.objectives import all_tokens_losses, denoising_losses, mlm_losses, replaced_tokens_losses
from trainables.tasks.span import SpanTask
from trainables.tasks.span_losses import span_losses
from trainables.training.config import OptimizerConfig
from trainables.training.device import Device
from trainables.training.loop import Batches, Losses, Trainer

DEV_TOKENS = 32_768
DEV_BATCH_SIZE = 8
OBJECTIVES: dict[str, Callable[..., dict[str, Tensor]]] = {
    "mlm": mlm_losses,
    "all_tokens": all_tokens_losses,
    "replaced_tokens": replaced_tokens_losses,
    "denoising": denoising_losses,
}
MOST_CLOZE_QUESTIONS = 250_000
"""It bounds the memory. A longer run goes through them again."""
CLOZE_LOSS = SpanObjectiveConfig(word_dropout=0.2)
CLOZE_DEV_QUESTIONS = 400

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

    def dev_losses(self, model: PretrainingModel) -> dict[str, float]:
        batches = BlockBatches(self.corpus.dev, self.block_length, DEV_BATCH_SIZE, seed=0)
        steps = max(1, min(DEV_TOKENS, len(self.corpus.dev.texts.tokens)) // (DEV_BATCH_SIZE * self.block_length))
        return _dev_losses(partial(self.losses, model.eval()), batches, steps, self.device)


@dataclass(frozen=True)
class ClozeTask:
    """Span training on made-up questions. No word is hidden from the model, so its match features are on."""

    spans: SpanTask

    @classmethod
    def like(cls, labelled: SpanTask, tokenizer: Path, examples: int, dropout: float, trial: TrialContext) -> Self:
        corpus, recipe = labelled.corpus, (min(examples, MOST_CLOZE_QUESTIONS), dropout, trial.seed)

        def build(folder: Path) -> None:
            made = cloze_questions(trial.dataset.split("train"), *recipe)
            EncodedSplit.encode(made, corpus.tokenizer).save(folder / "train")

        key = fingerprint([CLOZE_VERSION, ENCODING_VERSION, tokenizer.name, trial.dataset.key, recipe])
        train = EncodedSplit.load(cached(trial.cache / f"cloze-{key}", build) / "train", corpus.tokenizer.markers)
        return cls(replace(labelled, corpus=replace(corpus, train=train)))

    def build_model(self, config: EncoderConfig) -> SpanModel:
        return SpanModel(Encoder(config, self.spans.corpus.tokenizer.size))

    def trainer(self, model: SpanModel, config: OptimizerConfig) -> Trainer:
        return self.spans.trainer(model, config, CLOZE_LOSS)

    def dev_losses(self, model: SpanModel) -> dict[str, float]:
        """On real questions, of which it has trained on none."""
        windows, device = self.spans.dev_windows(CLOZE_DEV_QUESTIONS), self.spans.device
        batches = WindowBatches(windows, DEV_BATCH_SIZE, 0, device.pad_to_multiple)
        steps = max(1, len(windows.question) // DEV_BATCH_SIZE)
        return _dev_losses(partial(span_losses, model.eval(), no_answer_weight=1.0), batches, steps, device)


@torch.no_grad()
def _dev_losses(losses_of: Losses, batches: Batches, steps: int, device: Device) -> dict[str, float]:
    """On the same batches and masks each time, so that the curve moves only with the model."""
    losses_of = device.within_range(losses_of)
    with device.seeded(0), device.autocast():
        losses = [losses_of(device.put(batches(step))) for step in range(steps)]
    return {f"dev_{name}": torch.stack([each[name] for each in losses]).mean().item() for name in losses[0]}

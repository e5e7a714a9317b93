"""Defines pretraining: how tokens are masked, the loss of each objective, and the tasks that put them on the loop."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from trainables.batching.corpus import ENCODING_VERSION, Corpus
from trainables.batching.encoded import EncodedSplit
from trainables.batching.windows import BlockBatches, WindowBatches
from trainables.core.cache import cached
from trainables.core.checksums import fingerprint
from trainables.core.stage import TrialContext
from trainables.models.config import EncoderConfig
from trainables.models.encoder import Encoder
from trainables.models.heads import LanguageModel, ReplacementDetector, SpanModel
from trainables.tasks.cloze import CLOZE_VERSION, cloze_questions
from trainables.tasks.config import PretrainingObjectiveConfig, SpanObjectiveConfig
from trainables.tasks.span import SpanTask, span_losses
from trainables.tokenization.config import MASK, SEP, SPECIAL_TOKENS
from trainables.tokenization.words import NO_SHAPE
from trainables.training.config import OptimizerConfig
from trainables.training.device import Device
from trainables.training.fast_path import compiled_with_blocks
from trainables.training.loop import Batches, Losses, Trainer

IGNORED = -100
"""The target of a position that does not count in the loss."""

DEV_TOKENS = 32_768
DEV_BATCH_SIZE = 8
MOST_CLOZE_QUESTIONS = 250_000
"""The most cloze questions that are generated, which bounds the memory. A longer run goes through them again."""
CLOZE_LOSS = SpanObjectiveConfig(word_dropout=0.2)
CLOZE_DEV_QUESTIONS = 400

PretrainingModel = LanguageModel | ReplacementDetector


@dataclass(frozen=True)
class Masking:
    """A batch of blocks in which some tokens were chosen for prediction."""

    ids: Tensor
    """The tokens that the model sees, [batch, length]."""
    shapes: Tensor
    """The word shapes that the model sees, which are hidden at the chosen positions."""
    positions: Tensor
    """The chosen positions, [batch, slots]."""
    targets: Tensor
    """The original tokens at those positions, or `IGNORED` where a block had too few tokens to choose from."""


def draw_masking(
    batch: Mapping[str, Tensor], rate: float, vocab_size: int, masked_share: float = 0.8, random_share: float = 0.1
) -> Masking:
    """Chooses the share `rate` of each block's positions, and masks, replaces or keeps the token at each.

    Every block has the same number of slots, so that no tensor's shape depends on chance.
    """
    ids = batch["id"].long()
    slots = max(1, round(rate * (ids.shape[1] - 1)))
    special = ids < SPECIAL_TOKENS
    positions = torch.rand(ids.shape, device=ids.device).masked_fill(special, -1).topk(slots).indices
    original, unusable = ids.gather(1, positions), special.gather(1, positions)
    draw = torch.rand(positions.shape, device=ids.device)
    shown = torch.where(draw < masked_share, MASK, torch.randint_like(original, SPECIAL_TOKENS, vocab_size))
    shown = torch.where(unusable | (draw >= masked_share + random_share), original, shown)
    return Masking(
        ids=ids.scatter(1, positions, shown),
        shapes=batch["shape"].scatter(1, positions, NO_SHAPE),  # A word's shape would give it away.
        positions=positions,
        targets=original.masked_fill(unusable, IGNORED),
    )


@compiled_with_blocks
def token_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Computes the mean cross-entropy of token predictions, over the targets that are not `IGNORED`."""
    return functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), ignore_index=IGNORED)


def predict_masked(model: LanguageModel, batch: Mapping[str, Tensor], rate: float) -> tuple[Masking, Tensor, Tensor]:
    """Masks a batch and runs the model on it. Returns the masking, the logits at its positions, and their loss."""
    masking = draw_masking(batch, rate, model.vocab_size)
    logits = model(masking.ids, batch["in_context"], masking.shapes, masking.positions)
    return masking, logits, token_loss(logits, masking.targets)


def sample_tokens(logits: Tensor, samples: int, temperature: float) -> Tensor:
    """Samples ordinary tokens from logits of [batch, positions, vocabulary], as [samples, batch, positions]."""
    # Inverting the cumulative distribution takes one random number a draw, not one a vocabulary entry.
    cumulative = (logits.detach()[..., SPECIAL_TOKENS:].float() / temperature).softmax(dim=-1).cumsum(dim=-1)
    uniform = torch.rand(*logits.shape[:2], samples, device=logits.device)
    drawn = torch.searchsorted(cumulative, uniform).clamp(max=cumulative.shape[-1] - 1)
    return drawn.permute(2, 0, 1) + SPECIAL_TOKENS


def corrupt(masking: Masking, logits: Tensor, samples: int, temperature: float) -> Tensor:
    """Fills the chosen positions with tokens sampled from the logits. The copies are [samples x batch, length]."""
    drawn = sample_tokens(logits, samples, temperature)
    drawn = torch.where(masking.targets == IGNORED, masking.ids.gather(1, masking.positions), drawn)
    return masking.ids.repeat(samples, 1).scatter(1, masking.positions.repeat(samples, 1), drawn.flatten(0, 1))


def all_tokens_losses(
    model: LanguageModel, batch: Mapping[str, Tensor], config: PretrainingObjectiveConfig
) -> dict[str, Tensor]:
    """Computes paper 1's ELECTRA-style loss: one network fills the masks, then restores every token of the result."""
    masking, logits, mlm_loss = predict_masked(model, batch, config.mask_rate)
    copies = corrupt(masking, logits, config.samples, config.temperature)
    restored = model(copies, batch["in_context"].repeat(config.samples, 1), None)
    all_tokens_loss = token_loss(restored, batch["id"].long().repeat(config.samples, 1))

    weight = config.samples * config.all_tokens_weight  # The mean over the copies stands for their sum.
    loss = (mlm_loss + weight * all_tokens_loss) / (1 + weight)
    return {"loss": loss, "mlm_loss": mlm_loss, "all_tokens_loss": all_tokens_loss}


def replaced_tokens_losses(
    model: ReplacementDetector, batch: Mapping[str, Tensor], config: PretrainingObjectiveConfig
) -> dict[str, Tensor]:
    """Computes the original ELECTRA loss: a generator fills the masks, and the encoder detects replaced tokens."""
    masking, logits, mlm_loss = predict_masked(model.generator, batch, config.mask_rate)
    copies = corrupt(masking, logits, config.samples, config.temperature)
    replaced = copies != batch["id"].repeat(config.samples, 1)  # A right guess counts as the original.
    detected = model(copies, batch["in_context"].repeat(config.samples, 1))
    detection_loss = functional.binary_cross_entropy_with_logits(detected.float(), replaced.float())
    loss = mlm_loss + config.detection_weight * detection_loss
    return {"loss": loss, "mlm_loss": mlm_loss, "detection_loss": detection_loss}


def denoising_losses(
    model: LanguageModel, batch: Mapping[str, Tensor], config: PretrainingObjectiveConfig
) -> dict[str, Tensor]:
    """Computes paper 1's iterative denoising loss: each round restores the tokens that the round before it sampled."""
    masking, logits, mlm_loss = predict_masked(model, batch, config.mask_rate)
    original = batch["id"].long()
    # Position 0 tells the round: its target is CLS in the first, and SEP afterwards.
    later_targets = torch.cat([torch.full_like(original[:, :1], SEP), original[:, 1:]], dim=1)
    losses = [mlm_loss]
    for number in range(1, config.rounds + 1):
        if number == 1:
            ids = corrupt(masking, logits, 1, config.temperature)
        else:
            restored = torch.rand(original.shape, device=original.device) < config.correction_rate
            drawn = sample_tokens(logits, 1, config.round_temperature)[0]
            ids = torch.where(restored | (original < SPECIAL_TOKENS), original, drawn)
        logits = model(ids, batch["in_context"], None)
        losses.append(token_loss(logits, original if number == 1 else later_targets))
    weights = [config.round_weight**number for number in range(len(losses))]
    loss = torch.stack([weight * each for weight, each in zip(weights, losses, strict=True)]).sum() / sum(weights)
    return {"loss": loss, "mlm_loss": mlm_loss, "last_round_loss": losses[-1]}


def mlm_losses(
    model: LanguageModel, batch: Mapping[str, Tensor], config: PretrainingObjectiveConfig
) -> dict[str, Tensor]:
    """Computes the loss of plain masked language modelling."""
    loss = predict_masked(model, batch, config.mask_rate)[-1]
    return {"loss": loss, "mlm_loss": loss}


OBJECTIVES: dict[str, Callable[..., dict[str, Tensor]]] = {
    "mlm": mlm_losses,
    "all_tokens": all_tokens_losses,
    "replaced_tokens": replaced_tokens_losses,
    "denoising": denoising_losses,
}


@dataclass(frozen=True)
class PretrainingTask:
    """Pretraining of a language model on blocks of text, with one of the `OBJECTIVES`."""

    corpus: Corpus
    objective: PretrainingObjectiveConfig
    block_length: int
    device: Device
    seed: int

    def build_model(self, config: EncoderConfig) -> PretrainingModel:
        """Builds a new encoder with the head that the objective needs."""
        encoder = Encoder(config, self.corpus.tokenizer.size)
        if self.objective.objective == "replaced_tokens":
            return ReplacementDetector(encoder, self.objective.generator_layers)
        return LanguageModel(encoder)

    def losses(self, model: PretrainingModel, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Computes the objective's named losses on a batch."""
        return OBJECTIVES[self.objective.objective](model, batch, self.objective)

    def trainer(self, model: PretrainingModel, config: OptimizerConfig) -> Trainer:
        """Makes the trainer that runs the objective on blocks of the training text."""
        batches = BlockBatches(self.corpus.train, self.block_length, config.batch_size, self.seed)
        return Trainer(model, partial(self.losses, model), batches, config, self.device)

    def dev_losses(self, model: PretrainingModel) -> dict[str, float]:
        """Measures the objective's losses on a fixed sample of dev's text."""
        batches = BlockBatches(self.corpus.dev, self.block_length, DEV_BATCH_SIZE, seed=0)
        steps = max(1, min(DEV_TOKENS, len(self.corpus.dev.texts.tokens)) // (DEV_BATCH_SIZE * self.block_length))
        return _dev_losses(partial(self.losses, model.eval()), batches, steps, self.device)


@dataclass(frozen=True)
class ClozeTask:
    """Pretraining of a span model on generated questions. No word is hidden from it, so its match features are on."""

    spans: SpanTask

    @classmethod
    def from_labelled(
        cls, labelled: SpanTask, tokenizer: Path, examples: int, dropout: float, trial: TrialContext
    ) -> Self:
        """Makes a task like `labelled`, with cloze questions in place of its training questions. Those are cached."""
        corpus, recipe = labelled.corpus, (min(examples, MOST_CLOZE_QUESTIONS), dropout, trial.seed)

        def build(folder: Path) -> None:
            made = cloze_questions(trial.dataset.split("train"), *recipe)
            EncodedSplit.encode(made, corpus.tokenizer).save(folder / "train")

        key = fingerprint([CLOZE_VERSION, ENCODING_VERSION, tokenizer.name, trial.dataset.key, recipe])
        train = EncodedSplit.load(cached(trial.cache / f"cloze-{key}", build) / "train", corpus.tokenizer.markers)
        return cls(replace(labelled, corpus=replace(corpus, train=train)))

    def build_model(self, config: EncoderConfig) -> SpanModel:
        """Builds a new encoder with a span head."""
        return SpanModel(Encoder(config, self.spans.corpus.tokenizer.size))

    def trainer(self, model: SpanModel, config: OptimizerConfig) -> Trainer:
        """Makes the trainer that runs span training on the cloze questions."""
        return self.spans.trainer(model, config, CLOZE_LOSS)

    def dev_losses(self, model: SpanModel) -> dict[str, float]:
        """Measures the span loss on real dev questions, although the model has trained only on generated ones."""
        windows, device = self.spans.dev_windows(CLOZE_DEV_QUESTIONS), self.spans.device
        batches = WindowBatches(windows, DEV_BATCH_SIZE, 0, device.pad_to_multiple)
        steps = max(1, len(windows.question) // DEV_BATCH_SIZE)
        return _dev_losses(partial(span_losses, model.eval(), no_answer_weight=1.0), batches, steps, device)


@torch.no_grad()
def _dev_losses(losses_of: Losses, batches: Batches, steps: int, device: Device) -> dict[str, float]:
    """Averages losses over the same batches and masks each time, so that the curve moves only with the model."""
    losses_of = device.with_fp32_fallback(losses_of)
    with device.seeded(0), device.autocast():
        losses = [losses_of(device.put(batches(step))) for step in range(steps)]
    return {f"dev_{name}": torch.stack([each[name] for each in losses]).mean().item() for name in losses[0]}

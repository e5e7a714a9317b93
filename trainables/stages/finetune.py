"""Span finetuning of an earlier phase's encoder, which brings its tokenizer and its shape."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import Field

from trainables.core.reports import Report
from trainables.core.stage import TrialContext
from trainables.models.config import EncoderConfig
from trainables.stages.base import ENCODER, AnsweringStage
from trainables.tasks.config import AugmentationConfig, PretrainingObjectiveConfig, SpanTrainingConfig


class FinetuneConfig(SpanTrainingConfig, AugmentationConfig):
    dropout: float = Field(0.0, ge=0, lt=1)


class Finetune(AnsweringStage[FinetuneConfig]):
    config_type = FinetuneConfig
    version = 2
    makes = ("encoder", "answers")
    inputs = {"encoder": ENCODER}

    def check_inputs(self, config: FinetuneConfig, inputs: Mapping[str, Any]) -> None:
        if "encoder" not in inputs:
            return
        if isinstance(inputs["encoder"], EncoderConfig):
            inputs["encoder"].check_windows(config)
        if config.augment_samples and not isinstance(inputs["encoder"], PretrainingObjectiveConfig):
            raise ValueError("augment_samples needs a language model. Set it to 0, or start from a pretrain phase")

    def run(self, config: FinetuneConfig, trial: TrialContext) -> Iterator[Report]:
        import torch

        from trainables.batching.corpus import load_corpus
        from trainables.models.encoder import Encoder
        from trainables.models.heads import SpanModel
        from trainables.models.saved import SavedModel
        from trainables.tasks.augmentation import augmented
        from trainables.tasks.span import train_on_windows

        corpus = load_corpus(trial.inputs["encoder"], trial.dataset, trial.cache)
        if config.augment_samples:
            corpus = augmented(corpus, config.part(AugmentationConfig), trial)
        encoder = SavedModel.load(trial.inputs["encoder"], config.dropout).model.encoder
        assert isinstance(encoder, Encoder)
        torch.manual_seed(trial.seed)
        yield from train_on_windows(SpanModel(encoder), corpus, config, trial)

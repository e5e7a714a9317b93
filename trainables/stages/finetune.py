"""Span finetuning of an earlier phase's encoder, which brings its tokenizer and its shape."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from trainables.core.reports import Report
from trainables.core.stage import TrialContext
from trainables.models.config import EncoderConfig
from trainables.models.kinds import ModelRecord
from trainables.stages.base import ENCODER, SpanStage
from trainables.tasks.config import AugmentationConfig, SpanTrainingConfig


class FinetuneConfig(SpanTrainingConfig, AugmentationConfig):
    dropout: float = Field(0.0, ge=0, lt=1)


class Finetune(SpanStage[FinetuneConfig]):
    config_type = FinetuneConfig
    version = 2
    makes = ("encoder", "answers")
    inputs = {"encoder": ENCODER}
    family = "encoder"
    starts_from = "encoder"

    def check_inputs(self, config: FinetuneConfig, inputs: Mapping[str, Any]) -> None:
        if config.model is None and isinstance(inputs.get("encoder"), EncoderConfig):
            inputs["encoder"].check_windows(config)

    def check_start(self, config: FinetuneConfig, folder: Path, name: str) -> None:
        super().check_start(config, folder, name)
        EncoderConfig.from_stored(ModelRecord.read(folder).shape["encoder"]).check_windows(config)

    def handed_on(self, config: FinetuneConfig, inputs: Mapping[str, Any]) -> Any:
        """The encoder keeps the shape that it came with."""
        return config if config.model else inputs.get("encoder", config)

    def run(self, config: FinetuneConfig, trial: TrialContext) -> Iterator[Report]:
        from trainables.batching.corpus import load_corpus
        from trainables.models.heads import SpanModel
        from trainables.tasks.augmentation import augmented
        from trainables.tasks.span import train_on_windows

        folder = self.start_folder(config, trial.inputs, trial.resources)
        assert folder is not None
        corpus, skipped = load_corpus(folder, trial.dataset, trial.cache), ""
        if config.augment_samples and not ModelRecord.read(folder).kind.predicts_tokens:
            skipped = "augment_samples has no effect here: the encoder was trained on spans, and has no language model."
        elif config.augment_samples:
            corpus = augmented(corpus, config.part(AugmentationConfig), folder, trial)
        model, loaded = self.start(config, trial, SpanModel, config.dropout)
        yield from train_on_windows(model, corpus, config, trial, [loaded, skipped])

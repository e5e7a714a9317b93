"""Defines the stage that finetunes an earlier phase's encoder, which brings its own tokenizer and shape."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from trainables.core.stage import Input, TrialContext
from trainables.models.config import EncoderConfig, ModelRecord
from trainables.stages.base import Setup, SpanStage
from trainables.tasks.config import AugmentationConfig, SpanTrainingConfig


class FinetuneConfig(SpanTrainingConfig, AugmentationConfig):
    """The settings of the stage `finetune`."""

    dropout: float = Field(0.0, ge=0, lt=1)  # It replaces the rate that the encoder was pretrained with.
    """The dropout rate of the embeddings, the attention weights and each sublayer's output."""


class Finetune(SpanStage[FinetuneConfig]):
    """Trains an encoder from `pretrain` to select answer spans. The encoder brings its tokenizer and shape."""

    config_type = FinetuneConfig
    version = 2
    makes = ("encoder", "answers")
    inputs = {"encoder": Input("encoder")}
    family = "encoder"
    starts_from = "encoder"
    replaces_inputs = "model"

    def check_inputs(self, config: FinetuneConfig, inputs: Mapping[str, Any]) -> None:
        """Raises ValueError if the windows do not fit the encoder that the earlier phase will make."""
        if config.model is None and isinstance(inputs.get("encoder"), EncoderConfig):
            inputs["encoder"].check_windows(config)

    def check_start(self, config: FinetuneConfig, folder: Path, name: str) -> None:
        """Raises ValueError if the saved model is of another family, or if the windows do not fit it."""
        super().check_start(config, folder, name)
        EncoderConfig.from_stored(ModelRecord.read(folder).shape["encoder"]).check_windows(config)

    def handed_on(self, config: FinetuneConfig, inputs: Mapping[str, Any]) -> Any:
        """Returns the config for later phases to check. That is the input's, as an encoder keeps its shape."""
        return config if config.model else inputs.get("encoder", config)

    def prepare(self, config: FinetuneConfig, trial: TrialContext) -> Setup:
        """Loads the encoder, and augments the training questions if that is asked for."""
        from trainables.models.heads import SpanModel
        from trainables.tasks.augmentation import augment_corpus

        model, corpus, notes = self.start(config, trial, SpanModel, config.dropout)
        folder = self.start_folder(config, trial)
        assert folder is not None
        if config.augment_samples and not ModelRecord.read(folder).kind.predicts_tokens:
            notes.append(
                "augment_samples has no effect here: the encoder was trained on spans, and has no language model."
            )
        elif config.augment_samples:
            corpus = augment_corpus(corpus, config.part(AugmentationConfig), folder, trial)
        return model, corpus, notes

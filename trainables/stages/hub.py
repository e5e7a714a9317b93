"""Finetuning ALBERT or any other pretrained encoder: as a solver, as a classifier, or on from a trained reader."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from trainables.batching.config import WindowConfig
from trainables.core.reports import Report
from trainables.core.settings import switch
from trainables.core.stage import PhaseFacts, TrialContext
from trainables.stages.base import ANSWERS, SOLVER, SpanStage
from trainables.tasks.config import SpanTrainingConfig
from trainables.tokenization.config import SegmentationConfig
from trainables.training.config import PlainOptimizerName

if TYPE_CHECKING:
    from torch import nn

    from trainables.models.hub_encoder import HubEncoder

ALBERT = "albert/albert-base-v2"
FEWEST_STEPS = 4
"""However short the time, a trial is planned with room for a rung."""


class HubConfig(SpanTrainingConfig, SegmentationConfig):
    used_when = {"freeze_embeddings": {"frozen_layers": [0]}}

    model: str | None = Field(ALBERT, min_length=1)
    dropout: float | None = Field(None, ge=0, lt=1)
    optimizer: PlainOptimizerName = "adamw"
    learning_rate: float = Field(3e-5, gt=0)
    weight_decay: float = Field(0.01, ge=0)
    hold: float = Field(0.0, ge=0, lt=1)
    stride: int = Field(128, ge=1)
    cpu_bf16: bool = switch(True, former=False)
    freeze_embeddings: bool = False
    frozen_layers: int = Field(0, ge=0)
    layer_decay: float = Field(1.0, gt=0, le=1)
    word_dropout: Literal[0] = 0
    """It needs the rarity of a word, which only our own tokenizers know."""


class Hub(SpanStage[HubConfig]):
    config_type = HubConfig
    version = 1
    family = "hub"
    is_pretrained = True

    def with_head(self, encoder: "HubEncoder") -> "nn.Module":
        from trainables.models.hub_encoder import HubSolver

        return HubSolver(encoder)

    def run(self, config: HubConfig, trial: TrialContext) -> Iterator[Report]:
        from trainables.batching.corpus import load_corpus
        from trainables.models.layers import freeze_lower_layers, slow_lower_layers
        from trainables.tasks.notes import shredding_note
        from trainables.tasks.span import train_on_windows

        model, loaded = self.start(config, trial, self.with_head, config.dropout)
        folder = self.start_folder(config, trial.inputs, trial.resources)
        assert folder is not None
        corpus = load_corpus(folder, trial.dataset, trial.cache, config.segmentation)
        frozen = freeze_lower_layers(model, config.freeze_embeddings, config.frozen_layers)
        slow_lower_layers(model, config.layer_decay)
        yield from train_on_windows(model, corpus, config, trial, [loaded, shredding_note(corpus), frozen])


class HubClassifierConfig(HubConfig):
    model: str | None = switch(SOLVER, former=ALBERT, min_length=1)


class HubClassifier(Hub):
    config_type = HubClassifierConfig
    inputs = {"solver": ANSWERS}

    def with_head(self, encoder: "HubEncoder") -> "nn.Module":
        from trainables.models.classifier import Classifier

        return Classifier(encoder)


class AdaptConfig(HubConfig):
    unsearchable = HubConfig.unsearchable | {"trial_time_share"}

    model: str | None = Field(None, min_length=1)
    trial_time_share: float = Field(0.5, gt=0, le=1)


class Adapt(Hub):
    """Trains a reader further, for as long as the data and the phase's time allow."""

    config_type = AdaptConfig
    inputs = {"reader": ANSWERS}
    starts_from = "reader"

    def fitted(self, config: HubConfig, facts: PhaseFacts) -> HubConfig:
        """Caps `examples` at `max_epochs` over the training windows, and at a trial's share of the time."""
        from trainables.batching.corpus import load_corpus
        from trainables.batching.windows import Windows
        from trainables.tasks.sizing import tokens_trained_a_second

        assert isinstance(config, AdaptConfig)
        reader = facts.inputs["reader"]
        corpus = load_corpus(reader, facts.dataset, facts.cache, config.segmentation)
        lengths = Windows.for_training(corpus.to_train_on, config.part(WindowConfig), 0, config.empty_windows).lengths
        examples = min(config.examples, round(config.max_epochs * len(lengths)))
        if facts.seconds and (speed := tokens_trained_a_second(reader, config.frozen_layers, facts.cpus)):
            steps = config.trial_time_share * facts.seconds * speed / (lengths.mean() * config.batch_size)
            examples = min(examples, config.batch_size * max(FEWEST_STEPS, round(steps)))
        return config.model_copy(update={"examples": max(1, examples)})

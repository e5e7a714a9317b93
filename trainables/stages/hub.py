"""Defines the stages that finetune a hub encoder such as ALBERT: as a solver, as a classifier, or on from a reader."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from trainables.batching.config import WindowConfig
from trainables.core.settings import switch
from trainables.core.stage import Input, PhaseFacts, TrialContext
from trainables.models.config import count_frozen
from trainables.models.pretrained import count_own_layers
from trainables.stages.base import SOLVER, Setup, SpanStage
from trainables.tasks.config import SpanTrainingConfig
from trainables.tokenization.config import SegmentationConfig
from trainables.training.config import PlainOptimizerName

ALBERT = "albert/albert-base-v2"
FEWEST_STEPS = 4
"""The fewest steps that a trial is planned with, however short the time, so that it has room for a rung."""


class HubConfig(SpanTrainingConfig, SegmentationConfig):
    """The settings of the stage `hub`.

    A hub encoder brings its own tokenizer, and its answers are whole words. A trial warns if that tokenizer does not
    know the text or cuts it into many pieces.
    """

    used_when = {"freeze_embeddings": {"frozen_layers": [0]}}

    model: str | None = Field(ALBERT, min_length=1)
    dropout: float | None = Field(None, ge=0, lt=1)
    """The dropout rate. Null keeps the rates of the pretrained encoder."""
    optimizer: PlainOptimizerName = "adamw"
    learning_rate: float = Field(3e-5, gt=0)
    weight_decay: float = Field(0.01, ge=0)
    hold: float = Field(0.0, ge=0, lt=1)
    stride: int = Field(128, ge=1)
    cpu_bf16: bool = switch(True, former=False)
    freeze_embeddings: bool = False
    """Whether to leave the embeddings untrained."""
    frozen_layers: int | None = Field(0, ge=0)
    """The number of lowest layers that stay frozen with the embeddings, which saves their backward pass.

    Null freezes a quarter of the layers, and the top one is always trained. ALBERT's layers share their weights, and
    cannot be frozen.
    """
    layer_decay: float = Field(1.0, gt=0, le=1)
    """Each layer learns at this times the rate of the layer above, with the embeddings last.

    It has no effect on ALBERT, and is not searched there.
    """
    word_dropout: Literal[0] = 0  # Only Spantune's own tokenizers know how rare a word is.


class Hub(SpanStage[HubConfig]):
    """Finetunes a pretrained encoder from the Hugging Face hub to select answer spans."""

    config_type = HubConfig
    version = 1
    family = "hub"
    is_pretrained = True

    def prepare(self, config: HubConfig, trial: TrialContext) -> Setup:
        """Loads the encoder, as a classifier if the stage has a solver to gate, and holds back its lower layers."""
        from trainables.models.heads import Classifier
        from trainables.models.hub_encoder import HubSolver
        from trainables.models.lower_layers import hold_back_lower_layers
        from trainables.tasks.span import tokenizer_fit_note

        with_head = Classifier if SOLVER in self.inputs else HubSolver
        model, corpus, notes = self.start(config, trial, with_head, config.dropout, config.segmentation)
        hold_back_lower_layers(model, config.freeze_embeddings, config.frozen_layers, config.layer_decay)
        return model, corpus, [*notes, tokenizer_fit_note(corpus)]

    def unused_with(self, folder: Path) -> set[str]:
        """Returns `layer_decay` if the encoder's layers share their weights."""
        return set() if count_own_layers(folder) else {"layer_decay"}

    def limits_of_start(self, config: HubConfig, folder: Path, name: str) -> list[str]:
        """Says if the encoder has no layers to slow down, or too few to freeze."""
        notes, layers = [], count_own_layers(folder)
        if config.layer_decay < 1 and not layers:
            notes.append(f"layer_decay has no effect on {name}, whose layers share their weights. It is not searched.")
        if config.frozen_layers and not layers:
            notes.append(f"frozen_layers freezes only the embeddings of {name}, whose layers share their weights.")
        elif config.frozen_layers and (frozen := count_frozen(config.frozen_layers, layers)) < config.frozen_layers:
            notes.append(f"frozen_layers freezes at most {frozen} of the layers of {name}, as the top one is trained.")
        return notes


class HubClassifierConfig(HubConfig):
    """The settings of the stage `hub_classifier`."""

    model: str | None = switch(SOLVER, former=ALBERT, min_length=1)


class HubClassifier(Hub):
    """Finetunes a hub encoder to tell whether there is an answer, and so when to give the solver's span."""

    config_type = HubClassifierConfig
    inputs = {"solver": Input("answers")}


class AdaptConfig(HubConfig):
    """The settings of the stage `adapt`."""

    unsearchable = HubConfig.unsearchable | {"trial_time_share"}

    model: str | None = Field(None, min_length=1)
    trial_time_share: float = Field(0.5, gt=0, le=1)
    """With `--hours`, the share of the phase's time that one trial's training may take, unless the phase is a race.

    Scoring is never cut to fit the time, so many or long dev questions need more hours on a CPU, or `max_questions`.
    """


class Adapt(Hub):
    """Trains a downloaded reader further on your questions.

    A trial ends after `examples`, after `max_epochs` passes over the windows, or at its `trial_time_share`.
    """

    config_type = AdaptConfig
    inputs = {"reader": Input("answers")}
    starts_from = "reader"
    can_be_averaged = True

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
        if facts.seconds and (measured := facts.throughput.get("reader")):
            speed = tokens_trained_a_second(reader, measured, config.frozen_layers, facts.cpus)
            steps = config.trial_time_share * facts.seconds * speed / (lengths.mean() * config.batch_size)
            examples = min(examples, config.batch_size * max(FEWEST_STEPS, round(steps)))
        return config.model_copy(update={"examples": max(1, examples)})

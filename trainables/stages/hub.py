"""Finetuning ALBERT or any other pretrained encoder, as a solver and as a classifier."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from trainables.core.reports import Report
from trainables.core.stage import TrialContext
from trainables.models.pretrained import longest_input
from trainables.stages.base import ANSWERS, PRETRAINED, AnsweringStage
from trainables.tasks.config import SpanTrainingConfig
from trainables.training.config import PlainOptimizerName

if TYPE_CHECKING:
    from torch import nn

    from trainables.models.hub_encoder import HubEncoder


class HubConfig(SpanTrainingConfig):
    model: str = Field("albert/albert-base-v2", min_length=1)
    dropout: float | None = Field(None, ge=0, lt=1)
    optimizer: PlainOptimizerName = "adamw"
    learning_rate: float = Field(3e-5, gt=0)
    weight_decay: float = Field(0.01, ge=0)
    hold: float = Field(0.0, ge=0, lt=1)
    stride: int = Field(128, ge=1)
    focus_length: None = None
    word_dropout: Literal[0] = 0
    """These two need what only our own tokenizers know of a word."""


class Hub(AnsweringStage[HubConfig]):
    config_type = HubConfig
    version = 1
    resources = {"model": PRETRAINED}

    def check_resources(self, config: HubConfig, resources: Mapping[str, Path]) -> None:
        if config.window_length > (limit := longest_input(resources["model"])):
            raise ValueError(f"window_length {config.window_length} is above the {limit} tokens of '{config.model}'")

    def with_head(self, encoder: "HubEncoder") -> "nn.Module":
        from trainables.models.hub_encoder import HubSolver

        return HubSolver(encoder)

    def run(self, config: HubConfig, trial: TrialContext) -> Iterator[Report]:
        import torch

        from trainables.batching.corpus import load_corpus
        from trainables.models.hub_encoder import HubEncoder
        from trainables.tasks.span import train_on_windows

        corpus = load_corpus(trial.resources["model"], trial.dataset, trial.cache)
        encoder = HubEncoder.load(trial.resources["model"], config.dropout)
        torch.manual_seed(trial.seed)
        yield from train_on_windows(self.with_head(encoder), corpus, config, trial)


class HubClassifier(Hub):
    inputs = {"solver": ANSWERS}

    def with_head(self, encoder: "HubEncoder") -> "nn.Module":
        from trainables.models.classifier import Classifier

        return Classifier(encoder)

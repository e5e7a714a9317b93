"""Span training from random weights: what pretraining has to beat."""

from collections.abc import Iterator
from typing import Self

from pydantic import model_validator

from trainables.data.config import TokenizerConfig
from trainables.models.config import EncoderConfig
from trainables.reports import Report
from trainables.stages.base import Stage, Trial
from trainables.stages.span_config import SpanTrainingConfig


class ScratchConfig(SpanTrainingConfig, TokenizerConfig, EncoderConfig):
    @model_validator(mode="after")
    def _windows_fit(self) -> Self:
        self.check_windows(self)
        return self


class Scratch(Stage[ScratchConfig]):
    config_type = ScratchConfig
    version = 1

    def run(self, config: ScratchConfig, trial: Trial) -> Iterator[Report]:
        import torch

        from trainables.data.corpus import learn_tokenizer, load_corpus
        from trainables.models.encoder import Encoder
        from trainables.span_task import train_on_spans

        tokenizer = learn_tokenizer(config.part(TokenizerConfig), trial.dataset, trial.cache)
        corpus = load_corpus(tokenizer, trial.dataset, trial.cache)
        torch.manual_seed(trial.seed)
        yield from train_on_spans(Encoder(config.part(EncoderConfig), corpus.tokenizer.size), corpus, config, trial)

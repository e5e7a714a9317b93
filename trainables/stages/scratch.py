"""Defines the stage that trains Spantune's own encoder without pretraining, which is the baseline for pretraining."""

from typing import Self

from pydantic import model_validator

from trainables.core.stage import TrialContext
from trainables.models.config import EncoderConfig
from trainables.stages.base import Setup, SpanStage, fetch_model, fetch_word_vectors
from trainables.tasks.config import SpanTrainingConfig
from trainables.tokenization.config import TokenizerConfig, WordConfig


class ScratchConfig(SpanTrainingConfig, TokenizerConfig, WordConfig, EncoderConfig):
    """The settings of the stage `scratch`."""

    @model_validator(mode="after")
    def _windows_fit(self) -> Self:
        self.check_windows(self)
        return self


class Scratch(SpanStage[ScratchConfig]):
    """Trains Spantune's own encoder to select answer spans, by default from random weights."""

    config_type = ScratchConfig
    version = 2
    makes = ("encoder", "answers")
    family = "encoder"
    resources = {"vectors": fetch_word_vectors, "model": fetch_model}

    def prepare(self, config: ScratchConfig, trial: TrialContext) -> Setup:
        """Builds an encoder on subwords or word vectors, or loads the one that `model` names."""
        import torch

        from trainables.batching.corpus import learn_tokenizer, load_corpus, load_word_corpus
        from trainables.models.encoder import Encoder, WordVectors
        from trainables.models.heads import SpanModel

        if self.start_folder(config, trial):
            return self.start(config, trial, SpanModel, config.dropout)
        tokens, dataset, cache = config.part(TokenizerConfig), trial.dataset, trial.cache
        if config.vectors is None:
            corpus, vectors = load_corpus(learn_tokenizer(tokens, dataset, cache), dataset, cache), None
        else:
            corpus, vectors = load_word_corpus(tokens, trial.resources.get("vectors"), dataset, cache)
        torch.manual_seed(trial.seed)
        size = corpus.tokenizer.size
        words = WordVectors.starting_from(vectors, size, config.vector_width) if config.vectors else None
        return SpanModel(Encoder(config.part(EncoderConfig), size, words)), corpus, []

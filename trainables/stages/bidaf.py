"""BiDAF, as a solver and as a classifier."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from trainables.core.reports import Report
from trainables.core.settings import switch
from trainables.core.stage import TrialContext
from trainables.models.config import BidafConfig
from trainables.stages.base import ANSWERS, SOLVER, VECTORS, SpanStage, fetch_model
from trainables.tasks.config import SpanTrainingConfig
from trainables.tokenization.config import LEARNED, TokenizerConfig, WordConfig
from trainables.training.config import PlainOptimizerName

if TYPE_CHECKING:
    from torch import nn

    from trainables.models.bidaf import BidafEncoder


class BidafTrainingConfig(SpanTrainingConfig, TokenizerConfig, WordConfig, BidafConfig):
    vectors: str = Field(LEARNED, min_length=1)
    vocab_size: int = Field(50_000, ge=260)
    question_first: Literal[False] = False
    optimizer: PlainOptimizerName = "adam"
    learning_rate: float = Field(1e-3, gt=0)
    weight_decay: float = Field(0.0, ge=0)
    gradient_clip: float = Field(5.0, gt=0)


class Bidaf(SpanStage[BidafTrainingConfig]):
    config_type = BidafTrainingConfig
    version = 2
    family = "bidaf"
    resources = {"vectors": VECTORS, "model": fetch_model}

    def with_head(self, encoder: "BidafEncoder") -> "nn.Module":
        from trainables.models.bidaf import BidafSolver

        return BidafSolver(encoder)

    def run(self, config: BidafTrainingConfig, trial: TrialContext) -> Iterator[Report]:
        import torch

        from trainables.batching.corpus import load_corpus, load_word_corpus
        from trainables.models.bidaf import BidafEncoder
        from trainables.models.word_vectors import WordVectors
        from trainables.tasks.span import train_on_windows

        if start := self.start_folder(config, trial.inputs, trial.resources):
            model, loaded = self.start(config, trial, self.with_head, config.dropout)
            assert isinstance(model.encoder, BidafEncoder)
            model.encoder.question_length = config.question_length
            yield from train_on_windows(model, load_corpus(start, trial.dataset, trial.cache), config, trial, [loaded])
            return
        folder = trial.resources.get("vectors")
        corpus, vectors = load_word_corpus(config.part(TokenizerConfig), folder, trial.dataset, trial.cache)
        torch.manual_seed(trial.seed)
        words = WordVectors.starting_from(vectors, corpus.tokenizer.size, config.vector_width)
        encoder = BidafEncoder(config.part(BidafConfig), words, config.question_length)
        yield from train_on_windows(self.with_head(encoder), corpus, config, trial)


class BidafClassifierConfig(BidafTrainingConfig):
    model: str | None = switch(SOLVER, former=None, min_length=1)


class BidafClassifier(Bidaf):
    config_type = BidafClassifierConfig
    inputs = {"solver": ANSWERS}

    def with_head(self, encoder: "BidafEncoder") -> "nn.Module":
        from trainables.models.classifier import Classifier

        return Classifier(encoder)

"""Defines the stages that train BiDAF, as a solver and as a classifier."""

from typing import Literal

from pydantic import Field

from trainables.core.settings import switch
from trainables.core.stage import Input, TrialContext
from trainables.models.config import BidafConfig
from trainables.stages.base import SOLVER, Setup, SpanStage, fetch_model, fetch_word_vectors
from trainables.tasks.config import SpanTrainingConfig
from trainables.tokenization.config import LEARNED, TokenizerConfig, WordConfig
from trainables.training.config import PlainOptimizerName


class BidafTrainingConfig(SpanTrainingConfig, TokenizerConfig, WordConfig, BidafConfig):
    """The settings of the stage `bidaf`."""

    vectors: str = Field(LEARNED, min_length=1)
    vocab_size: int = Field(50_000, ge=260)
    question_first: Literal[False] = False
    optimizer: PlainOptimizerName = "adam"
    learning_rate: float = Field(1e-3, gt=0)
    weight_decay: float = Field(0.0, ge=0)
    gradient_clip: float = Field(5.0, gt=0)


class Bidaf(SpanStage[BidafTrainingConfig]):
    """Trains BiDAF to select answer spans."""

    config_type = BidafTrainingConfig
    version = 2
    family = "bidaf"
    resources = {"vectors": fetch_word_vectors, "model": fetch_model}

    def prepare(self, config: BidafTrainingConfig, trial: TrialContext) -> Setup:
        """Builds or loads a BiDAF, as a classifier if the stage has a solver to gate."""
        import torch

        from trainables.batching.corpus import load_word_corpus
        from trainables.models.bidaf import BidafEncoder, BidafSolver
        from trainables.models.encoder import WordVectors
        from trainables.models.heads import Classifier

        with_head = Classifier if SOLVER in self.inputs else BidafSolver
        if self.start_folder(config, trial):
            model, corpus, notes = self.start(config, trial, with_head, config.dropout)
            assert isinstance(model.encoder, BidafEncoder)
            model.encoder.question_length = config.question_length
            return model, corpus, notes
        folder = trial.resources.get("vectors")
        corpus, vectors = load_word_corpus(config.part(TokenizerConfig), folder, trial.dataset, trial.cache)
        torch.manual_seed(trial.seed)
        words = WordVectors.starting_from(vectors, corpus.tokenizer.size, config.vector_width)
        encoder = BidafEncoder(config.part(BidafConfig), words, config.question_length)
        return with_head(encoder), corpus, []


class BidafClassifierConfig(BidafTrainingConfig):
    """The settings of the stage `bidaf_classifier`."""

    model: str | None = switch(SOLVER, former=None, min_length=1)


class BidafClassifier(Bidaf):
    """Trains BiDAF to tell whether there is an answer, and so when to give the solver's span."""

    config_type = BidafClassifierConfig
    inputs = {"solver": Input("answers")}

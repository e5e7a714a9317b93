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
    """The word vectors: `learned`, the name of a GloVe set such as `glove.6B.300d`, or the path of a vector file.

    `NAME or learned` falls back to learned vectors if the download fails.
    """
    vocab_size: int = Field(50_000, ge=260)
    """The most words that get a learned vector.

    With a vector file, the model keeps this many of the file's first words, beside all training words.
    """
    question_first: Literal[False] = False
    """Whether a window begins with the question. BiDAF always takes the context first."""
    optimizer: PlainOptimizerName = "adam"
    """The optimizer: `adam` (betas 0.9 and 0.999), `adamw` (0.9 and 0.98) or `adadelta`."""
    learning_rate: float = Field(1e-3, gt=0)
    """The peak learning rate of every optimizer but Adadelta."""
    weight_decay: float = Field(0.0, ge=0)
    """The weight decay of matrices and embeddings. Biases and norms are not decayed."""
    gradient_clip: float = Field(5.0, gt=0)
    """The largest norm of all gradients together. Larger gradients are scaled down to it."""


class Bidaf(SpanStage[BidafTrainingConfig]):
    """The stage that trains BiDAF to select answer spans."""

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
    """The weights to start from: `solver` for the encoder of the gated solver, a folder or `run:NAME`.

    Null means random weights.
    """


class BidafClassifier(Bidaf):
    """The stage that trains BiDAF to tell whether a window holds an answer, and so to gate a solver."""

    config_type = BidafClassifierConfig
    inputs = {"solver": Input("answers")}

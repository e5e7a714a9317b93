"""Defines the settings of the tasks and their losses."""

from typing import Literal, Self

from pydantic import Field, model_validator

from trainables.batching.config import WindowConfig
from trainables.core.settings import Settings, switch
from trainables.tokenization.config import LEARNED
from trainables.training.config import PlainOptimizerName, TrainingConfig


class PretrainingObjectiveConfig(Settings):
    """The settings that choose a pretraining objective and shape its loss."""

    used_when = {
        "all_tokens_weight": {"objective": ["all_tokens"]},
        "samples": {"objective": ["all_tokens", "replaced_tokens"]},
        "temperature": {"objective": ["all_tokens", "replaced_tokens", "denoising"]},
        **{key: {"objective": ["replaced_tokens"]} for key in ("generator_layers", "detection_weight")},
        **{
            key: {"objective": ["denoising"]}
            for key in ("rounds", "round_temperature", "round_weight", "correction_rate")
        },
    }

    objective: Literal["mlm", "all_tokens", "replaced_tokens", "denoising", "cloze"] = "all_tokens"
    """The pretraining objective: `mlm`, `all_tokens`, `replaced_tokens`, `denoising` or `cloze`.

    `mlm` predicts masked tokens, and the next three add a second task to its loss. `cloze` trains span selection on
    generated questions.
    """
    mask_rate: float = Field(0.25, gt=0, le=1)
    """The share of tokens chosen for prediction, of which 80% are masked, 10% replaced and 10% kept.

    For `cloze`, it is the share of the copied words that a question leaves out.
    """
    samples: int = Field(3, ge=1)
    """The number of copies of each block whose masks are filled with sampled tokens."""
    temperature: float = Field(2.0, gt=0)
    """The temperature at which the tokens that fill the masks are sampled."""
    all_tokens_weight: float = Field(16.0, ge=0)
    """The weight of each filled copy's loss in `all_tokens`, where the masked loss has the weight 1."""
    generator_layers: int = Field(1, ge=1)
    """The number of layers of the generator that fills the masks in `replaced_tokens`."""
    detection_weight: float = Field(50.0, gt=0)
    """The weight of the loss for detecting replaced tokens, where the masked loss has the weight 1."""
    rounds: int = Field(3, ge=1, le=16)
    """The number of rounds of `denoising` after the masked pass."""
    round_temperature: float = Field(0.5, gt=0)
    """The temperature at which each later round of `denoising` resamples the tokens of the round before."""
    round_weight: float = Field(3.25, gt=0)
    """The factor by which each round of `denoising` weighs more in the loss than the one before."""
    correction_rate: float = Field(0.1, ge=0, le=1)
    """The share of the resampled tokens that are set back to the original between rounds of `denoising`."""


class AugmentationConfig(Settings):
    """The settings for adding unanswerable questions, which a language model makes by rewriting real ones."""

    used_when = {key: {"augment_samples": bool} for key in ("augment_temperature", "augment_questions")}

    augment_samples: int = Field(0, ge=0)
    """The number of rewrites that are tried for each question. 0 turns augmentation off."""
    augment_temperature: float = Field(1.0, gt=0)
    """The temperature at which the new tokens of a rewritten question are sampled."""
    augment_questions: int | None = Field(None, ge=1)
    """The number of training questions to rewrite, as a fixed random choice. Null rewrites all."""


class SpanObjectiveConfig(Settings):
    """The settings of the loss of a solver or a classifier."""

    no_answer_weight: float = Field(1.0, gt=0)
    """The weight in the loss of a window with no answer, where a window with an answer has the weight 1."""
    word_dropout: float = Field(0.0, ge=0, le=1)
    """The share of the rarest words' tokens that training masks.

    Commoner words are masked less, the commonest never.
    """


class SpanTrainingConfig(TrainingConfig, SpanObjectiveConfig, WindowConfig):
    """The settings of every stage that trains on windows of labelled questions."""

    unsearchable = TrainingConfig.unsearchable | {"cheap_rungs"}
    # Starting weights bring their own tokenizer.
    used_when = {
        **{key: {"model": [None]} for key in ("vocab_size", "split", "lowercase", "vectors")},
        "vector_width": {"model": [None], "vectors": lambda name: bool(name) and name.endswith(LEARNED)},
        "empty_windows": {"crop_length": [None]},
    }

    model: str | None = Field(None, min_length=1)
    """The weights to start from: a model on the hub, a folder, `run:NAME`, or `solver` for a classifier.

    Null means random weights, or the stage's input if it takes one to start from.
    """
    keep_head: bool = switch(True, former=False)
    """Whether to keep the trained head of the starting weights, if it is of this stage's kind."""
    cpu_bf16: bool = False
    """Whether to train and score in bf16 on a CPU that has the instructions for it."""
    examples_share: float = Field(1.0, gt=0, le=1)
    """The share of `examples` that a trial trains on, which lets a search vary the length of training.

    The schedule is fitted to the shorter run, and later rungs are skipped.
    """
    empty_windows: float | None = Field(None, ge=0)
    """The most training windows without an answer, on average for each question. Null keeps all."""
    every_answer: bool = False
    """Whether the loss sums the probability of all accepted answers. Otherwise only the first is learned."""
    cheap_rungs: bool = switch(True, former=False)
    """Whether rungs score fewer than `rung_questions` where that would cost more than training to the first rung."""

    @model_validator(mode="after")
    def _answers_keep_their_places(self) -> Self:
        if self.every_answer and self.focus_length:
            raise ValueError("every_answer does not work with focus_length. Set one of them to false or null")
        return self


class BudgetConfig(Settings):
    """The latency that a model must meet."""

    max_latency: float | None = Field(None, gt=0)
    """The milliseconds that one answer may take in int8 on one thread. Null looks for models of many speeds."""


class ShapeConfig(BudgetConfig):
    """The settings of a student's shape."""

    layers: int | None = Field(None, ge=1)
    """The most layers that the student keeps of its start. Null keeps all."""
    heads: float = Field(0.5, gt=0, le=1)
    """The share that it keeps of the work of those layers' attention heads. Each layer keeps at least one.

    With `max_latency`, this and `feed_forward` are multiplied by the factor at which the student just meets it.
    """
    feed_forward: float = Field(0.16, gt=0, le=1)
    """The share that it keeps of the work of their feed-forward neurons.

    The heads' values are narrowed with them, wherever that costs less than the neurons that go.
    """
    token_pruning: float = Field(0.5, ge=0, le=1)
    """The share of its layers, from the top, over which the tokens that are computed fall to a tenth of the window.

    A start that meets `max_latency` as it is prunes none, nor does a bare encoder.
    """
    fit_focus: bool = True
    """Whether, with `max_latency`, the student reads less than `focus_length` where a wider student is worth more."""
    vocabulary: int | None = Field(None, ge=1)
    """The number of pieces that it keeps. Null keeps as many as leave 99% of the tokens of dev as they are.

    Every single character stays, so any text is still read.
    """


class DistillationConfig(Settings):
    """The settings of a student's loss, in which its teacher's spans have the weight 1."""

    temperature: float = Field(1.5, gt=0)
    """The temperature at which the teacher's and the student's spans are compared."""
    label_weight: float = Field(0.1, ge=0)
    """The weight of the labelled answer, for the questions that have one."""
    hidden_weight: float = Field(30.0, ge=0)
    """The weight of the squared error between the student's hidden states and those of the model that it was cut from.

    It applies only if that model gives at least half of the teacher's answers. Without it a step takes half the time.
    """


class StudentConfig(TrainingConfig, WindowConfig, ShapeConfig, DistillationConfig):
    """The settings of a student: its shape, what it reads, its loss and its training."""

    batch_size: int = Field(8, ge=1)
    """The number of examples in one optimizer step."""
    optimizer: PlainOptimizerName = "adamw"
    """The optimizer: `adamw` (betas 0.9 and 0.98), `adam` (0.9 and 0.999) or `adadelta`."""
    learning_rate: float = Field(6e-5, gt=0)
    """The peak learning rate of every optimizer but Adadelta.

    A student takes a third of it if its start gives at least half of the teacher's answers.
    """
    weight_decay: float = Field(0.01, ge=0)
    """The weight decay of matrices. Biases and norms are not decayed, and the embeddings are not trained."""
    hold: float = Field(0.0, ge=0, lt=1)
    """The share of the run after which the `linear` schedule begins to fall."""
    max_epochs: float = Field(6.0, gt=0)
    """The cap on `examples`, in passes over the pairs that the teacher labelled. Without a budget it is 6% of that."""
    fast_path: Literal["plain"] = "plain"
    """Always `plain`, as the number of tokens changes from layer to layer."""
    cpu_bf16: bool = True
    """Whether to train in bf16 on a CPU that has the instructions for it."""
    crop_length: None = None
    """Always null, as a student trains on what it will read."""
    question_first: Literal[True] = True
    """Always true, as readers are trained with the question before the context."""

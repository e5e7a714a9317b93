"""Defines the settings of the tasks and their losses."""

from typing import Literal, Self

from pydantic import Field, model_validator

from trainables.batching.config import WindowConfig
from trainables.core.settings import Settings, switch
from trainables.tokenization.config import LEARNED
from trainables.training.config import PlainOptimizerName, TrainingConfig


class PretrainingObjectiveConfig(Settings):
    """The settings that choose a pretraining objective and shape its loss.

    There are five objectives:

    - `mlm` is masked language modelling. The next three objectives add a second task to its loss.
    - `all_tokens` fills the masks with sampled tokens, and the same network then predicts every original token.
    - `replaced_tokens` is the original ELECTRA: a shallow generator fills the masks, and the encoder tells which tokens
      were replaced.
    - `denoising` restores a filled copy in several rounds, each of which resamples every token from the round before.
    - `cloze` trains span selection on up to 250,000 made-up questions, and `finetune` keeps the span head. Each
      question copies words from around a span of a training context into the frame of a labelled question, so no
      grammar or tagger is needed.
    """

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
    """The objective: `mlm`, `all_tokens`, `replaced_tokens`, `denoising` or `cloze`."""
    mask_rate: float = Field(0.25, gt=0, le=1)
    """The share of tokens chosen for prediction, of which 80% are masked, 10% replaced and 10% kept.

    For `cloze`, it is the share of the copied words that a question leaves out.
    """
    samples: int = Field(3, ge=1)
    """The number of copies of each block whose masks are filled with sampled tokens."""
    temperature: float = Field(2.0, gt=0)
    """The temperature at which the tokens that fill the masks are sampled."""
    all_tokens_weight: float = Field(16.0, ge=0)
    """The weight of each filled copy's loss, relative to the masked loss."""
    generator_layers: int = Field(1, ge=1)
    """The number of layers of the generator."""
    detection_weight: float = Field(50.0, gt=0)
    """The weight of the detection loss, relative to the masked loss."""
    rounds: int = Field(3, ge=1, le=16)
    """The number of rounds after the masked pass."""
    round_temperature: float = Field(0.5, gt=0)
    """The temperature at which each later round resamples the tokens."""
    round_weight: float = Field(3.25, gt=0)
    """The factor by which each round weighs more in the loss than the one before."""
    correction_rate: float = Field(0.1, ge=0, le=1)
    """The share of the resampled tokens that are set back to the original between rounds."""


class AugmentationConfig(Settings):
    """The settings for adding unanswerable questions, which a language model makes by rewriting real ones.

    The pretrained language model rewrites about 15% of a training question's tokens, and the result joins the training
    data as an unanswerable question. `examples` stays as it is. An encoder that was already finetuned, or pretrained
    with `cloze`, has no language model and trains without augmentation.
    """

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
    """The weight in the loss of a window with no answer, relative to one with an answer."""
    word_dropout: float = Field(0.0, ge=0, le=1)
    """The share of the rarest words' tokens that training masks, which helps in runs of several epochs.

    Commoner words are masked less, and the commonest never.
    """


class SpanTrainingConfig(TrainingConfig, SpanObjectiveConfig, WindowConfig):
    """The settings of every stage that trains on windows of labelled questions.

    Starting weights may have been trained on other data, and bring their own tokenizer and shape. They must be of the
    stage's family: a hub encoder, Spantune's own encoder or BiDAF. Only tensors are read from a checkpoint, and a
    model's own code never runs. A gated or private model needs your token in `HF_TOKEN`.
    """

    unsearchable = TrainingConfig.unsearchable | {"cheap_rungs"}
    # Starting weights bring their own tokenizer.
    used_when = {
        **{key: {"model": [None]} for key in ("vocab_size", "split", "lowercase", "vectors")},
        "vector_width": {"model": [None], "vectors": lambda name: bool(name) and name.endswith(LEARNED)},
        "empty_windows": {"crop_length": [None]},
    }

    model: str | None = Field(None, min_length=1)
    """The weights to start from.

    Null means the stage's input for `finetune` and `adapt`, and random weights for `scratch` and BiDAF. Write
    `OWNER/NAME` or `hf:OWNER/NAME` for the Hugging Face hub, with an optional `@REVISION`; a run keeps the revision
    that it began with. A folder may be a `transformers` checkpoint, an export or a trial's `model/`. `run:NAME` and
    `run:NAME/PHASE` take another run's model. `solver` starts a classifier from its solver's encoder, if that is of the
    same family, and otherwise from the default of `hub` or `bidaf`.
    """
    keep_head: bool = switch(True, former=False)
    """Whether to keep the trained head of the starting weights, if it is of this stage's kind."""
    cpu_bf16: bool = False
    """Whether to compute in bf16 on a CPU that has the instructions for it."""
    examples_share: float = Field(1.0, gt=0, le=1)
    """The share of `examples` that a trial trains on, which lets a search vary the length of training.

    The schedule is fitted to the shorter run, and later rungs are skipped.
    """
    empty_windows: float | None = Field(None, ge=0)
    """The most training windows without an answer, on average for each question. Null keeps all.

    An unanswerable question always keeps one window.
    """
    every_answer: bool = False
    """Whether the loss sums the probability of all accepted answers. Otherwise only the first is learned.

    It does not work with `focus_length`.
    """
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
    """The settings of a student's shape.

    A student is cut from its start before it is trained. Attention heads and feed-forward neurons are ranked by how
    much the answers change without them, and the remaining weights are fitted to the uncut model. With `max_latency`,
    `heads` and `feed_forward` are scaled together until the int8 graph just meets that budget. A trial whose thinnest
    shape is too slow is pruned untrained.

    Students train without dropout and with frozen embeddings. Their `max_epochs` counts passes over the teacher's
    pairs, and is cut to 6% without a budget, so that many shapes can be tried. A start that gives at least half of the
    teacher's answers trains at a third of `learning_rate`, as more would undo the fit. A GPU only trains the students:
    labelling, cutting and the final scoring run on the CPU.

    A student reports its shape as the metrics `kept_layers`, `kept_whole_layers` (those that drop no tokens),
    `kept_heads`, `kept_values` (the width of all heads' values), `kept_neurons`, `kept_pieces` (its vocabulary) and,
    if it reads only its best sentences, `kept_tokens`.
    """

    layers: int | None = Field(None, ge=1)
    """The most layers that the student keeps of its start. Null keeps all."""
    heads: float = Field(0.5, gt=0, le=1)
    """The share of the attention heads' work that the student keeps. Each layer keeps at least one head."""
    feed_forward: float = Field(0.16, gt=0, le=1)
    """The share of the feed-forward neurons' work that the student keeps.

    The fewer neurons stay, the narrower the heads' values become.
    """
    token_pruning: float = Field(0.5, ge=0, le=1)
    """The share of the layers, from the top, that drop tokens which do not matter to the answer.

    The top layer keeps a tenth of the window, and at least 20 tokens. This cuts long answers short, so if the space
    lists 0, trial 0 takes 0 where over a tenth of the training answers exceed 20 tokens and the budget allows. A bare
    encoder drops no tokens, nor does a start that meets the budget uncut.
    """
    fit_focus: bool = True
    """Whether, with `max_latency`, the student reads less than `focus_length` where a wider student is worth more."""
    vocabulary: int | None = Field(None, ge=1)
    """The number of word pieces that the student keeps. Null keeps enough for 99% of the tokens of dev.

    Any other text is read by smaller pieces.
    """


class DistillationConfig(Settings):
    """The settings of a student's loss, in which its teacher's spans have the weight 1."""

    temperature: float = Field(1.5, gt=0)
    """The temperature at which the teacher's and the student's spans are compared. That loss has the weight 1."""
    label_weight: float = Field(0.1, ge=0)
    """The weight of the labelled answer, for the questions that have one."""
    hidden_weight: float = Field(30.0, ge=0)
    """The weight of the squared error between the student's hidden states and those of its uncut start.

    It applies only if the start gives at least half of the teacher's answers, and it doubles the time of a step.
    """


class StudentConfig(TrainingConfig, WindowConfig, ShapeConfig, DistillationConfig):
    """The settings of a student: its shape, what it reads, its loss and its training."""

    batch_size: int = Field(8, ge=1)
    optimizer: PlainOptimizerName = "adamw"
    learning_rate: float = Field(6e-5, gt=0)
    weight_decay: float = Field(0.01, ge=0)
    hold: float = Field(0.0, ge=0, lt=1)
    max_epochs: float = Field(6.0, gt=0)
    fast_path: Literal["plain"] = "plain"  # The number of tokens changes from layer to layer.
    cpu_bf16: bool = True
    """Whether to compute in bf16 on a CPU that has the instructions for it."""
    crop_length: None = None  # A student trains on what it will read.
    question_first: Literal[True] = True  # Readers are trained with the question before the context.

"""Trains a solver or a classifier on windows of labelled questions, with its losses, its scores and its notes."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.batching.config import WindowConfig
from trainables.batching.corpus import Corpus
from trainables.batching.encoded import other_answers
from trainables.batching.label_audit import LabelAudit, widened_focus
from trainables.batching.windows import WindowBatches, Windows
from trainables.core.reports import Report
from trainables.core.stage import TrialContext
from trainables.core.storage import atomic_write, link_folder
from trainables.core.wording import counted
from trainables.datasets.examples import fixed_subset
from trainables.inference.answering import SOLVER_FOLDER, spans_on_dev
from trainables.inference.finishing import finish_model
from trainables.inference.torch_backend import TorchBackend
from trainables.models.encoder import Encoder
from trainables.models.heads import Classifier, SpanModel
from trainables.models.saved import AnswerRule, SavedModel
from trainables.scoring.spans import NBestSpans
from trainables.tasks.config import SpanObjectiveConfig, SpanTrainingConfig
from trainables.tasks.sizing import rung_questions
from trainables.tokenization.config import MASK
from trainables.tokenization.words import IDF_BUCKETS
from trainables.training.config import OptimizerConfig
from trainables.training.device import Device
from trainables.training.loop import Trainer
from trainables.training.rungs import train_by_rungs

PLAIN_LOSS = SpanObjectiveConfig()

MULTILINGUAL_READER = "deepset/xlm-roberta-base-squad2"
MULTILINGUAL_VOCABULARY = 100_000
"""The size from which a vocabulary counts as multilingual. Some languages take many pieces a word in any tokenizer."""
MOST_PIECES_A_WORD = 1.6
MOST_UNKNOWN_SHARE = 0.05
UNKNOWN_TOKENS = ("[UNK]", "<unk>")


@dataclass(frozen=True)
class Evaluation:
    """A model's predictions on dev, the rule for answering that was fitted to them, and their metrics."""

    predictions: NBestSpans
    rule: AnswerRule
    metrics: dict[str, float]


@dataclass(frozen=True)
class SpanTask:
    """Extractive question answering on one corpus: it makes a model's trainer, scores the model and saves it."""

    corpus: Corpus
    windows: WindowConfig
    device: Device
    seed: int
    solver: NBestSpans | None = None
    """The solver's predictions on dev, if the model is a classifier that gates them."""
    expected_f1: bool = False
    """Whether a solver answers with the span of the best expected F1."""

    def trainer(
        self,
        model: nn.Module,
        config: OptimizerConfig,
        loss: SpanObjectiveConfig = PLAIN_LOSS,
        windows: Windows | None = None,
    ) -> Trainer:
        """Makes a trainer with the model's loss, on `windows` or else on the usual training windows."""
        windows = windows or Windows.for_training(self.corpus.train, self.windows, self.seed)
        batches = WindowBatches(windows, config.batch_size, self.seed, self.device.pad_to_multiple)
        objective = answerability_losses if isinstance(model, Classifier) else span_losses

        def losses(batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
            return objective(model, with_words_dropped(batch, loss.word_dropout), loss.no_answer_weight)

        def weigh(batch: Mapping[str, Tensor]) -> Tensor:
            return class_weights(batch, loss.no_answer_weight).sum()

        return Trainer(model, losses, batches, config, self.device, weigh)

    def dev_windows(self, questions: int | None = None) -> Windows:
        """Returns the windows of all of dev, or of a fixed subset of that many questions."""
        total = len(self.corpus.dev.labels)
        return Windows.sliding(self.corpus.dev, self.windows, np.array(fixed_subset(total, questions or total)))

    def evaluate(self, model: nn.Module, questions: int | None = None) -> Evaluation:
        """Scores the model on all of dev or on a fixed subset, at the no-answer threshold that is best there."""
        windows, word_limit = self.dev_windows(questions), self.corpus.train.answer_word_limit()
        chosen = np.unique(windows.question)
        backend = TorchBackend(model.eval(), self.device)
        if self.solver is None:
            spans = backend.spans(windows, word_limit)
            spans = spans.by_expected_f1() if self.expected_f1 else spans
        else:
            spans = self.solver.select(chosen).gated_by(backend.log_odds(windows))
        metrics = spans.metrics(self.corpus.dev_text)
        rule = AnswerRule(
            windows=self.windows,
            max_answer_words=word_limit,
            threshold=metrics["threshold"],
            cpu_bf16=self.device.bf16 and not self.device.is_gpu,
            expected_f1=self.expected_f1,
        )
        cut = self.corpus.dev.texts.lengths[chosen] > self.windows.question_length
        lost = windows.count_lost_answers(self.corpus.dev)
        counts = {"cut_questions": float(cut.sum()), "answers_out_of_focus": float(lost)}
        return Evaluation(spans, rule, metrics | counts)

    def save(self, model: nn.Module, evaluation: Evaluation, trial: TrialContext) -> dict[str, float]:
        """Saves the model with its evaluation on all of dev. Returns the evaluation's metrics and the model's cost."""
        with atomic_write(trial.folder.dev_spans) as draft:
            evaluation.predictions.save(draft, self.corpus.dev_text, trial.dataset.key)
        with atomic_write(trial.folder.model) as draft:
            SavedModel(model, self.corpus.tokenizer, evaluation.rule).save(draft)
            if self.solver is not None:
                link_folder(trial.inputs["solver"], draft / SOLVER_FOLDER)
            cost = finish_model(draft, evaluation.predictions, self.corpus.dev_text)
        return evaluation.metrics | cost

    def probe(self, start: Encoder | SpanModel, config: OptimizerConfig, questions: int | None) -> dict[str, float]:
        """Scores an encoder by a short finetune of a copy, with the same data order and any new head each time."""
        with self.device.seeded(self.seed):
            model = copy.deepcopy(start) if isinstance(start, SpanModel) else SpanModel(copy.deepcopy(start))
            loss = self.trainer(model, config).train_until(config.examples)["loss"]
        return self.evaluate(model, questions).metrics | {"probe_loss": loss}


def train_on_windows(
    model: nn.Module, corpus: Corpus, config: SpanTrainingConfig, trial: TrialContext, notes: Sequence[str]
) -> Iterator[Report]:
    """Trains a span stage's model, and yields the trial's reports with `notes` attached.

    A classifier is scored by gating the spans of the trial's input `solver`.
    """
    solver = trial.inputs["solver"] if isinstance(model, Classifier) else None
    gated = spans_on_dev(solver, trial.dataset, trial.cache) if solver else None
    task = SpanTask(
        corpus,
        widened_focus(corpus.train, config.part(WindowConfig)),
        Device.choose(config.cpu_bf16),
        trial.seed,
        gated,
    )
    windows = Windows.for_training(corpus.to_train_on, task.windows, trial.seed, config.empty_windows)
    if config.every_answer:
        windows = replace(windows, other_answers=other_answers(trial.dataset.split("train"), corpus.to_train_on))
    at_rungs = rung_questions(config, trial.rungs, corpus.dev_text)
    config = config.model_copy(update={"examples": max(1, round(config.examples * config.examples_share))})

    def evaluate() -> dict[str, float]:
        return task.evaluate(model, at_rungs).metrics

    def finish() -> dict[str, float]:
        return task.save(model, task.evaluate(model), trial) | asdict(LabelAudit.of(corpus.train, task.windows))

    trainer = task.trainer(model, config, config.part(SpanObjectiveConfig), windows)
    reports = train_by_rungs(trainer, config, trial, "f1", evaluate, finish, len(corpus.dev.labels) / at_rungs)
    yield from with_notes(reports, [*notes, best_windows_note(corpus, task.dev_windows()) if config.passages else ""])


def span_losses(model: nn.Module, batch: Mapping[str, Tensor], no_answer_weight: float) -> dict[str, Tensor]:
    """Computes a solver's loss: the mean of its start and end losses, or their sum if the model sets `sums_losses`."""
    start, end = model(batch)
    per_window = functional.nll_loss(start, batch["answer_first"], reduction="none")
    per_window = per_window + functional.nll_loss(end, batch["answer_last"], reduction="none")
    if "other_first" in batch:  # Any accepted answer scores, so their probabilities are summed.
        others = start.gather(1, batch["other_first"]) + end.gather(1, batch["other_last"])
        others = others.masked_fill(batch["other_first"] == 0, -torch.inf)
        per_window = -torch.cat([-per_window[:, None], others], dim=1).logsumexp(dim=1)
    per_window = per_window / (1 if getattr(model, "sums_losses", False) else 2)
    return {"loss": class_weighted_mean(per_window, batch, no_answer_weight)}


def class_weighted_mean(per_window: Tensor, batch: Mapping[str, Tensor], no_answer_weight: float) -> Tensor:
    """Averages the losses of windows, weighted by `class_weights`."""
    weights = class_weights(batch, no_answer_weight)
    return (per_window * weights).sum() / weights.sum()


def class_weights(batch: Mapping[str, Tensor], no_answer_weight: float) -> Tensor:
    """Returns each window's weight in the loss: `no_answer_weight` if the window has no answer, or else 1."""
    return torch.where(batch["answer_first"] == 0, no_answer_weight, 1.0)


def with_words_dropped(batch: Mapping[str, Tensor], rate: float) -> Mapping[str, Tensor]:
    """Applies word dropout, so that a model cannot recognise a context by its rare words.

    The rarest tokens are masked at `rate`, and commoner ones less often. Their shapes and match features stay.
    """
    if not rate:
        return batch
    probability = batch["rarity"] * (rate / (IDF_BUCKETS - 1))
    return {**batch, "id": batch["id"].masked_fill(torch.rand_like(probability) < probability, MASK)}


def answerability_losses(model: nn.Module, batch: Mapping[str, Tensor], no_answer_weight: float) -> dict[str, Tensor]:
    """Computes a classifier's loss: the binary cross-entropy of whether each window holds an answer."""
    holds_answer = (batch["answer_first"] != 0).to(torch.float32)
    per_window = functional.binary_cross_entropy_with_logits(model(batch), holds_answer, reduction="none")
    return {"loss": class_weighted_mean(per_window, batch, no_answer_weight)}


def with_notes(reports: Iterator[Report], notes: Sequence[str]) -> Iterator[Report]:
    """Attaches one note to each of a trial's first reports, so that a note which trials share is shown once."""
    waiting = [note for note in notes if note]
    for report in reports:
        if waiting and report.is_last:
            yield replace(report, note="\n".join(filter(None, [report.note, *waiting])))
        else:
            yield replace(report, note=waiting.pop(0)) if waiting and not report.note else report


def tokenizer_fit_note(corpus: Corpus, reader: str = "this model") -> str:
    """Returns a warning if a hub tokenizer does not know the text or cuts it into too many pieces, or else ""."""
    tokens, pieces = corpus.train.texts.tokens, getattr(corpus.tokenizer, "pieces")  # noqa: B009 (a hub tokenizer's)
    unknown_ids = [number for token in UNKNOWN_TOKENS if (number := pieces.token_to_id(token)) is not None]
    unknown = np.isin(tokens["id"], unknown_ids).mean()
    pieces_a_word = len(tokens) / max(1, int(tokens["opens"].sum()))
    if unknown > MOST_UNKNOWN_SHARE:
        finding = f"does not know {unknown:.0%} of this text's tokens"
    elif pieces_a_word > MOST_PIECES_A_WORD and corpus.tokenizer.size < MULTILINGUAL_VOCABULARY:
        finding = f"cuts this text into {pieces_a_word:.1f} pieces a word"
    else:
        return ""
    return (
        f"warning: the tokenizer of {reader} {finding}. If the text is not in its language, "
        f"try a multilingual reader: --set model={MULTILINGUAL_READER}"
    )


def best_windows_note(corpus: Corpus, dev: Windows) -> str:
    """Returns a note on how many dev answers the setting `passages` loses, or "" if it leaves no text out."""
    if dev.config.passages is None:
        return ""
    reading_all = dev.config.model_copy(update={"passages": None})
    whole = len(Windows.sliding(corpus.dev, reading_all, np.arange(len(corpus.dev.labels))).question)
    if whole == len(dev.question):
        return ""
    answerable = np.count_nonzero(corpus.dev.labels["first"] >= 0)
    return (
        f"Each question reads only its {counted(dev.config.passages or 0, 'best passage')}, "
        f"{len(dev.question):,} of dev's {whole:,}. "
        f"They miss {dev.count_lost_answers(corpus.dev):,} of its {counted(int(answerable), 'answer')}. "
        "To read all of the text: --set passages=null"
    )

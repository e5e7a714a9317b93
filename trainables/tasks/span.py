"""Trains a solver or a classifier on windows of labelled questions, then scores and saves it."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from trainables.batching.answers import other_answers
from trainables.batching.batches import WindowBatches
from trainables.batching.config import WindowConfig
from trainables.batching.corpus import Corpus
from trainables.batching.label_audit import LabelAudit, widened_focus
from trainables.batching.windows import Windows
from trainables.core.reports import Report
from trainables.core.stage import TrialContext
from trainables.core.storage import link_folder, publishing
from trainables.datasets.examples import fixed_subset
from trainables.inference.answering import SOLVER_FOLDER, Answers, dev_predictions
from trainables.inference.finishing import finish_model
from trainables.models.classifier import Classifier
from trainables.models.encoder import Encoder
from trainables.models.heads import SpanModel
from trainables.models.saved import AnswerRule, SavedModel
from trainables.scoring.classifying import classify
from trainables.scoring.decoding import predict
from trainables.scoring.predictions import Predictions
from trainables.tasks.config import SpanObjectiveConfig, SpanTrainingConfig
from trainables.tasks.notes import passages_note, with_notes
from trainables.tasks.sizing import rung_questions
from trainables.tasks.span_losses import answerability_losses, class_weights, span_losses, with_words_dropped
from trainables.training.config import OptimizerConfig
from trainables.training.device import Device
from trainables.training.loop import Trainer
from trainables.training.rungs import RungLoop

PLAIN_LOSS = SpanObjectiveConfig()


@dataclass(frozen=True)
class Evaluation:
    """A model's predictions on dev, the rule for answering that was fitted to them, and their metrics."""

    predictions: Predictions
    rule: AnswerRule
    metrics: dict[str, float]


@dataclass(frozen=True)
class SpanTask:
    """Extractive question answering on one corpus: it makes a model's trainer, scores the model and saves it."""

    corpus: Corpus
    windows: WindowConfig
    device: Device
    seed: int
    solver: Predictions | None = None
    """The solver's predictions on dev, if the model is a classifier that gates them."""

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

        def answer(device: Device) -> Answers:
            score = device.within_range(model.eval())
            if self.solver is None:
                return Answers(predict(score, windows, word_limit, device))
            return Answers.gated(self.solver.select(chosen), classify(score, windows, device))

        answers = self.device.within_memory(answer)
        metrics = answers.metrics(self.corpus.dev_text)
        rule = AnswerRule(
            windows=self.windows,
            max_answer_words=word_limit,
            threshold=metrics["threshold"],
            cpu_bf16=self.device.bf16 and not self.device.is_gpu,
        )
        cut = self.corpus.dev.texts.lengths[chosen] > self.windows.question_length
        lost = windows.count_lost_answers(self.corpus.dev)
        counts = {"cut_questions": float(cut.sum()), "answers_out_of_focus": float(lost)}
        return Evaluation(answers.predictions, rule, metrics | counts)

    def save(self, model: nn.Module, evaluation: Evaluation, trial: TrialContext) -> dict[str, float]:
        """Saves the model with its evaluation on all of dev. Returns the evaluation's metrics and the model's cost."""
        with publishing(trial.folder.dev_spans) as draft:
            evaluation.predictions.save(draft, self.corpus.dev_text, trial.dataset.key)
        with publishing(trial.folder.model) as draft:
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
    model: nn.Module, corpus: Corpus, config: SpanTrainingConfig, trial: TrialContext, notes: Sequence[str] = ()
) -> Iterator[Report]:
    """Trains a span stage's model, and yields the trial's reports with `notes` attached.

    A classifier is scored by gating the spans of the trial's input `solver`.
    """
    solver = trial.inputs["solver"] if isinstance(model, Classifier) else None
    gated = dev_predictions(solver, trial.dataset, trial.cache) if solver else None
    task = SpanTask(
        corpus,
        widened_focus(corpus.train, config.part(WindowConfig)),
        Device.choose(config.cpu_bf16),
        trial.seed,
        gated,
    )
    windows = Windows.for_training(corpus.to_train_on, task.windows, trial.seed, config.empty_windows)
    if config.every_answer:
        windows = windows.with_other_answers(other_answers(trial.dataset.split("train"), corpus.to_train_on))
    at_rungs = rung_questions(config, trial.rungs, corpus.dev_text)
    config = config.model_copy(update={"examples": max(1, round(config.examples * config.examples_share))})

    def evaluate() -> dict[str, float]:
        return task.evaluate(model, at_rungs).metrics

    def finish() -> dict[str, float]:
        return task.save(model, task.evaluate(model), trial) | LabelAudit.of(corpus.train, task.windows).as_metrics()

    trainer = task.trainer(model, config, config.part(SpanObjectiveConfig), windows)
    loop = RungLoop(trainer, config, "f1", evaluate, finish, len(corpus.dev.labels) / at_rungs)
    reports = loop.run(trial.rungs, trial.folder.checkpoint, trial.deadline)
    yield from with_notes(reports, [*notes, passages_note(corpus, task.dev_windows()) if config.passages else ""])

"""Puts windows, a solver or a classifier, and its loss on the loop, and scores the result."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from trainables.batching.batches import WindowBatches
from trainables.batching.config import WindowConfig
from trainables.batching.corpus import Corpus
from trainables.batching.windows import Windows
from trainables.core.reports import Report
from trainables.core.stage import TrialContext
from trainables.core.storage import link_folder, publishing
from trainables.datasets.examples import fixed_subset
from trainables.inference.answering import SOLVER_FOLDER, Answers, dev_predictions
from trainables.models.classifier import Classifier
from trainables.models.encoder import Encoder
from trainables.models.heads import SpanModel
from trainables.models.saved import AnswerRule, SavedModel
from trainables.scoring.classifying import classify
from trainables.scoring.decoding import predict
from trainables.scoring.predictions import Predictions
from trainables.tasks.config import SpanObjectiveConfig, SpanTrainingConfig
from trainables.tasks.span_losses import answerability_losses, class_weights, span_losses, with_words_dropped
from trainables.training.config import OptimizerConfig
from trainables.training.device import Device
from trainables.training.loop import Trainer
from trainables.training.rungs import RungLoop

PLAIN_LOSS = SpanObjectiveConfig()


@dataclass(frozen=True)
class Evaluation:
    predictions: Predictions
    rule: AnswerRule
    metrics: dict[str, float]


@dataclass(frozen=True)
class SpanTask:
    corpus: Corpus
    windows: WindowConfig
    device: Device
    seed: int
    solver: Predictions | None = None
    """For a classifier: the spans on dev that it gates."""

    def trainer(self, model: nn.Module, config: OptimizerConfig, loss: SpanObjectiveConfig = PLAIN_LOSS) -> Trainer:
        windows = Windows.for_training(self.corpus.train, self.windows, self.seed)
        batches = WindowBatches(windows, config.batch_size, self.seed, self.device.pad_to_multiple)
        objective = answerability_losses if isinstance(model, Classifier) else span_losses

        def losses(batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
            return objective(model, with_words_dropped(batch, loss.word_dropout), loss.no_answer_weight)

        def weigh(batch: Mapping[str, Tensor]) -> Tensor:
            return class_weights(batch, loss.no_answer_weight).sum()

        return Trainer(model, losses, batches, config, self.device, weigh)

    def evaluate(self, model: nn.Module, questions: int | None = None) -> Evaluation:
        """On a fixed subset of dev or on all of it, at the threshold that is best there."""
        total = len(self.corpus.dev.labels)
        chosen = np.array(fixed_subset(total, questions or total))
        word_limit = self.corpus.train.answer_word_limit()
        windows = Windows.sliding(self.corpus.dev, self.windows, chosen)

        def answer(device: Device) -> Answers:
            if self.solver is None:
                return Answers(predict(model.eval(), windows, word_limit, device))
            return Answers.gated(self.solver.select(chosen), classify(model.eval(), windows, device))

        answers = self.device.within_memory(answer)
        metrics = answers.metrics(self.corpus.dev_text)
        rule = AnswerRule(windows=self.windows, max_answer_words=word_limit, threshold=metrics["threshold"])
        cut = self.corpus.dev.texts.lengths[chosen] > self.windows.question_length
        lost = self.corpus.dev.labels["trainable"][chosen] & ~windows.data.labels["trainable"][chosen]
        counts = {"cut_questions": float(cut.sum()), "answers_out_of_focus": float(lost.sum())}
        return Evaluation(answers.predictions, rule, metrics | counts)

    def probe(self, encoder: Encoder, config: OptimizerConfig, questions: int | None) -> dict[str, float]:
        """Scores an encoder by a short finetune of a copy, with the same head and data order each time."""
        with self.device.seeded(self.seed):
            model = SpanModel(copy.deepcopy(encoder))
            loss = self.trainer(model, config).train_until(config.examples)["loss"]
        return self.evaluate(model, questions).metrics | {"probe_loss": loss}


def train_on_windows(
    model: nn.Module, corpus: Corpus, config: SpanTrainingConfig, trial: TrialContext
) -> Iterator[Report]:
    """A classifier gates the trial's input `solver`."""
    solver = trial.inputs["solver"] if isinstance(model, Classifier) else None
    gated = dev_predictions(solver, trial.dataset, trial.cache) if solver else None
    task = SpanTask(corpus, config.part(WindowConfig), Device.choose(), trial.seed, gated)

    def evaluate() -> dict[str, float]:
        return task.evaluate(model, config.rung_questions).metrics

    def finish() -> dict[str, float]:
        evaluation = task.evaluate(model)
        with publishing(trial.folder.dev_spans) as draft:
            evaluation.predictions.save(draft, corpus.dev_text, trial.dataset.key)
        with publishing(trial.folder.model) as draft:
            SavedModel(model, corpus.tokenizer, evaluation.rule).save(draft)
            if solver:
                link_folder(solver, draft / SOLVER_FOLDER)
        return evaluation.metrics

    trainer = task.trainer(model, config, config.part(SpanObjectiveConfig))
    loop = RungLoop(trainer, config, "f1", evaluate, finish, len(corpus.dev.labels) / config.rung_questions)
    yield from loop.run(trial.rungs, trial.folder.checkpoint, trial.deadline)

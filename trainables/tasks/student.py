"""Runs one student's trial: shapes it once, distils it from rung to rung, and saves it with its int8 graph."""

import gc
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from trainables.batching.corpus import Corpus
from trainables.batching.encoded import EncodedSplit
from trainables.batching.windows import WindowBatches, Windows
from trainables.core.cache import cached
from trainables.core.hardware import cache_few_kernels, release_freed_memory
from trainables.core.reports import PRUNE_BY, TRADEOFF, Report
from trainables.core.stage import TrialContext
from trainables.core.storage import atomic_write, remove
from trainables.datasets.examples import Split
from trainables.inference.answering import predict_split
from trainables.inference.converting import write_int8
from trainables.inference.finishing import score_as_saved
from trainables.inference.model_folders import ONNX_FILE
from trainables.models import cutting
from trainables.models.bert_layers import blocks, encoder_of, widths
from trainables.models.config import ModelRecord
from trainables.models.lower_layers import hold_back_lower_layers
from trainables.models.saved import SavedModel
from trainables.models.token_pruning import PruningSolver
from trainables.tasks.config import DistillationConfig, StudentConfig
from trainables.tasks.distillation import Reference, TaughtWindows, distillation_losses
from trainables.tasks.quantizing import cost_in_int8, encoded_answers
from trainables.tasks.shaping import USUAL_ANSWER_WORDS, Start, StudentRecord, shape_student
from trainables.tasks.span import SpanTask
from trainables.tasks.transfer import UNLABELLED, Transfer, agrees_with_teacher, labelled_transfer_set
from trainables.training.device import Device
from trainables.training.loop import Losses, Trainer
from trainables.training.rungs import train_by_rungs

F1_A_DOUBLING = 2.0
"""The F1 that `tradeoff` adds for each doubling of a student's speed over its teacher's."""
RATE_OF_AGREEING_START = 1 / 3
"""The share of the learning rate for a start that gives its teacher's answers already. More undoes its cut's fit."""
SCORING_FACTOR, SECONDS_TO_CONVERT = 1.25, 10.0
"""The mean latency on dev over that of its median question, and the time to write and check the int8 graph."""
QUESTIONS_FOR_LIMIT = 400


def train_student(start_folder: Path, config: StudentConfig, trial: TrialContext) -> Iterator[Report]:
    """Yields the reports of a student that is cut from this start. Raises TooSlow if it cannot meet the budget."""
    cache_few_kernels()
    teacher, dev, device = trial.inputs["labels"], trial.dataset.split("dev"), Device.choose(config.cpu_bf16)
    transfer, spans = labelled_transfer_set(teacher, trial.dataset, trial.resources.get("unlabelled"), trial.cache)
    student, shape = _cut_once(start_folder, config, transfer, trial)
    assert student.rule is not None and isinstance(student.model, PruningSolver)
    model, reading = student.model, student.rule.windows
    data = EncodedSplit.encode(transfer, student.tokenizer)
    windows = Windows.sliding(data, reading, np.arange(len(transfer.questions)))
    is_labelled = np.array([each.id != UNLABELLED for each in transfer.questions])
    batches = WindowBatches(
        TaughtWindows(windows, spans, is_labelled), config.batch_size, trial.seed, device.pad_to_multiple
    )
    agrees = agrees_with_teacher(start_folder, transfer, spans, trial.cache)
    if agrees:
        config = config.model_copy(update={"learning_rate": RATE_OF_AGREEING_START * config.learning_rate})
    copied = start_folder if agrees and config.hidden_weight else None
    trainer = Trainer(model, _losses_of(model, shape, copied, config, device), batches, config, device)

    answers = encoded_answers(trial.dataset, student.tokenizer)
    corpus = Corpus(student.tokenizer, answers, EncodedSplit.encode(dev, student.tokenizer), dev)
    task = SpanTask(corpus, reading, device, trial.seed)
    teachers_latency = Transfer.read(teacher.parent).latency_ms

    def with_speed(metrics: dict[str, float], score: str) -> dict[str, float]:
        metrics = {"latency_ms": shape.latency_ms} | metrics  # Until the end, only its shape has been timed.
        bonus = F1_A_DOUBLING * math.log2(teachers_latency / metrics["latency_ms"])
        return metrics if config.max_latency else metrics | {TRADEOFF: metrics[score] + bonus}

    def evaluate() -> dict[str, float]:
        return with_speed(task.evaluate(model, config.rung_questions).metrics, PRUNE_BY)

    def finish() -> dict[str, float]:
        assert student.rule is not None
        rule = student.rule.model_copy(update={"max_answer_words": answers.answer_word_limit()})
        saved = SavedModel(model.cpu(), student.tokenizer, rule)
        with atomic_write(trial.folder.model) as draft:
            replace(saved, model=cutting.padded(model)).save(draft)
            write_int8(saved, draft / ONNX_FILE, transfer)
            fit_answer_limit(draft, rule.max_answer_words, dev.cut(QUESTIONS_FOR_LIMIT))
            metrics = score_as_saved(draft, predict_split(draft, dev), dev, trial) | cost_in_int8(draft, dev)
        # Another trial can slow this timing by a tenth, which would put a finished student outside its budget.
        metrics["latency_ms"] = min(metrics["latency_ms"], shape.latency_ms)
        lost = task.dev_windows().count_lost_answers(corpus.dev)
        return with_speed(metrics | _counts(saved, model.shares) | {"answers_out_of_focus": lost}, "f1")

    scoring = SECONDS_TO_CONVERT + SCORING_FACTOR * len(dev.questions) * shape.latency_ms / 1000
    in_time = replace(trial, deadline=trial.deadline and trial.deadline - scoring)
    for report in train_by_rungs(trainer, config, in_time, "f1", evaluate, finish):
        if report.is_last:
            remove(_cut_folder(trial))
        yield report


def fit_answer_limit(model: Path, longest: int, dev: Split) -> None:
    """Gives a saved student the limit on its answers' words with the best F1: `longest`, or a half or a third of it.

    A student is less sure of its edges than its teacher, and so joins far-apart ones where long answers are allowed.
    """
    record = ModelRecord.read(model)

    def f1_within(limit: int) -> float:
        record.with_rule(max_answer_words=limit).write(model)
        return predict_split(model, dev).metrics(dev)["f1"]

    if shorter := [limit for limit in (longest // 2, longest // 3) if limit >= USUAL_ANSWER_WORDS]:
        record.with_rule(max_answer_words=max(longest, *shorter, key=f1_within)).write(model)


def _cut_folder(trial: TrialContext) -> Path:
    return trial.folder.path / "student"


def _cut_once(
    start_folder: Path, config: StudentConfig, transfer: Split, trial: TrialContext
) -> tuple[SavedModel, StudentRecord]:
    """Returns the trial's student as it was cut. A trial that goes on finds it in its folder."""

    def build(draft: Path) -> None:
        trial.folder.checkpoint.unlink(missing_ok=True)  # It would be of another shape.
        saved, record = shape_student(Start.load(start_folder), config, transfer, trial.dataset, trial.cache)
        replace(saved, model=cutting.padded(saved.model)).save(draft)
        record.write(draft)

    folder = cached(_cut_folder(trial), build)
    release_freed_memory()
    saved, record = SavedModel.load(folder), StudentRecord.read(folder)
    solver = PruningSolver(cutting.unpadded(saved.model), record.token_pruning).requires_grad_(True)
    solver.routers.data = torch.tensor(record.routers)
    return replace(saved, model=solver), record


def _losses_of(
    model: PruningSolver, shape: StudentRecord, copied: Path | None, config: StudentConfig, device: Device
) -> Losses:
    """Freezes what the student does not learn, and returns its loss function.

    `copied` is the folder of the uncut start if the student is to copy its hidden states.
    """
    hold_back_lower_layers(model, embeddings=True, layers=0)
    model.routers.requires_grad_(bool(shape.token_pruning) and not copied)
    reference = None
    if copied:
        solver = Start.load(copied).solver
        # The student's frozen embeddings are the start's, for the student's vocabulary.
        encoder_of(solver).set_input_embeddings(encoder_of(model).get_input_embeddings())
        reference = Reference(solver.requires_grad_(False).to(device.target), shape.layers)
    gc.collect()  # The models that were only loaded to be asked are held in cycles.
    release_freed_memory()
    return partial(distillation_losses, model, reference, config.part(DistillationConfig))


def _counts(student: SavedModel, shares: list[float]) -> dict[str, float]:
    units = widths(student.model)
    counts = {"layers": len(units) // 2, "heads": sum(units[::2]), "neurons": sum(units[1::2])}
    counts["values"] = sum(block.last.in_features for block in blocks(student.model)[::2])
    counts |= {"pieces": student.tokenizer.size, "whole_layers": shares.count(1)}
    if student.rule and student.rule.windows.focus_length:
        counts["tokens"] = student.rule.windows.focus_length
    return {f"kept_{name}": count for name, count in counts.items()}

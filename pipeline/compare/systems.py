"""What `compare` can be given, and how each kind answers."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pipeline.notices import notify
from pipeline.store.overlap import is_refit
from pipeline.store.runs import Home, Run
from pipeline.store.trials import TrialRecord, winner
from trainables.core.errors import InputError, quoted, suggest
from trainables.core.files import user_path
from trainables.core.registry import BUILT_IN
from trainables.core.storage import MODEL_RECORD
from trainables.datasets.examples import Split
from trainables.datasets.readers.reading import read_predictions
from trainables.inference.locating import find_model, is_download
from trainables.inference.manifest import check_model

if TYPE_CHECKING:
    from trainables.scoring.abstaining import Choices

RUN_PREFIX = "run:"


@dataclass(frozen=True)
class System:
    name: str
    """As it was typed."""
    kind: Literal["run", "export", "download", "predictions"]
    model: Path | None = None
    run: Run | None = None
    trial: TrialRecord | None = None
    predictions: Mapping[str, str] | None = None

    def answer(self, split: Split) -> Mapping[str, str]:
        """Each question's answer by its id, as `predict` would give it."""
        if self.predictions is not None:
            return self.predictions
        assert self.model is not None
        notify(f"{self.name} is answering.")
        if self.run and os.access(self.run.storage, os.W_OK):
            texts = _stored_texts(self.run, self.trial, self.model, split)
        else:
            from trainables.inference.answerer import Answerer

            texts = [prediction.answer for prediction in Answerer(self.model).answer_many(_pairs(split))]
        return {question.id: text for question, text in zip(split.questions, texts, strict=True)}

    def choices(self, split: Split) -> tuple["Choices", float]:
        """For a download, how each question goes if answered and if not, and its own threshold."""
        from trainables.inference.answerer import Answerer, answer_with_scores
        from trainables.inference.answering import threshold_of

        assert self.model is not None
        notify(f"{self.name} is answering.")
        found = answer_with_scores(Answerer(self.model), _pairs(split), True, None, None)[1]
        return found.choices(split), threshold_of(self.model)


def find_system(name: str, home: Home, encoding: str | None) -> System:
    """A bare name is a run's, unless it is a file or a model's folder."""
    if name.startswith(RUN_PREFIX):
        run_name, _, phase = name.removeprefix(RUN_PREFIX).partition("/")
        return _of_run(name, home.find_run(run_name), phase)
    path, runs = user_path(name), home.run_names()
    is_model = is_download(name) or os.path.lexists(path / MODEL_RECORD)
    if name in runs and (is_model or path.is_file()):
        raise InputError(f"{quoted(name)} is both a run and a path. Write run:{name} or ./{name}.")
    if name in runs:
        return _of_run(name, home.find_run(name), "")
    if is_model or (name and path.is_dir()):
        return System(name, "download" if is_download(name) else "export", find_model(name))
    if name and path.exists():
        return System(name, "predictions", predictions=read_predictions(path, encoding))
    raise InputError(
        f"{quoted(name)} is no run in {home.path}, no folder and no file. Write a hub model as hf:OWNER/NAME."
        + (f" {suggest(name, runs)}" if runs and "/" not in name else "")
    )


def _pairs(split: Split) -> list[tuple[str, str]]:
    return [(question.text, split.contexts[question.context].text) for question in split.questions]


def _of_run(name: str, run: Run, phase: str) -> System:
    from pipeline.store.study import read_phases  # these import Optuna
    from pipeline.store.winner import run_winner

    phases, defined = read_phases(run), run.record.definition.phases
    if phase and phase not in defined:
        raise InputError(f"run '{run.name}' has no phase {quoted(phase)}. {suggest(phase, defined)}")
    best = winner(phases.get(phase, ())) if phase else run_winner(run, phases)
    if best is None:
        raise InputError(f"{name} has no winner yet. Wait for its search, or repeat the command to go on with it.")
    if best.phase.stage not in BUILT_IN:
        raise InputError(f"{name} ends in your own stage, whose model only your code can load. Name its predictions.")
    model = run.existing_model(best.phase.study, best.number)
    check_model(model)
    return System(name, "run", model, run, best)


def _stored_texts(run: Run, trial: TrialRecord | None, model: Path, split: Split) -> list[str]:
    """The trial has saved its answers on dev, and the verdict has often stored those on test."""
    from trainables.inference.answering import dev_predictions  # these import torch
    from trainables.inference.confidence import Confidence
    from trainables.inference.held_out import stored_answers

    cache = run.storage / "cache"
    # A refit holds the dev answers of the trial that it repeats, and not its own.
    is_saved = not is_refit(run, trial) and _is_dev_of(run, split)
    found = dev_predictions(model, run.dataset, cache) if is_saved else stored_answers(model, split, cache).predictions
    confidence = Confidence.of(model)
    is_answered = confidence.decide(confidence.rivals(found, found.contexts(split)))[0]
    return [text if is_given else "" for text, is_given in zip(found.texts(split), is_answered, strict=True)]


def _is_dev_of(run: Run, split: Split) -> bool:
    dev = run.dataset.split("dev") if run.has_questions else None
    return dev is not None and (dev.contexts, dev.questions) == (split.contexts, split.questions)

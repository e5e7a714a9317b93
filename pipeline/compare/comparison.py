"""Scores runs, exports, downloads and files of predictions on the same questions, and each against the first."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from pipeline.formatting import counted
from pipeline.notices import notify
from pipeline.store.overlap import has_learned_dev, questions_learned, questions_trained_on, scored_on
from pipeline.store.runs import Home, Run
from pipeline.store.trials import TrialRecord, best_complete
from trainables.core.errors import InputError, printable, quoted, suggest
from trainables.core.files import user_path
from trainables.core.stage import BUILT_IN, TrialFolder
from trainables.datasets.dataset import ALL_LABELS, dataset_keys
from trainables.datasets.examples import Split
from trainables.datasets.readers.reading import read_predictions
from trainables.datasets.sources import Source
from trainables.datasets.splitting import articles_of, named_by_article
from trainables.inference.answerer import Answerer, answer_with_scores
from trainables.inference.model_folders import Manifest, check_model, find_model, is_download
from trainables.models.config import MODEL_RECORD
from trainables.scoring.confidence import Confidence
from trainables.scoring.intervals import articles_by_question, paired_gain
from trainables.scoring.metrics import Outcome, cross_validated, judge_predictions, summarise
from trainables.scoring.spans import NBestSpans

RUN_PREFIX = "run:"
WHOLE = "all"


@dataclass(frozen=True)
class System:
    """One of the things that are compared: a run's winner, an export, a download, or a file of predictions."""

    name: str
    """The name as the user typed it."""
    kind: Literal["run", "export", "download", "predictions"]
    model: Path | None = None
    run: Run | None = None
    trial: TrialRecord | None = None
    candidates: int = 1
    """How many trials a run's winner was chosen from."""
    predictions: Mapping[str, str] | None = None
    """The answers in a file of predictions, by question id."""

    def held_out_answers(self, split: Split) -> NBestSpans | None:
        """For a cross-validated average on its run's dev split, returns the spans of a model that did not learn it."""
        if not (self.run and self.trial and self.model and scored_on(self.run, self.trial) == ALL_LABELS):
            return None
        from trainables.inference.answering import saved_spans  # This is slow to import.

        spans = saved_spans(TrialFolder(self.model.parent), self.run.dataset.key_of(ALL_LABELS))
        if spans is None or not _is_dev_of(self.run, split):
            return None
        return NBestSpans.joined([spans.select(spans.questions[-len(split.questions) :])])

    def predict(self, split: Split) -> NBestSpans:
        """Returns the model's spans. A run's trial has saved those on dev, and its verdict often those on test."""
        assert self.model is not None
        if (held_out := self.held_out_answers(split)) is not None:
            return held_out
        notify(f"{self.name} is answering.")
        if not (self.run and os.access(self.run.storage, os.W_OK)):
            return answer_with_scores(Answerer(self.model), _pairs(split))[1]
        from trainables.inference.answering import spans_on_dev, spans_on_split  # This is slow to import.

        cache = self.run.storage / "cache"
        # An average or a refit holds the answers of the trials behind it, and not its own.
        if not has_learned_dev(self.run, self.trial) and _is_dev_of(self.run, split):
            return spans_on_dev(self.model, self.run.dataset, cache)
        return spans_on_split(self.model, split, cache)


def find_system(name: str, home: Home, encoding: str | None) -> System:
    """Finds what a name on the command line means. A bare name is a run's, unless it is a file or a model's folder."""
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
    from pipeline.store.study import read_phases  # These import Optuna.
    from pipeline.store.winner import run_winner

    phases, defined = read_phases(run), run.record.definition.phases
    if phase and phase not in defined:
        raise InputError(f"run '{run.name}' has no phase {quoted(phase)}. {suggest(phase, defined)}")
    best = best_complete(phases.get(phase, ())) if phase else run_winner(run, phases)
    if best is None:
        raise InputError(f"{name} has no winner yet. Wait for its search, or repeat the command to go on with it.")
    if best.phase.stage not in BUILT_IN:
        raise InputError(f"{name} ends in your own stage, whose model only your code can load. Name its predictions.")
    model = run.existing_model(best.phase.study, best.number)
    check_model(model)
    return System(name, "run", model, run, best, candidates=sum(map(len, phases.values())))


def _is_dev_of(run: Run, split: Split) -> bool:
    dev = run.dataset.split("dev") if run.has_questions else None
    return dev is not None and (dev.contexts, dev.questions) == (split.contexts, split.questions)


def compare(systems: Sequence[System], source: Source | None, split_name: str | None) -> dict[str, Any]:
    """Scores each system, and holds it to the first. Returns the record that `compare --json` prints."""
    questions = _choose_questions(systems, source, split_name)
    split, place = questions.split, f"{printable(questions.data)} ({questions.split_name})"
    if not any(question.answers for question in split.questions):
        raise InputError(f"{place}: no question has an answer to score by. Choose another --split or --data.")
    for system in systems:
        if system.predictions is not None and not any(each.id in system.predictions for each in split.questions):
            raise InputError(f"{printable(system.name)}: has none of the ids of {place}. Check --data and --split.")
    rows: list[dict[str, Any]] = []
    scores, tries = [], []
    for system in systems:
        outcomes, missing, is_fitted = _judge(system, split)
        scores.append(np.array([100 * outcome.f1 for outcome in outcomes]))
        chosen_from, warnings = _prior_exposure(system, questions, source)
        tries.append(chosen_from)
        if missing:
            warnings.append(f"{system.name} lacks {counted(missing, 'answer')}, and each counts as wrong.")
        rows.append(
            {
                "name": system.name,
                "kind": system.kind,
                "metrics": summarise(outcomes),
                "missing": missing,
                "is_fitted": is_fitted,
                "warnings": warnings,
            }
        )
    rows[0] |= dict.fromkeys(("gain", "low", "high", "over", "candidates", "is_real"))
    for at in range(1, len(rows)):
        # A difference is real whichever way it points, unless the system that leads has learned these questions.
        leaders = tries[at if scores[at].mean() > scores[0].mean() else 0]
        figures = paired_gain(scores[at] - scores[0], split, (len(rows) - 1) * (leaders or 1))
        rows[at] |= figures | {"is_real": leaders is not None and not figures["low"] <= 0 <= figures["high"]}
    return {"data": questions.data, "split": questions.split_name, "questions": len(split.questions), "systems": rows}


def _judge(system: System, split: Split) -> tuple[list[Outcome], int, bool]:
    """Returns how each question went, how many the system has no answer for, and whether it was given a threshold.

    A download's own threshold may not suit these questions, which would flatter every model that was fitted to them. So
    a download also gets one from the other articles, and counts with the better of the two.
    """
    if system.predictions is not None:
        missing = sum(question.id not in system.predictions for question in split.questions)
        return judge_predictions(split, system.predictions), missing, False
    assert system.model is not None
    found, confidence = system.predict(split), Confidence.of(system.model)
    if system.kind == "download":
        choices = found.choices(split)
        own, fitted = choices.at(confidence.threshold), cross_validated([choices], articles_by_question(split))
        is_fitted = summarise(fitted)["f1"] > summarise(own)["f1"]
        return fitted if is_fitted else own, 0, is_fitted
    is_answered, _ = confidence.decide_in(found, found.contexts(split))
    results = zip(split.questions, found.texts(split), is_answered, strict=True)
    answers = {question.id: text if is_given else "" for question, text, is_given in results}
    return judge_predictions(split, answers), 0, False


class Questions(NamedTuple):
    """The questions that a comparison is made on, with the names of their data and their split."""

    data: str
    split_name: str
    split: Split
    data_key: str | None = None
    """The fingerprint of the data, where the questions are a run's own."""


def _choose_questions(systems: Sequence[System], source: Source | None, split_name: str | None) -> Questions:
    """Chooses the questions to compare on: by default, ones that none of the systems has learned from.

    With no source, they come from the data of the first run. Files of predictions draw the choice to a split that they
    cover.
    """
    if source is None:
        run = next((system.run for system in systems if system.run), None)
        if run is None:
            raise InputError("name the questions to compare on, with --data.")
        return _questions_of_run(run, split_name)
    if split_name:
        return _questions_of_source(source, split_name)
    tried, answered = [], [set(system.predictions) for system in systems if system.predictions is not None]
    for questions in _candidates(systems, source):
        tried.append(questions)
        if all(ids >= _ids(questions.split) for ids in answered):
            break
    # By Jaccard's index, so that a file that lacks a few answers is not judged on a small split that it covers.
    return max(tried, key=lambda each: min((_jaccard(ids, _ids(each.split)) for ids in answered), default=1))


def _prior_exposure(system: System, questions: Questions, source: Source | None) -> tuple[int | None, list[str]]:
    """Tells whether a system has met these questions before, which makes its score too high.

    Returns how many models the questions chose the system from, or None if it may have learned their answers, and
    the warnings for the user.
    """
    if system.held_out_answers(questions.split) is not None:
        source_of_answers = "so the held-out answers of its best trial stand in for its own. Those lean high."
        return system.candidates, [f"{system.name} has learned these questions, {source_of_answers}"]
    if system.run and system.trial:
        if seen := questions_learned(system.run, questions.split, system.trial):
            return None, [f"{system.name} trained on {counted(seen, 'question')} here, so it scores too high."]
        if system.run.has_questions and _holds(system.run.dataset.split("dev"), questions.split):
            return system.candidates, [f"{system.name} was chosen on these questions, so its score leans high."]
    elif _was_made_on(system, source) if source else _data_of(system).get("fingerprint") == questions.data_key:
        if questions.split_name != "test":
            return None, [f"{system.name} was trained or chosen on these questions, so its score is too high."]
    elif _data_of(system).get("name") == questions.data.split("/")[-1]:
        return 1, [f"{system.name} was made on data of this name. If it met these questions, its score is too high."]
    if _new_data_of(system) == questions.data.split("/")[-1]:
        return 1, [f"{system.name} was fitted on data of this name. If it met these questions, its score leans high."]
    return 1, []


def _candidates(systems: Sequence[System], source: Source) -> Iterator[Questions]:
    """Yields the splits to compare on, best first. Of a single file that is all, unless a model trained on a part."""
    if WHOLE in source.shards:
        whole = _questions_of_source(source, WHOLE)
        for run in (system.run for system in systems if system.run):
            own = _questions_of_run(run, None) if questions_trained_on(run, whole.split) else None
            if own and _holds(whole.split, own.split):
                yield Questions(source.label, own.split_name, own.split)
                return
        if not any(_was_made_on(system, source) for system in systems):
            yield whole
        if len(whole.split.contexts) < 2:  # It cannot be divided.
            return
    for name in ("test", "dev"):
        split = _read_split(source, name)
        if split and (name == "dev" or any(question.answers for question in split.questions)):
            yield Questions(source.label, name, split)


def _questions_of_source(source: Source, name: str) -> Questions:
    split = _read_split(source, name) if name != WHOLE or WHOLE in source.shards else None
    if split is None:
        raise InputError(f"{printable(source.label)}: has no {name} split. Choose another with --split.")
    return Questions(source.label, name, split)


def _read_split(source: Source, name: str) -> Split | None:
    """Reads a split with the articles that a run would give it, as the interval goes by those."""
    split = source.read_one(name)
    if split is None:
        return None
    named = named_by_article({name: split})[name]
    # Alone, a split of one article looks like data whose titles say nothing. Only the other splits can tell.
    is_in_doubt = name != WHOLE and len(articles_of(split)) == 1
    return source.read().get(name, named) if is_in_doubt else named


def _questions_of_run(run: Run, name: str | None) -> Questions:
    name = name or ("test" if run.record.has_test else "dev")
    if name not in run.record.data_counts:
        raise InputError(f"run '{run.name}' has no {name} split. Choose another with --split.")
    if not run.dataset.folder.exists():
        raise InputError(f"run '{run.name}' has lost its questions. Name them with --data.")
    return Questions(run.record.data_label, name, run.dataset.split(name), run.record.definition.data)


def _ids(split: Split) -> set[str]:
    return {question.id for question in split.questions}


def _jaccard(one: set[str], other: set[str]) -> float:
    return len(one & other) / len(one | other)


def _holds(whole: Split, part: Split) -> bool:
    return set(_pairs(part)) <= set(_pairs(whole))


def _was_made_on(system: System, source: Source) -> bool:
    data = _data_of(system)
    return "fingerprint" in data and data["fingerprint"] in dataset_keys(source, data["max_questions"])


def _data_of(system: System) -> dict[str, Any]:
    """Returns what an export says about the data of its run."""
    manifest = Manifest.read_if_present(system.model) if system.model else None
    return manifest.data if manifest and manifest.data else {}


def _new_data_of(system: System) -> str | None:
    """Returns the name of the data that `export RUN --data` fitted an export on."""
    manifest = Manifest.read_if_present(system.model) if system.model else None
    return manifest.export.get("new_data", {}).get("name") if manifest else None

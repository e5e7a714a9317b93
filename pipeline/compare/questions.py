"""Which questions a comparison is made on: by default, ones that none of its systems has learned from."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pipeline.compare.systems import System
from pipeline.formatting import counted
from pipeline.store.overlap import questions_learned, questions_trained_on
from pipeline.store.runs import Run
from trainables.core.errors import InputError, printable
from trainables.core.formats import EXPORT_FORMAT
from trainables.core.storage import read_record
from trainables.datasets.dataset import dataset_keys
from trainables.datasets.examples import Split
from trainables.datasets.sources import Source
from trainables.datasets.splitting import articles_of, named_by_article
from trainables.inference.manifest import MANIFEST

WHOLE = "all"


class Questions(NamedTuple):
    data: str
    split_name: str
    split: Split
    data_key: str | None = None
    """Set where the questions are a run's own."""


def choose_questions(systems: Sequence[System], source: Source | None, split_name: str | None) -> Questions:
    """With no source, from the data of the first run. Prediction files draw the choice to a split that they cover."""
    if source is None:
        run = next((system.run for system in systems if system.run), None)
        if run is None:
            raise InputError("name the questions to compare on, with --data.")
        return _of_run(run, split_name)
    if split_name:
        return _of_source(source, split_name)
    tried, answered = [], [set(system.predictions) for system in systems if system.predictions is not None]
    for questions in _candidates(systems, source):
        tried.append(questions)
        if all(ids >= _ids(questions.split) for ids in answered):
            break
    # By Jaccard's index, so that a file that lacks a few answers is not judged on a small split that it covers.
    return max(tried, key=lambda each: min((_jaccard(ids, _ids(each.split)) for ids in answered), default=1))


def warnings_on(system: System, questions: Questions, source: Source | None) -> Iterator[str]:
    """Says where a model's score is too high, because it has met these questions."""
    if system.run:
        if system.trial and (seen := questions_learned(system.run, questions.split, system.trial)):
            yield f"{system.name} trained on {counted(seen, 'question')} here, so it scores too high."
        elif _is_part_of(questions.split, system.run, "dev"):
            yield f"{system.name} was chosen on these questions, so its score leans high."
    elif _was_made_on(system, source) if source else _data_of(system).get("fingerprint") == questions.data_key:
        if questions.split_name != "test":
            yield f"{system.name} was trained or chosen on these questions, so its score is too high."
    elif _data_of(system).get("name") == questions.data.split("/")[-1]:
        yield f"{system.name} was made on data of this name. If it met these questions, its score is too high."


def tries_on(system: System, questions: Questions, source: Source | None) -> int | None:
    """How many models these questions chose the system from. None if it may have learned their answers."""
    if system.run is None or system.trial is None:
        is_own = _was_made_on(system, source) if source else _data_of(system).get("fingerprint") == questions.data_key
        return None if is_own and questions.split_name != "test" else 1
    if questions_learned(system.run, questions.split, system.trial):
        return None
    if not _is_part_of(questions.split, system.run, "dev"):
        return 1
    from pipeline.store.study import read_phases  # imports Optuna

    return sum(map(len, read_phases(system.run).values()))


def _candidates(systems: Sequence[System], source: Source) -> Iterator[Questions]:
    """Best first. Of a single file that is all of it, unless a model was trained on a part."""
    if WHOLE in source.shards:
        whole = _of_source(source, WHOLE)
        for run in (system.run for system in systems if system.run):
            if questions_trained_on(run, whole.split) and _holds(whole.split, own := _of_run(run, None).split):
                yield Questions(source.label, "test" if run.record.has_test else "dev", own)
                return
        if not any(_was_made_on(system, source) for system in systems):
            yield whole
        if len(whole.split.contexts) < 2:  # it cannot be divided
            return
    for name in ("test", "dev"):
        split = _read(source, name)
        if split and (name == "dev" or any(question.answers for question in split.questions)):
            yield Questions(source.label, name, split)


def _of_source(source: Source, name: str) -> Questions:
    split = _read(source, name) if name != WHOLE or WHOLE in source.shards else None
    if split is None:
        raise InputError(f"{printable(source.label)}: has no {name} split. Choose another with --split.")
    return Questions(source.label, name, split)


def _read(source: Source, name: str) -> Split | None:
    """The split with the articles that a run would give it, as the interval goes by those."""
    split = source.read_one(name)
    if split is None:
        return None
    named = named_by_article({name: split})[name]
    # Alone, a split of one article looks like data whose titles say nothing. Only the other splits can tell.
    is_in_doubt = name != WHOLE and len(articles_of(split)) == 1
    return source.read().get(name, named) if is_in_doubt else named


def _of_run(run: Run, name: str | None) -> Questions:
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
    def pairs(split: Split) -> set[tuple[str, str]]:
        return {(question.text, split.contexts[question.context].text) for question in split.questions}

    return pairs(part) <= pairs(whole)


def _is_part_of(split: Split, run: Run, name: str) -> bool:
    return run.has_questions and _holds(run.dataset.split(name), split)


def _was_made_on(system: System, source: Source) -> bool:
    data = _data_of(system)
    return "fingerprint" in data and data["fingerprint"] in dataset_keys(source, data["max_questions"])


def _data_of(system: System) -> dict[str, Any]:
    """What an export says of the data of its run."""
    if system.model is None or not (system.model / MANIFEST).exists():
        return {}
    return read_record(system.model / MANIFEST, EXPORT_FORMAT).get("data") or {}

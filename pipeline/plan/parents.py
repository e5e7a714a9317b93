"""Finds and checks the finished models that a search builds on, in its own run or in others.

A phase takes them as `inputs`, or as starting weights with `model: run:NAME`. The readers of studies are imported
inside functions, so that a search which names no other run does not wait for Optuna.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from pipeline.formatting import counted
from pipeline.notices import notify
from pipeline.store.overlap import has_learned_dev, questions_learned
from pipeline.store.runs import Home, Run
from pipeline.store.trials import TrialRecord, Trials, best_complete, ranked
from search_spaces.schema import Origin, Phase, Search, check_kind, extremes, origins, origins_of
from trainables.core.errors import InputError, quoted, suggest
from trainables.core.files import user_path
from trainables.core.reports import Throughput
from trainables.core.stage import BUILT_IN, find_stage
from trainables.core.upgrades import throughput_beside
from trainables.datasets.dataset import Dataset
from trainables.models.config import ENSEMBLE, ModelRecord
from trainables.models.pretrained import family_of
from trainables.stages.base import FAMILIES, SOLVER, SpanStage

Value = TypeVar("Value")

RUN_PREFIX = "run:"
HARMLESS_SHARE = 0.01
"""The share of dev or test that a model may have trained on. Two large data sets may share a few questions."""


@dataclass(frozen=True)
class Parent:
    """A finished trial's model that a phase takes as an input."""

    name: str
    model: Path
    throughput: Throughput | None = None
    own_input: "Parent | None" = None
    """For another run's model, the best model that it was built on, such as a classifier's solver."""


def best_of(run: Run, trials: Sequence[TrialRecord], count: int, prefix: str = "") -> list[Parent]:
    """Returns the models of the best `count` complete trials, or of fewer if fewer completed."""
    best = [trial for trial in ranked(trials) if trial.state == "complete"][:count]
    kept = list(
        itertools.takewhile(lambda trial: run.trial_folder(trial.phase.study, trial.number).model.is_dir(), best)
    )
    if 0 < len(kept) < len(best):
        raise InputError(
            f"{prefix}{best[0].phase.name} kept only its best {counted(len(kept), 'model')}, and {count} are asked "
            "for. Ask for fewer, or run that search anew with a higher keep_models."
        )
    if len(best) < count:
        notify(
            f"Only {len(best)} of the trials of {prefix}{best[0].phase.name} completed, so there are no best {count}."
        )
    parents = []
    for trial in best:
        model = run.existing_model(trial.phase.study, trial.number)
        throughput = trial.entries[-1].report.throughput or throughput_beside(model)
        parents.append(Parent(prefix + trial.name, model, throughput))
    return parents


def find_in_other_runs(search: Search, home: Home, own_name: str, data_key: str) -> dict[Origin, list[Parent]]:
    """Finds the models behind each input that names another run, and checks that they suit their phase."""
    found = {}
    for phase, role, origin in _inputs_from_other_runs(search):
        if origin.run == own_name:
            raise InputError(f"run '{own_name}' cannot be its own input. Pass another --name.")
        other = home.find_run(origin.run)
        trials = _finished_phase(other, origin.phase)
        _check_can_follow(phase, role, other, trials[0].phase.name)
        if not origin.phase and origin.best == 1 and find_stage(phase.stage).inputs[role].kind == "answers":
            trials = _start_that_won(other) or trials
        parents = best_of(other, trials, origin.best, f"{other.name}/")
        found[origin] = [replace(each, own_input=_best_input_of(other, trials[0])) for each in parents]
        if other.record.definition.data != data_key:
            notify(_on_other_data(other, search))
    return found


def parents_of(
    phase: Phase,
    run: Run,
    earlier: Trials,
    in_other_runs: Mapping[Origin, list[Parent]],
    in_place_of_winners: Trials | None = None,
) -> dict[str, Parent]:
    """Returns the model behind each of a phase's inputs, given the trials of the `earlier` phases.

    A rerun gives `in_place_of_winners`, whose trials stand in where an input takes a phase's single best model.
    """
    found: list[tuple[str, Parent]] = []
    for role, origin in origins(phase):
        trials = {**earlier, **(in_place_of_winners or {})} if origin.best == 1 else earlier
        parents = in_other_runs[origin] if origin.run else best_of(run, trials[str(origin.phase)], origin.best)
        found += [(role, parent) for parent in parents]
    return by_role(phase, found)


def by_role(phase: Phase, found: Sequence[tuple[str, Value]]) -> dict[str, Value]:
    """Keys values by the input that they are for. An input of many becomes ROLE_1, ROLE_2 and so on."""
    inputs, counts = find_stage(phase.stage).inputs, {role: itertools.count(1) for role in phase.inputs}
    return {f"{role}_{next(counts[role])}" if inputs[role].many else role: value for role, value in found}


def models_needed(search: Search, name: str) -> int:
    """Counts how many of a phase's best models must stay on disk, for the user and for later phases."""
    taken = (o.best for phase in search.phases.values() for _, o in origins(phase) if not o.run and o.phase == name)
    return max([search.phases[name].keep_models, *taken])


def phases_to_rerun(search: Search) -> list[str]:
    """Names the phases that `--confirm` reruns: the last, and those whose winner leads to it.

    A phase that hands on its best few models is not rerun.
    """
    names = list(search.phases)[-1:]
    for name, phase in reversed(search.phases.items()):
        if name in names:
            names += [str(origin.phase) for _, origin in origins(phase) if not origin.run and origin.best == 1]
    return [name for name in search.phases if name in names]


def _inputs_from_other_runs(search: Search) -> list[tuple[Phase, str, Origin]]:
    """Returns each origin that names another run, after the phase and the name of the input that it is for."""
    return [(phase, role, origin) for phase in search.phases.values() for role, origin in origins(phase) if origin.run]


def _start_that_won(other: Run) -> list[TrialRecord]:
    """Returns the other run's winner if that is the model which the run began with, or else nothing.

    A classifier's run always stands for its classifier, which may help an ensemble although it lost to its solver.
    """
    from pipeline.store.winner import run_winner

    best, last = run_winner(other), list(other.record.definition.phases.values())[-1]
    is_classifier = last.stage in BUILT_IN and SOLVER in find_stage(last.stage).inputs
    return [best] if best and best.is_start and not is_classifier else []


def _best_input_of(other: Run, trial: TrialRecord) -> Parent | None:
    """Returns the best model that the other run's last phase built on, if this trial is of that phase."""
    from pipeline.store.study import read_phases
    from pipeline.store.winner import best_input

    is_last = trial.phase.name == list(other.record.definition.phases)[-1]
    best = best_input(other, read_phases(other)) if is_last else None
    return best_of(other, [best], 1, f"{other.name}/")[0] if best else None


def _on_other_data(other: Run, search: Search) -> str:
    limit = other.record.definition.max_questions
    remedy = f" To use its saved scores, add --set max_questions={limit or 'null'}."
    cut_alike = "" if limit == search.max_questions else remedy
    return (
        f"Run '{other.name}' was made on other data ({other.data_description}), so its model reads this dev split "
        f"first, which can take long.{cut_alike}"
    )


def check_models(search: Search, in_other_runs: Mapping[Origin, list[Parent]]) -> None:
    """Raises if a phase cannot follow the saved models that it takes from other runs."""
    for phase, role, origin in _inputs_from_other_runs(search):
        stage = find_stage(phase.stage)
        try:
            for config, parent in itertools.product(phase.outermost_configs(), in_other_runs[origin]):
                stage.check_models(stage.config_type(**config), {role: parent.model})
        except ValueError as error:
            raise InputError(f"run '{origin.run}' as an input: {error}.") from error


def _finished_phase(other: Run, phase: str | None) -> list[TrialRecord]:
    """Returns the trials of another run's phase, by default its last. Raises unless that phase has finished."""
    from pipeline.store.study import read_phases

    defined = other.record.definition.phases
    name = phase or list(defined)[-1]
    if name not in defined:
        raise InputError(f"run '{other.name}' has no phase '{name}'. {suggest(name, defined)}")
    trials = read_phases(other).get(name, [])
    if not best_complete(trials) or any(trial.state == "running" for trial in trials):
        raise InputError(f"run '{other.name}' has not finished its phase '{name}'. Finish it first, or name another.")
    return trials


def _check_can_follow(phase: Phase, role: str, other: Run, other_phase: str) -> None:
    """Raises unless the phase can take that phase of another run as this input."""
    stage, defined = find_stage(phase.stage), other.record.definition.phases[other_phase]
    parent = find_stage(defined.stage).config_type.from_stored(defined.config)
    try:
        check_kind(phase, role, defined.stage)
        for config in phase.outermost_configs():
            stage.check_inputs(stage.config_type(**config), {role: parent})
    except ValueError as error:
        raise InputError(f"run '{other.name}' as an input: {error}.") from error


def resolve_start(home: Home, own_name: str, value: str, may_be_ensemble: bool = False) -> str:
    """Turns `run:NAME` or `run:NAME/PHASE` into that model's folder, and leaves any other value as it is."""
    if not value.startswith(RUN_PREFIX):
        return value
    origin = _parse_start(value)
    other = home.find_run(origin.run)
    if other.name == own_name:
        raise InputError(f"run '{own_name}' cannot start from its own model. Pass another --name.")
    trial = _starting_trial(other, origin.phase, may_be_ensemble)
    if trial.phase.stage not in BUILT_IN:
        raise InputError(f"{value}: its model is of your own stage '{trial.phase.stage}', which only your code loads.")
    model = other.existing_model(trial.phase.study, trial.number)
    if ModelRecord.read(model).kind == ENSEMBLE and not may_be_ensemble:
        raise InputError(f"{value}: an ensemble has no weights of its own. Name a member's run, or run:NAME/PHASE.")
    return str(model)


def with_classifier_starts(search: Search, in_other_runs: Mapping[Origin, list[Parent]]) -> Search:
    """Returns the search with another start for each classifier whose solver is of another model family.

    Such a classifier cannot take its solver's encoder, so it starts as a solver of its own family would.
    """
    phases = dict(search.phases)
    for name, phase in search.phases.items():
        stage = find_stage(phase.stage)
        if isinstance(stage, SpanStage) and phase.config["model"] == SOLVER and SOLVER in phase.inputs:
            (origin,) = origins_of(phase, SOLVER)
            if origin.run:
                family = family_of(in_other_runs[origin][0].model)
            else:
                family = getattr(find_stage(phases[str(origin.phase)].stage), "family", "")
            if family != stage.family:
                start = stage.config_type.former_values()["model"]
                notify(f"The solver is not {FAMILIES[stage.family][0]}, so '{name}' starts from {start or 'scratch'}.")
                phases[name] = phase.model_copy(update={"config": phase.config | {"model": start}})
    return search.model_copy(update={"phases": phases})


def with_teacher_that_held_dev_out(search: Search, home: Home, existing: Run | None) -> Search:
    """Returns the search with a run's best trial as its teacher, in place of a winner that has learned dev.

    Dev chooses between the teacher and its students, and could not if the teacher knew its answers by heart.
    """
    phases = dict(search.phases)
    for name, phase in search.phases.items():
        teacher = phase.config["teacher"] if phase.stage == "teacher" else ""
        if not teacher.startswith(RUN_PREFIX) or (origin := _parse_start(teacher)).phase:
            continue
        if existing and (stored := existing.record.definition.phases.get(name)):  # That run may be gone by now.
            teacher = before if (before := stored.config.get("teacher", "")).startswith(f"{teacher}/") else teacher
        elif has_learned_dev(other := home.find_run(origin.run), _starting_trial(other, None)):
            teacher += f"/{list(other.record.definition.phases)[-1]}"
            notify(f"The winner of run '{other.name}' has learned dev, so its best trial, {teacher}, is the teacher.")
        phases[name] = phase.model_copy(update={"config": phase.config | {"teacher": teacher}})
    return search.model_copy(update={"phases": phases})


def starts_named(search: Search) -> Iterator[Origin]:
    """Yields the models of other runs that any trial of the search may start from."""
    return (_parse_start(value) for value in _resources_named(search) if value.startswith(RUN_PREFIX))


def _resources_named(search: Search) -> Iterator[str]:
    for phase in search.phases.values():
        for key in find_stage(phase.stage).resources:
            values = (phase.config[key], *extremes(phase.space.get(key, [])))
            yield from (value for value in values if isinstance(value, str))


def _exports_made_on(search: Search, dataset: Dataset) -> dict[str, str]:
    """Returns the trial behind each export that the search starts from and that was made on this very data."""
    from trainables.inference.model_folders import Manifest

    manifests = {value: Manifest.read_if_present(user_path(value)) for value in _resources_named(search)}
    return {
        value: each.trial
        for value, each in manifests.items()
        if each and each.trial and (each.data or {}).get("fingerprint") == dataset.key
    }


def _parse_start(value: str) -> Origin:
    with suppress(ValueError):
        origin = Origin.parse(value)
        if origin.best == 1:
            return origin
    raise InputError(f"{quoted(value)} does not name one model. Write run:NAME or run:NAME/PHASE.")


def _starting_trial(other: Run, phase: str | None, may_be_ensemble: bool = False) -> TrialRecord:
    """Returns the named phase's best trial, or else the run's winner.

    An ensemble of a phase's trials has no weights of its own, so the best of those trials takes its place
    unless it `may_be_ensemble`.
    """
    from pipeline.store.winner import run_winner

    trials = _finished_phase(other, phase)
    best = None if phase else run_winner(other)
    return best if best and (may_be_ensemble or best.phase.stage != "ensemble" or best.is_start) else ranked(trials)[0]


def check_for_leaks(search: Search, home: Home, dataset: Dataset) -> None:
    """Refuses to build on another run's model that has learned this run's dev or test questions."""
    for name, exported in _exports_made_on(search, dataset).items():
        if exported.startswith(("average-", "refit-")):
            raise InputError(
                f"model {quoted(name)} has learned this data's dev questions, so its scores here would be of memorised "
                "answers. Hold out other questions, or train without it."
            )
    for other, trial in _taken_from_other_runs(search, home):
        for name in sorted(dataset.counts().keys() - {"train"}):
            split = dataset.split(name)
            if (learned := questions_learned(other, split, trial)) > HARMLESS_SHARE * len(split.questions):
                phase = list(other.record.definition.phases)[-1]
                before = f" run:{other.name}/{phase} did not learn its own dev." * has_learned_dev(other, trial)
                raise InputError(
                    f"run '{other.name}' trained {trial.name} on {counted(learned, f'{name} question')} of this data, "
                    "so its scores here would be of memorised answers. Hold out other questions, or train without it."
                    + before
                )


def start_has_learned_train(search: Search, home: Home, dataset: Dataset) -> bool:
    """Says whether the search builds on an export or another run's model that may have learned its train split."""
    for other, trial in _taken_from_other_runs(search, home):
        train = dataset.split("train")
        # A run on the same data may have handed on a start of its own that had learned it.
        is_same_data = other.record.definition.data == dataset.key
        if is_same_data or questions_learned(other, train, trial) > HARMLESS_SHARE * len(train.questions):
            return True
    return bool(_exports_made_on(search, dataset))


def _taken_from_other_runs(search: Search, home: Home) -> Iterator[tuple[Run, TrialRecord]]:
    for origin in starts_named(search):
        other = home.find_run(origin.run)
        yield other, _starting_trial(other, origin.phase)
    for origin in {origin for _, _, origin in _inputs_from_other_runs(search)}:
        other = home.find_run(origin.run)
        yield other, _starting_trial(other, origin.phase or list(other.record.definition.phases)[-1])

"""The finished trials behind a phase's inputs, in this run or in others."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from pipeline.notices import notify
from pipeline.store.runs import Home, Run
from pipeline.store.trials import TrialRecord, ranked
from search_spaces.inputs import Origin, check_kind, origins
from search_spaces.schema import Phase, Search
from trainables.core.errors import InputError, suggest
from trainables.core.registry import find_stage

Value = TypeVar("Value")


@dataclass(frozen=True)
class Parent:
    name: str
    model: Path
    own_input: "Parent | None" = None
    """For another run's model, the best one that it was built on, such as a classifier's solver."""


def best_of(run: Run, trials: Sequence[TrialRecord], count: int, prefix: str = "") -> list[Parent]:
    best = [trial for trial in ranked(trials) if trial.state == "complete"][:count]
    kept = list(
        itertools.takewhile(lambda trial: run.trial_folder(trial.phase.study, trial.number).model.is_dir(), best)
    )
    if 0 < len(kept) < len(best):
        raise InputError(
            f"only the best {len(kept)} models of {prefix}{best[0].phase.name} were kept, and {count} are asked for. "
            "Ask for fewer, or run that search anew with a higher keep_models."
        )
    if len(best) < count:
        notify(
            f"Only {len(best)} of the trials of {prefix}{best[0].phase.name} completed, so there are no best {count}."
        )
    return [Parent(prefix + trial.name, run.existing_model(trial.phase.study, trial.number)) for trial in best]


def find_in_other_runs(search: Search, home: Home, own_name: str, data_key: str) -> dict[Origin, list[Parent]]:
    found = {}
    for phase in search.phases.values():
        for role, origin in origins(phase):
            if origin.run == own_name:
                raise InputError(f"run '{own_name}' cannot be its own input. Pass another --name.")
            if origin.run:
                other = home.find_run(origin.run)
                trials = _finished_trials(other, origin, phase, role)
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
    earlier: Mapping[str, Sequence[TrialRecord]],
    in_other_runs: Mapping[Origin, list[Parent]],
    in_place_of_winners: Mapping[str, Sequence[TrialRecord]] | None = None,
) -> dict[str, Parent]:
    found: list[tuple[str, Parent]] = []
    for role, origin in origins(phase):
        trials = {**earlier, **(in_place_of_winners or {})} if origin.best == 1 else earlier
        parents = in_other_runs[origin] if origin.run else best_of(run, trials[str(origin.phase)], origin.best)
        found += [(role, parent) for parent in parents]
    return by_role(phase, found)


def by_role(phase: Phase, found: Sequence[tuple[str, Value]]) -> dict[str, Value]:
    """An input of many becomes ROLE_1, ROLE_2 and so on."""
    inputs, counts = find_stage(phase.stage).inputs, {role: itertools.count(1) for role in phase.inputs}
    return {f"{role}_{next(counts[role])}" if inputs[role].many else role: value for role, value in found}


def models_needed(search: Search, name: str) -> int:
    """How many of a phase's best models stay on disk."""
    taken = (o.best for phase in search.phases.values() for _, o in origins(phase) if not o.run and o.phase == name)
    return max([search.phases[name].keep_models, *taken])


def phases_to_rerun(search: Search) -> list[str]:
    """Those that hand their winner on toward the last. One that gives its best few stays as it is."""
    names = list(search.phases)[-1:]
    for name, phase in reversed(search.phases.items()):
        if name in names:
            names += [str(origin.phase) for _, origin in origins(phase) if not origin.run and origin.best == 1]
    return [name for name in search.phases if name in names]


def _start_that_won(other: Run) -> list[TrialRecord]:
    """A classifier's run is named for its classifier, which may help an ensemble although it lost to its solver."""
    from pipeline.store.winner import is_start, run_winner  # imports Optuna

    best, last = run_winner(other), list(other.record.definition.phases.values())[-1]
    return [best] if best and is_start(other, best) and not last.stage.endswith("_classifier") else []


def _best_input_of(other: Run, trial: TrialRecord) -> Parent | None:
    from pipeline.store.study import read_phases  # these import Optuna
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
    for phase in search.phases.values():
        stage = find_stage(phase.stage)
        for role, origin in origins(phase):
            try:
                for config, parent in itertools.product(phase.outermost_configs(), in_other_runs.get(origin, ())):
                    stage.check_models(stage.config_type(**config), {role: parent.model})
            except ValueError as error:
                raise InputError(f"run '{origin.run}' as an input: {error}.") from error


def _finished_trials(other: Run, origin: Origin, phase: Phase, role: str) -> list[TrialRecord]:
    from pipeline.store.study import read_phases  # imports Optuna, which a search with no such input is spared

    defined = other.record.definition.phases
    name = origin.phase or list(defined)[-1]
    if name not in defined:
        raise InputError(f"run '{other.name}' has no phase '{name}'. {suggest(name, defined)}")
    trials = read_phases(other).get(name, [])
    if {trial.state for trial in trials} & {"complete", "running"} != {"complete"}:
        raise InputError(f"run '{other.name}' has not finished its phase '{name}'. Finish it first, or name another.")
    stage, parent = (
        find_stage(phase.stage),
        find_stage(defined[name].stage).config_type.from_stored(defined[name].config),
    )
    try:
        check_kind(phase, role, defined[name].stage)
        for config in phase.outermost_configs():
            stage.check_inputs(stage.config_type(**config), {role: parent})
    except ValueError as error:
        raise InputError(f"run '{other.name}' as an input: {error}.") from error
    return trials

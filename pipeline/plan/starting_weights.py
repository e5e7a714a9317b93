"""The values of `model` that name another model of ours: `run:NAME`, and a classifier's `solver`."""

from collections.abc import Iterator, Mapping

from pipeline.notices import notify
from pipeline.plan.parents import Parent
from pipeline.store.runs import Home, Run
from pipeline.store.trials import TrialRecord, ranked, winner
from search_spaces.inputs import Origin, origins_of
from search_spaces.schema import Search, extremes
from trainables.core.errors import InputError, quoted, suggest
from trainables.core.registry import BUILT_IN, find_stage
from trainables.models.kinds import ENSEMBLE, ModelRecord
from trainables.models.pretrained import family_of
from trainables.stages.base import FAMILIES, SOLVER, SpanStage

PREFIX = "run:"


def resolve(home: Home, own_name: str, value: str) -> str:
    """The model's folder for `run:NAME` or `run:NAME/PHASE`, and any other value as it is."""
    if not value.startswith(PREFIX):
        return value
    origin = _parse(value)
    other = home.find_run(origin.run)
    if other.name == own_name:
        raise InputError(f"run '{own_name}' cannot start from its own model. Pass another --name.")
    trial = starting_trial(other, origin.phase)
    if trial.phase.stage not in BUILT_IN:
        raise InputError(f"{value}: its model is of your own stage '{trial.phase.stage}', which only your code loads.")
    model = other.existing_model(trial.phase.study, trial.number)
    if ModelRecord.read(model).kind == ENSEMBLE:
        raise InputError(f"{value}: an ensemble has no weights of its own. Name a member's run, or run:NAME/PHASE.")
    return str(model)


def with_classifier_starts(search: Search, in_other_runs: Mapping[Origin, list[Parent]]) -> Search:
    """The search, where a classifier that cannot take its solver's encoder starts as a solver of its family would."""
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


def starts_named(search: Search) -> Iterator[Origin]:
    """The models of other runs that any trial of the search may start from."""
    for phase in search.phases.values():
        for key in find_stage(phase.stage).resources:
            for value in (phase.config[key], *extremes(phase.space.get(key, []))):
                if isinstance(value, str) and value.startswith(PREFIX):
                    yield _parse(value)


def _parse(value: str) -> Origin:
    try:
        origin = Origin.parse(value)
    except ValueError:
        origin = None
    if origin is None or origin.best > 1:
        raise InputError(f"{quoted(value)} does not name one model. Write run:NAME or run:NAME/PHASE.")
    return origin


def starting_trial(other: Run, phase: str | None) -> TrialRecord:
    """The phase's best trial, or else the run's winner. An ensemble of a phase's trials gives way to their best."""
    from pipeline.store.study import read_phases  # these import Optuna, which a search with no such value is spared
    from pipeline.store.winner import is_start, run_winner

    defined, phases = other.record.definition.phases, read_phases(other)
    name = phase or list(defined)[-1]
    if name not in defined:
        raise InputError(f"run '{other.name}' has no phase '{name}'. {suggest(name, defined)}")
    trials = phases.get(name, [])
    if not winner(trials) or any(trial.state == "running" for trial in trials):
        raise InputError(f"run '{other.name}' has not finished its phase '{name}'. Finish it first, or name another.")
    best = None if phase else run_winner(other, phases)
    return best if best and (best.phase.stage != "ensemble" or is_start(other, best)) else ranked(trials)[0]

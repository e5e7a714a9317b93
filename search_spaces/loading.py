"""Loads a built-in search or a user's file, and checks all of it before anything runs."""

import math
import random
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from search_spaces.document import Document, Keys, explain
from search_spaces.overrides import (
    Hours,
    StoredPhases,
    apply_hours,
    apply_scale,
    apply_settings,
    free_rungs,
    keep_switches,
    stage_of,
)
from search_spaces.schema import (
    Dimension,
    Phase,
    Range,
    Search,
    check_kind,
    conditions_of,
    count_values,
    extremes,
    is_used,
    needed,
    origins,
    origins_of,
)
from trainables.core.errors import InputError, printable_errors, suggest
from trainables.core.files import user_path
from trainables.core.reports import BUILT_IN_METRICS, METRIC_NAME
from trainables.core.settings import StageConfig
from trainables.core.stage import BUILT_IN, Stage, find_stage, look_for_stages_in
from trainables.core.wording import counted
from trainables.stages.base import SOLVER
from trainables.training.config import TrainingConfig

TRIAL_DRAWS = 200
PRETRAINING_METRICS, COST_METRICS = {"dev_loss", "dev_mlm_loss", "probe_loss"}, {"megabytes", "latency_ms"}


def built_in_searches() -> dict[str, Path]:
    """Returns the file of each built-in search, by name."""
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}


def format_1_text(name: str) -> str | None:
    """Returns the text that a built-in search had for runs of format 1, which did not store it."""
    path = Path(__file__).with_name("format_1") / f"{name}.yaml"
    return path.read_text(encoding="utf-8") if path.exists() else None


@printable_errors()
def find_search(name: str) -> Path:
    """Returns the file of a built-in search or of a path, or raises InputError."""
    built_in, path = built_in_searches(), user_path(name)
    if name in built_in:
        return built_in[name]
    if path.is_file():
        return path
    if path.suffix or "/" in name:
        raise InputError(f"{name}: no such search file. Check the path, or see `spantune list`.")
    raise InputError(f"unknown search '{name}'. {suggest(name, built_in)}")


def stage_folder(name: str) -> Path | None:
    """Returns the folder of a user's search file, where their own stages may lie, or None for a built-in search."""
    return None if name in built_in_searches() else find_search(name).parent


@printable_errors()
def load_search(
    name: str,
    scale: str,
    settings: Sequence[str] = (),
    text: str | None = None,
    begun_with: StoredPhases | None = None,
    hours: Hours = None,
) -> Search:
    """Returns the checked search at this scale, sized for `hours`, with the `--set` values in `settings` applied.

    `text` stands in for the file. `begun_with` holds the stored phases of a run that is to go on.
    """
    if text is None:
        document = Document.read(find_search(name), name)
        look_for_stages_in(stage_folder(name))
    else:
        document = Document.parse(text, name)
    apply_scale(document, scale)
    apply_hours(document, hours)
    reached = apply_settings(document, settings, begun_with or {})
    phases: dict[str, Phase] = {}
    for phase in document.mapping(("phases",)):
        free_rungs(document, phase, (begun_with or {}).get(phase))
        if begun_with and phase in begun_with:
            keep_switches(document, phase, begun_with[phase])
        phases[phase] = _load_phase(document, phase, phases)
    search = document.validate(Search, {**document.values, "phases": needed(phases) if phases else {}}, ())
    for setting, names in reached.items():
        if not search.phases.keys() & names:
            raise InputError(
                f"--set {setting}: only phases that this search skips have it ({', '.join(names)}). Drop it."
            )
    return search


def _load_phase(document: Document, name: str, earlier: dict[str, Phase]) -> Phase:
    """Checks one phase, and returns it with its whole config and its parsed space."""
    keys = ("phases", name)
    if not re.fullmatch(r"[\w-]{1,40}", name, re.ASCII):
        raise document.error(keys, "a phase's name is at most 40 letters, digits, - and _. Rename it.")
    stage = stage_of(document, name)
    phase = document.validate(Phase, document.mapping(keys), keys)
    config = document.validate(stage.config_type, phase.config, (*keys, "config"))
    space = {
        key: _load_dimension(document, (*keys, "space", key), written, config)
        for key, written in phase.space.items()
        if written is not None
    }

    # A phase that names its starting weights needs nothing pretrained.
    has_own_start = bool(phase.config.get(stage.replaces_inputs or "")) and stage.replaces_inputs not in space
    parents = {} if has_own_start and not phase.inputs else _check_inputs(document, (*keys, "inputs"), phase, earlier)
    try:
        stage.check_inputs(config, parents)
    except ValueError as error:
        raise document.error((*keys, "config"), f"{error}.") from error

    trials = phase.trials if space else 1  # With nothing to vary, more trials would be copies.
    conditions = _load_conditions(document, (*keys, "conditions"), phase, config)
    phase = phase.model_copy(
        update={"config": config.model_dump(mode="json"), "space": space, "trials": trials, "conditions": conditions}
    )
    _check_draws(document, (*keys, "space"), phase, config, lambda drawn: stage.check_inputs(drawn, parents))
    _check_sampler_and_metric(document, keys, phase)
    if isinstance(phase.first_rung, float) and phase.first_rung <= (warmup := phase.longest_warmup):
        raise document.error(
            (*keys, "first_rung"),
            f"first_rung {phase.first_rung} would judge trials during their warmup ({warmup}). Raise it above that.",
        )
    for key, role in stage.per_input.items():
        values, named = getattr(config, key), [origin.best for origin in origins_of(phase, role)]
        if isinstance(values, tuple) and len(values) != sum(named):
            listed = f"{counted(len(values), 'value')} for {counted(sum(named), role.removesuffix('s'))}"
            raise document.error((*keys, "config", key), f"{key} lists {listed}.")
    return phase.model_copy(update={"inputs": {}}) if has_own_start else phase


def _load_conditions(document: Document, keys: Keys, phase: Phase, config: StageConfig) -> dict[str, Any]:
    """Checks a phase's conditions. Each value is read as its setting is, so that a misspelt one is refused."""
    fields = type(config).model_fields
    for key, needs in phase.conditions.items():
        for name in (key, *needs):
            if name not in fields:
                raise document.error((*keys, key), f"unknown key '{name}'. {suggest(name, fields)}")
    return {
        key: {other: [_checked(document, (*keys, key, other), x, config) for x in needs[other]] for other in needs}
        for key, needs in phase.conditions.items()
    }


def _check_sampler_and_metric(document: Document, keys: Keys, phase: Phase) -> None:
    for key, dimension in phase.space.items():
        if phase.sampler == "grid" and math.isinf(count_values(dimension)):
            raise document.error(
                (*keys, "space", key), f"a grid needs a finite set of values for {key}. List them, or add a step."
            )
    metric, _ = phase.ranking("f1")
    if not METRIC_NAME.fullmatch(metric):
        raise document.error((*keys, "metric"), f"'{phase.metric}' names no metric. Write NAME, NAME:max or NAME:min.")
    if phase.metric and phase.stage in BUILT_IN and find_stage(phase.stage).trades_for_speed:
        raise document.error((*keys, "metric"), f"stage '{phase.stage}' goes by F1 and latency alone. Drop the metric.")
    if phase.stage in BUILT_IN and metric not in (reported := _metrics_of(find_stage(phase.stage))):
        if metric in BUILT_IN_METRICS:
            remedy = "Name another, or rank a phase that has it with --set PHASE.metric=NAME."
            raise document.error((*keys, "metric"), f"stage '{phase.stage}' reports no {metric}. {remedy}")
        raise document.error((*keys, "metric"), f"unknown metric '{metric}'. {suggest(metric, reported)}")


def _metrics_of(stage: Stage[Any]) -> frozenset[str]:
    """Returns the metrics that can rank a built-in stage's trials. By any other, each would fail after training."""
    if "answers" not in stage.makes:
        return BUILT_IN_METRICS - COST_METRICS
    untrained = set() if issubclass(stage.config_type, TrainingConfig) else {"train_loss"}
    own = {"accuracy"} if SOLVER in stage.inputs else set()
    return (BUILT_IN_METRICS - PRETRAINING_METRICS - untrained) | own


def _checked(document: Document, keys: Keys, value: Any, config: StageConfig) -> Any:
    """Checks a value for the setting that the last key names, and returns it as the config would hold it."""
    key, kind = keys[-1], type(config)
    try:
        return kind(**{**config.model_dump(), key: value}).model_dump(mode="json")[key]
    except ValidationError as error:
        raise document.error(keys, explain(error, kind)[1]) from error


def _check_inputs(document: Document, keys: Keys, phase: Phase, earlier: dict[str, Phase]) -> dict[str, StageConfig]:
    """Checks a phase's inputs, and returns the default config of each that is an earlier phase.

    Inputs from other runs are looked up later, by the plan.
    """
    inputs, parents = find_stage(phase.stage).inputs, {}
    for role in phase.inputs:
        if inputs and role not in inputs:
            raise document.error((*keys, role), f"unknown input '{role}'. {suggest(role, inputs)}")
    if {role for role, written in phase.inputs.items() if written} != inputs.keys():
        wanted = ", ".join(f"{role}: {'[PHASE, ...]' if each.many else 'PHASE'}" for role, each in inputs.items())
        raise document.error(keys, f"stage '{phase.stage}' takes `inputs: {{{wanted}}}`.")
    for role in phase.inputs:
        try:
            named = origins_of(phase, role)
            if sum(origin.best for origin in named) > 1 and not inputs[role].many:
                raise ValueError(f"'{role}' takes one model. Name one phase or run")
            for source in (str(origin.phase) for origin in named if not origin.run):
                if source not in earlier:
                    hint = suggest(source, earlier) if earlier else "Add it above this one."
                    raise ValueError(f"no earlier phase is named '{source}'. {hint} For a run, write run:{source}")
                check_kind(phase, role, earlier[source].stage)
                parents[role] = _handed_on(source, earlier)
        except ValueError as error:
            raise document.error((*keys, role), f"{error}.") from error
    return parents


def _handed_on(name: str, earlier: dict[str, Phase]) -> Any:
    """Returns the config that a phase's model passes on to the next, which may come from the phases before it."""
    phase, stage = earlier[name], find_stage(earlier[name].stage)
    inputs = {role: _handed_on(str(origin.phase), earlier) for role, origin in origins(phase) if not origin.run}
    return stage.handed_on(stage.config_type(**phase.config), inputs)


def _load_dimension(document: Document, keys: Keys, written: Any, config: StageConfig) -> Dimension:
    """Checks one entry of a phase's `space`, and returns its choices or its range."""
    key, kind = keys[-1], type(config)
    if key not in kind.model_fields:
        raise document.error(keys, f"unknown key '{key}'. {suggest(key, kind.model_fields)}")
    if key in kind.unsearchable:
        raise document.error(keys, f"{key} must be the same for every trial. Give it one value, under `config`.")

    def checked(value: Any) -> Any:
        return _checked(document, keys, value, config)

    if isinstance(written, list) and any(isinstance(choice, list | dict) for choice in written):
        raise document.error(keys, "each choice is one plain value. Write a flat list.")
    if isinstance(written, list) and written:
        return list(dict.fromkeys(map(checked, written)))
    if not isinstance(written, dict):
        raise document.error(keys, "write a list of choices or a range {low: 1, high: 2}. One value goes in `config`.")
    bounds = document.validate(Range, written, keys)
    low, high = checked(bounds.low), checked(bounds.high)
    if type(low) not in (int, float):
        raise document.error(keys, f"{key} is not a number, so it takes a list of choices.")
    if isinstance(low, int) and bounds.step and bounds.step % 1:
        raise document.error(keys, f"{key} is a whole number, and step {bounds.step} is not. Change the step.")
    return Range(low=low, high=high, log=bounds.log, step=bounds.step)


def _check_draws(
    document: Document,
    keys: Keys,
    phase: Phase,
    config: StageConfig,
    check: Callable[[StageConfig], None],
) -> None:
    """Raises if any of some random draws from the space is invalid.

    Valid ends do not make a valid range, nor valid values a valid combination.
    """
    chance, defaults = random.Random(0), config.model_dump()
    conditions = conditions_of(type(config), phase.conditions)

    def draw(dimension: Dimension) -> Any:
        if isinstance(dimension, Range) and isinstance(dimension.low, int):
            return dimension.clamp(chance.randint(dimension.low, int(dimension.high)))
        return chance.choice(extremes(dimension))

    for _ in range(TRIAL_DRAWS):
        drawn = {key: draw(dimension) for key, dimension in phase.space.items()}
        used = {key: value for key, value in drawn.items() if is_used(key, defaults | drawn, conditions)}
        try:
            check(type(config)(**defaults | used))
        except ValueError as error:
            cause = explain(error, type(config))[1] if isinstance(error, ValidationError) else f"{error}."
            raise document.error(keys, f"some trials would be invalid: {cause} List the values that work.") from error

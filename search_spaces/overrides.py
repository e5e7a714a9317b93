"""Lays a scale, the sizes for `--hours`, and then each `--set` over a search file."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

import yaml

from search_spaces.document import FROM_HOURS, Document, Keys, parse_value
from search_spaces.schema import SCALES, Phase, needed
from trainables.core.errors import InputError, suggest
from trainables.core.stage import Stage, find_stage
from trainables.stages.base import SOLVER, SpanStage
from trainables.stages.shrink import QuantizedConfig

Hours = float | Literal["own"] | None
"""The time that a search is sized for. "own" is the file's `hours`, and None keeps the usual sizes."""
StoredPhases = Mapping[str, Mapping[str, Any]]
"""The phases of a run that is to go on, as it stored them."""

MERGED_BY_KEY = ("config", "space", "inputs")
PHASE_SETTINGS = Phase.model_fields.keys() - {"stage", *MERGED_BY_KEY}


def apply_scale(document: Document, scale: str) -> None:
    """Lays the changes of one scale over the rest of the document, and removes `scales`.

    `scales` holds what each scale changes, in the same form as the file itself. `config`, `space` and `inputs` merge
    key by key, and null takes a key out of `space`. At a scale that is not listed, the file runs as written.
    """
    for name in document.mapping(("scales",)):
        if name not in SCALES:
            raise document.error(("scales", name), f"unknown scale '{name}'. {suggest(name, SCALES)}")

    _lay_over(document, ("scales", scale))
    del document.values["scales"]


def apply_hours(document: Document, hours: Hours) -> None:
    """Lays each entry of `from_hours` that this time reaches over the document, and removes `from_hours`.

    `from_hours` holds such changes by a number of hours, as in `from_hours: {2: {max_questions: null}}`. Every entry
    that `--hours` reaches is applied, shortest first, and a scale may have its own entries. They are left out if you
    say how to spend the time (`--trials`, `--confirm`, `--refit`, or a `--set` of `trials`, `examples`,
    `trial_time_share` or `pruner`) or what to search (`--sampler`, `--warm-start`, or a `--set` of a list or a range).
    A run keeps the sizes that it began with.
    """
    if hours == "own":  # A value that is no number is refused later, with the rest of the file.
        hours = own if isinstance(own := document.values.get("hours"), int | float) else None
    starts = {text: _read_hours(document, text) for text in document.mapping((FROM_HOURS,))}
    for text in sorted(starts, key=starts.__getitem__):
        if hours and starts[text] <= hours:
            _lay_over(document, (FROM_HOURS, text))
            document.values["hours"] = hours  # A run that goes on without --hours still has trials to fit to a time.
    del document.values[FROM_HOURS]


def _read_hours(document: Document, text: str) -> float:
    with suppress(ValueError):
        if 0 <= (hours := float(text)) < math.inf:
            return hours
    raise document.error((FROM_HOURS, text), f"'{text}' is not a number of hours. Write it as in 0.5 or 2.")


def _lay_over(document: Document, changes: Keys) -> None:
    """Lays the changes at these keys over the top of the document."""

    def lift(keys: Keys, value: Any) -> None:
        document.put(keys, value, document.places.get((*changes, *keys), document.name))
        inner = {known[len(changes) :]: at for known, at in document.places.items() if known[: len(changes)] == changes}
        document.places |= {known: at for known, at in inner.items() if known[: len(keys)] == keys}

    for key, value in document.mapping(changes).items():
        if key != "phases":
            lift((key,), value)
    for phase in document.mapping((*changes, "phases")):
        keys = (*changes, "phases", phase)
        if phase not in document.mapping(("phases",)):
            raise document.error(keys, f"unknown phase '{phase}'. {suggest(phase, document.values['phases'])}")
        for key, value in document.mapping(keys).items():
            if key in MERGED_BY_KEY:
                for inner, setting in document.mapping((*keys, key)).items():
                    lift(("phases", phase, key, inner), setting)
            else:
                lift(("phases", phase, key), value)


def apply_settings(document: Document, settings: Sequence[str], begun_with: StoredPhases) -> dict[str, list[str]]:
    """Applies each `--set`, and returns the phases that each reached.

    Those that link the phases come first, as the links decide which phases the others reach.
    """
    phases = document.mapping(("phases",)) if settings else {}
    links = {"on_demand", *(role for phase in list(phases) for role in stage_of(document, phase).inputs)}
    ordered = sorted(settings, key=lambda setting: setting.partition("=")[0].strip().rpartition(".")[2] not in links)
    return {setting: _apply_setting(document, setting, begun_with) for setting in ordered}


def _apply_setting(document: Document, setting: str, begun_with: StoredPhases) -> list[str]:
    """Applies one `--set [PHASE.]KEY=VALUE`, and returns the phases that it reached.

    A plain value fixes the key, and a range or a list searches it. For an input, or a key with a value for each input,
    a list is the value itself.
    """
    place = f"--set {setting}"
    target, equals, text = setting.partition("=")
    if not equals or not text.strip():
        raise InputError(f"{place}: write it as KEY=VALUE or PHASE.KEY=VALUE.")
    try:
        value = parse_value(text, place)
    except (yaml.YAMLError, ValueError, LookupError) as error:
        raise InputError(f"{place}: write a value, a list [1, 2] or a range {{low: 1, high: 2}}.") from error
    named, _, key = target.strip().rpartition(".")
    phases = list(document.mapping(("phases",)))
    if not named and key == "max_questions":
        document.put((key,), value, place)
        return phases
    if named and named not in phases:
        raise InputError(f"{place}: unknown phase '{named}'. {suggest(named, phases)}")
    if named:
        phases = [named]
    elif key == "metric":  # An earlier phase is there to feed the last, and may not even report its metric.
        phases = phases[-1:]
    stages = {phase: stage_of(document, phase) for phase in phases}
    known = {
        phase: {*PHASE_SETTINGS, *stage.inputs, *stage.config_type.model_fields} for phase, stage in stages.items()
    }
    if not any(key in keys for keys in known.values()):
        if key in ("max_latency", "unlabelled"):
            option = f"--{key.replace('_', '-')}"
            raise InputError(f"{option} is for the search shrink. Run that with --set teacher=run:NAME after this one.")
        raise InputError(f"{place}: unknown key '{key}'. {suggest(key, {'max_questions'}.union(*known.values()))}")
    reached = [phase for phase, keys in known.items() if key in keys]
    if not named:
        reached = _meant_by_bare_key(document, key, {phase: stages[phase] for phase in reached}, begun_with)
    for phase in reached:
        place = f"--set {setting}{f', in phase {phase}' * (len(reached) > 1)}"
        if key in PHASE_SETTINGS:
            document.put(("phases", phase, key), value, place)
        elif key in stages[phase].inputs:
            document.put(("phases", phase, "inputs", key), value, place)
        elif isinstance(value, dict if key in stages[phase].per_input else dict | list):
            document.put(("phases", phase, "space", key), value, place)
        else:
            document.put(("phases", phase, "config", key), value, place)
            document.put(("phases", phase, "space", key), None, place)
            document.places["phases", phase, "config"] = f"{document.name}, phase {phase}, with --set"
    return reached


def _meant_by_bare_key(
    document: Document, key: str, stages: Mapping[str, Stage[Any]], begun_with: StoredPhases
) -> list[str]:
    """Chooses, among the phases that have a key, those that a `--set` without a phase is meant for."""
    meant = list(stages)
    if key == "model":
        # The downloads that students compete with are no start of theirs.
        meant = [phase for phase in meant if stages[phase].config_type is not QuantizedConfig] or meant
        meant = [phase for phase in meant if not _starts_from_earlier_solver(document, phase)]
    if key in PHASE_SETTINGS or any(key in stage.inputs for stage in stages.values()):
        return meant
    # A skipped phase must not refuse a value that suits those which run.
    skipped = _skipped_phases(document)
    meant = [phase for phase in meant if phase not in skipped] or meant
    # A file or a download takes the place of another. A family of models that has none would become another model.
    families = {
        phase: stage.family
        for phase in meant
        if isinstance(stage := stages[phase], SpanStage) and key in stage.resources
    }
    having = {family for phase, family in families.items() if _has_value(document, phase, key, begun_with)}
    return [phase for phase in meant if not having or phase not in families or families[phase] in having]


def _skipped_phases(document: Document) -> set[str]:
    """Returns the phases that no other needs. If the inputs are wrong, which is refused later, it returns none."""
    phases = {
        name: document.validate(Phase, document.mapping(("phases", name)), ("phases", name))
        for name in list(document.mapping(("phases",)))
    }
    with suppress(ValueError, KeyError, RecursionError):
        return phases.keys() - needed(phases).keys()
    return set()


def _has_value(document: Document, phase: str, key: str, begun_with: StoredPhases) -> bool:
    """Tells whether a phase's setting is searched or other than null, or was when its run began."""
    default = stage_of(document, phase).config_type.model_fields[key].default
    versions = (document.mapping(("phases", phase)), begun_with.get(phase))
    return any(each["config"].get(key, default) or each["space"].get(key) for each in versions if each)


def _starts_from_earlier_solver(document: Document, phase: str) -> bool:
    """Tells whether the phase is a classifier that gets its `model` from a solver of this search."""
    solver = str(document.mapping(("phases", phase, "inputs")).get(SOLVER))
    field = stage_of(document, phase).config_type.model_fields["model"]
    model = document.mapping(("phases", phase, "config")).get("model", field.default)
    return model == SOLVER and solver in document.mapping(("phases",))


def free_rungs(document: Document, phase: str, stored: Mapping[str, Any] | None) -> None:
    """Lets `--trials auto` choose a phase's rungs too, unless `--set` places them.

    A run that goes on keeps the choice that it began with, which `stored` holds.
    """
    written = document.mapping(("phases", phase))

    def is_set(key: str) -> bool:
        return document.places.get(("phases", phase, key), "").startswith("--set")

    is_auto = stored["first_rung"] == "auto" if stored else written.get("trials") == "auto" and is_set("trials")
    if is_auto and not is_set("first_rung") and written.get("first_rung", "auto") not in (None, "auto"):
        written["first_rung"] = "auto"
        if not is_set("reduction"):
            written["reduction"] = stored["reduction"] if stored else Phase.model_fields["reduction"].default


def keep_switches(document: Document, phase: str, stored: Mapping[str, Any]) -> None:
    """Gives each switch that the search does not set the value that the run began with, whatever its default is now."""
    config_type = stage_of(document, phase).config_type
    for kind, keys, values in ((Phase, (), stored), (config_type, ("config",), stored["config"])):
        written = document.mapping(("phases", phase, *keys))
        for key, former in kind.former_values().items():
            written.setdefault(key, values.get(key, former))


def stage_of(document: Document, phase: str) -> Stage[Any]:
    """Checks a phase's own keys, and returns its stage."""
    for key in MERGED_BY_KEY:  # One that was left empty becomes an empty mapping.
        document.mapping(("phases", phase, key))
    name = document.validate(Phase, document.mapping(("phases", phase)), ("phases", phase)).stage
    try:
        return find_stage(name)
    except InputError as error:
        raise document.error(("phases", phase, "stage"), str(error)) from error

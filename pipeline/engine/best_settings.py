"""The winning settings of each of a run's phases, as a search file with nothing left to search."""

from typing import Any

import yaml

from pipeline.engine.opening import gathered
from pipeline.plan.resources import OPTIONAL
from pipeline.plan.warm_start import warm_points
from pipeline.store.runs import Run
from pipeline.store.study import read_phases
from pipeline.store.trials import TrialRecord, Trials, are_all_too_slow, best_complete
from search_spaces.loading import load_search
from search_spaces.schema import Origin, Phase, Search, conditions_of, is_used
from trainables.core.errors import InputError
from trainables.core.stage import find_stage
from trainables.tokenization.config import LEARNED

HEADER = """\
# `spantune train FILE` trains these settings once, at this size whatever its --scale. Add `--seed {seed}` and the run's
# --data to repeat the winner, or `--set PHASE.examples=N` to train longer. Your own stage must lie beside the file.
"""
KEPT_OPTIONS = ("first_rung", "reduction", "pruner")
"""The phase's keys that are copied. They place the rungs, and so decide which weights `keep_best` can keep."""


def best_search_file(run: Run, scale: str | None = None) -> str:
    """Returns the text of the file. With `scale`, the built-in search's sizes at that scale replace the run's."""
    definition, searched = run.record.definition, read_phases(run)
    resized = _resized(run, searched, scale) if scale and scale != definition.scale else None
    phases = {}
    for name, defined in definition.phases.items():
        if are_all_too_slow(searched.get(name, ())) and searched[name][0].phase.is_untrained:
            continue  # The downloads were only rivals.
        if (best := best_complete(searched.get(name, ()))) is None:
            raise InputError(f"phase '{name}' of run '{run.name}' has no complete trial yet. Let the search finish.")
        config, options = gathered(best.config, find_stage(defined.stage)), defined.options
        seed = best.seed(definition.seed)
        if best.phase.ends_with_its_time or best.is_cut_short:  # The time kept it from all of its `examples`.
            config |= {"examples": max(1, round(best.examples / config.get("examples_share", 1)))}
        if resized and name in resized.phases:
            config, options = resized.phases[name].config, resized.phases[name].model_dump()
        inputs = {role: _inputs_from_run(run, written) for role, written in defined.options.get("inputs", {}).items()}
        phases[name] = {
            "stage": defined.stage,
            **({"inputs": inputs} if inputs else {}),
            **{key: options[key] for key in KEPT_OPTIONS if options[key] != Phase.model_fields[key].default},
            "config": _worth_writing(config, best),
        }
    max_questions = resized.max_questions if resized else definition.max_questions
    written = {
        "description": f"The best settings of run '{run.name}'" + (f", at the {scale} scale" if resized else ""),
        **({"max_questions": max_questions} if max_questions else {}),
        "phases": phases,
    }
    return HEADER.format(seed=seed) + yaml.safe_dump(written, sort_keys=False, allow_unicode=True)


def _resized(run: Run, searched: Trials, scale: str) -> Search:
    """Returns the run's built-in search at another scale, with the user's and the winners' settings in `config`."""
    if not run.record.built_in:
        raise InputError(
            f"run '{run.name}' holds no built-in search, so its other scales are not known. "
            "Drop --scale, and give `train` the sizes with --set."
        )
    ((search, text),) = run.record.built_in.items()
    own = load_search(search, run.record.definition.scale, text=text, hours=run.record.sized_for_hours)
    other = load_search(search, scale, text=text)
    points, phases = warm_points(run, other, scale), {}
    for name, defined in run.record.definition.phases.items():
        if name in own.phases and name in other.phases:
            built_in, best = own.phases[name], best_complete(searched.get(name, ()))
            chosen = {key: x for key, x in defined.config.items() if x not in _untouched_values(built_in.config[key])}
            found = {key: value for key, value in points.get(name, [{}])[0].items() if key in defined.space}
            # A dimension of the user's own has no counterpart at the other scale, so its value stays as it is.
            params = best.params if best else {}
            found |= {key: x for key, x in params.items() if defined.space.get(key) != built_in.space.get(key)}
            phases[name] = other.phases[name].model_copy(update={"config": other.phases[name].config | chosen | found})
    return other.model_copy(update={"phases": phases})


def _untouched_values(written: Any) -> list[Any]:
    """Returns what a run may have stored for a value that its user did not touch."""
    is_optional = isinstance(written, str) and written.endswith(OPTIONAL)
    return [written.removesuffix(OPTIONAL), LEARNED] if is_optional else [written]


def _worth_writing(config: dict[str, Any], best: TrialRecord) -> dict[str, Any]:
    """Returns the settings that the search chose, and then the others that differ from the stage's defaults."""
    config_type = find_stage(best.phase.stage).config_type
    defaults = config_type.model_construct().model_dump(mode="json")
    # A search file's conditions do not count: the trial still ran with its `config` value, which may matter.
    conditions = conditions_of(config_type, {})
    used = {key: value for key, value in config.items() if key not in defaults or is_used(key, config, conditions)}
    changed = {key: value for key, value in used.items() if key not in defaults or value != defaults[key]}
    return {key: used[key] for key in best.params if key in used} | changed


def _inputs_from_run(run: Run, written: str | list[str]) -> str | list[str]:
    """Points an input that takes a phase's best few at the run, as `train` makes only one model a phase."""

    def moved(text: str) -> str:
        origin = Origin.parse(text)
        return f"run:{run.name}/{text}" if origin.best > 1 and not origin.run else text

    return moved(written) if isinstance(written, str) else [moved(text) for text in written]

"""Checks all of a command's input before a run is written, and before Ray is imported."""

import argparse
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pipeline.commands.options import default_storage
from pipeline.display.messages import say
from pipeline.parents import Parent, find_in_other_runs, phases_to_rerun
from pipeline.resources import Resources
from pipeline.store.runs import Home, Run, RunRecord
from pipeline.tracking.address import Tracker
from pipeline.warm_start import warm_points
from search_spaces.inputs import Origin
from search_spaces.loading import find_search, load_search, stage_folder
from search_spaces.schema import Search
from trainables.data.dataset import Dataset, dataset_key, prepare_dataset
from trainables.data.hub import HubUnavailable
from trainables.data.sources import SAMPLE, SQUAD, Source, find_source
from trainables.errors import InputError
from trainables.stages.base import AnsweringStage
from trainables.stages.registry import find_stage
from trainables.training.config import TrainingConfig

FREE_TO_CHANGE = {
    "trials",
    "time_share",
    "on_demand",
    "trials_per_gpu",
    "cpus_per_trial",
    "gpus_per_trial",
    "keep_models",
}


@dataclass(frozen=True)
class Plan:
    search: Search
    dataset: Dataset
    run: Run
    """As it will be stored, if it is new."""
    resources: Resources
    in_other_runs: dict[Origin, list[Parent]]
    stage_folder: Path | None
    ends_at: float | None = None
    """By `time.time`."""
    confirm: int = 0
    tracker: Tracker | None = None
    """If one was asked for."""


def make_plan(
    options: argparse.Namespace,
    trials: int | None,
    warm_start: str | None = None,
    confirm: int = 0,
    has_gpus: Callable[[], bool] = lambda: count_gpus() > 0,
) -> Plan:
    ends_at = options.hours and time.time() + 3600 * options.hours
    home, tracker = Home(options.home), Tracker.parse(options.tracking_uri) if options.tracking_uri else None
    name = options.name or find_search(options.search).stem
    settings = [*options.settings, *([f"trials={trials}"] if trials else [])]

    def search_for(run: Run | None) -> tuple[Search, str]:
        scale = options.scale or (run.record.definition["scale"] if run else "gpu" if has_gpus() else "cpu")
        return load_search(options.search, scale, settings), scale

    existing = home.open_run(name)
    search, scale = search_for(existing)
    _check_writable(home.path, "--home")
    source = _squad_or_sample() if options.data is None else find_source(options.data)
    if source.is_sample and not options.data and not options.name:
        name = f"{name}-sample"
        existing = home.open_run(name)
        search, scale = search_for(existing)

    if existing and options.storage and options.storage != existing.storage:
        raise InputError(
            f"run '{name}' keeps its models in {existing.storage}. Drop --storage, or pass another --name."
        )
    storage = options.storage or default_storage()
    if storage and not existing:
        _check_writable(storage, "--storage")
    cache = (existing.storage if existing else storage or home.default_storage) / "cache"
    key = dataset_key(source, search.max_questions)
    in_other_runs = find_in_other_runs(search, home, name, key)
    resources = Resources(cache, existing.record.definition.get("resources", {}) if existing else None)
    search = resources.fetch(search)

    _mention_unused_rate(search, options.settings)
    if confirm:
        _check_confirmable(search)
    warmed = _warm_start(warm_start, home, existing, search, scale)

    kept_seed = existing.record.definition["seed"] if existing else 0
    definition = _define(search, scale, kept_seed if options.seed is None else options.seed, key, resources)
    if existing:
        check_same_definition(existing, definition, source.label)
    dataset = prepare_dataset(source, search.max_questions, cache, key)
    named_storage = str(storage) if storage else None
    record = RunRecord(uuid.uuid4().hex[:8], definition, source.label, dataset.counts(), named_storage)
    run = existing or Run(home, name, replace(record, warm_start=warmed))
    return Plan(search, dataset, run, resources, in_other_runs, stage_folder(options.search), ends_at, confirm, tracker)


def count_gpus() -> int:
    if not (shutil.which("nvidia-smi") or Path("/dev/nvidiactl").exists()):
        return 0  # spares the import of torch
    import torch

    return torch.cuda.device_count()


def check_same_definition(run: Run, definition: Mapping[str, Any], data_label: str) -> None:
    for key, old, new in _differences(_with_defaults(run.record.definition), _with_defaults(definition)):
        if key.endswith(".version") and key.count(".") == 2:
            raise InputError(
                f"run '{run.name}' was started with version {old} of the stage of '{key.split('.')[1]}', which now "
                f"trains differently (version {new}). It still opens; to search on, pass another --name."
            )
        if key == "data":
            difference = f"other data ({run.record.data_label} as it was then, and now {data_label})"
        elif key.startswith("resources."):
            difference = f"other content in {key.removeprefix('resources.')}"
        else:
            difference = f"{key} = {old} (now {new})"
        raise InputError(
            f"run '{run.name}' was started with {difference}. "
            "Repeat its first command to go on with it, or pass another --name."
        )


def _check_confirmable(search: Search) -> None:
    stages = [find_stage(search.phases[name].stage) for name in phases_to_rerun(search)]
    if not isinstance(stages[-1], AnsweringStage):
        raise InputError("--confirm compares answers, and this search's last stage gives none. Drop it.")
    if not any(issubclass(stage.config_type, TrainingConfig) for stage in stages):
        raise InputError("--confirm would train nothing again here, so new seeds would change nothing. Drop it.")


def _warm_start(earlier: str | None, home: Home, existing: Run | None, search: Search, scale: str) -> dict[str, Any]:
    if existing and earlier and earlier != existing.record.warm_start.get("run"):
        raise InputError(f"run '{existing.name}' began without --warm-start {earlier}. Pass another --name.")
    if existing or not earlier:
        return {}
    return {"run": earlier, "points": warm_points(home.find_run(earlier), search, scale)}


def _define(search: Search, scale: str, seed: int, data_key: str, resources: Resources) -> dict[str, Any]:
    phases = {
        name: {
            **phase.model_dump(mode="json", exclude=FREE_TO_CHANGE),
            "version": find_stage(phase.stage).version,
        }
        for name, phase in search.phases.items()
    }
    return {
        "scale": scale,
        "seed": seed,
        "max_questions": search.max_questions,
        "data": data_key,
        "phases": phases,
        "resources": {name: folder.name for name, folder in resources.folders.items()},
    }


def _with_defaults(definition: Mapping[str, Any]) -> dict[str, Any]:
    """Fills in the settings that were added after a run began, so that it can go on."""
    phases = {}
    for name, phase in definition["phases"].items():
        fields = find_stage(phase["stage"]).config_type.model_fields
        phases[name] = phase | {"config": {key: field.default for key, field in fields.items()} | phase["config"]}
    return {"resources": {}, **definition, "phases": phases}


def _differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    for key in {**old, **new}:
        before, after = old.get(key, "unset"), new.get(key, "unset")
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _differences(before, after, f"{prefix}{key}.")
        elif before != after:
            yield f"{prefix}{key}", before, after


def _mention_unused_rate(search: Search, settings: Sequence[str]) -> None:
    for name, phase in search.phases.items():
        is_set = any(setting.startswith(("learning_rate=", f"{name}.learning_rate=")) for setting in settings)
        if is_set and phase.config.get("optimizer") == "adadelta":
            say(f"Phase '{name}' uses Adadelta, which takes adadelta_rate and ignores learning_rate.")


def _squad_or_sample() -> Source:
    try:
        return find_source(SQUAD)
    except HubUnavailable as error:
        say(f"{error}\nRunning on the small bundled SAMPLE instead. Its scores say nothing about SQuAD.")
        return find_source(SAMPLE)


def _check_writable(folder: Path, option: str) -> None:
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{option} {folder}: {nearest} is not a folder that can be written to. Name another.")

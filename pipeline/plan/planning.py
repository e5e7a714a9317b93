"""Checks all of a command's input before a run is written, and before Ray is imported."""

import os
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pipeline.formatting import duration
from pipeline.notices import notify
from pipeline.plan.machine import Sharing, count_gpus, one_at_a_time
from pipeline.plan.parents import (
    Parent,
    check_for_leaks,
    check_models,
    find_in_other_runs,
    phases_to_rerun,
    resolve_start,
    start_has_learned_train,
    with_classifier_starts,
    with_teacher_that_held_dev_out,
)
from pipeline.plan.request import SearchRequest, default_storage
from pipeline.plan.resources import Resources
from pipeline.plan.resuming import (
    built_in_text,
    check_same_definition,
    check_same_search,
    keep_dataset,
    restore_dataset,
    stored_data_key,
)
from pipeline.plan.starts import check_starts
from pipeline.plan.warm_start import warm_points
from pipeline.scheduling.rules import check_pruners
from pipeline.store.databases import is_writable
from pipeline.store.record import RunDefinition, RunRecord, WarmStart
from pipeline.store.runs import Home, Run
from pipeline.store.tracker import HOME, Tracker
from search_spaces.loading import find_search, load_search, stage_folder
from search_spaces.schema import Origin, Phase, Search
from trainables.core.errors import InputError, printable
from trainables.core.hub import HubUnavailable
from trainables.core.stage import find_stage
from trainables.datasets.dataset import Dataset, dataset_keys, prepare_dataset
from trainables.datasets.sources import SAMPLE, SQUAD, Source, find_source
from trainables.stages.base import AnsweringStage
from trainables.training.config import TrainingConfig


@dataclass(frozen=True)
class Plan:
    """A checked search with its data, its run and its downloads: all that the engine needs to start."""

    search: Search
    dataset: Dataset
    run: Run
    """The run that goes on, or a new one that is not stored yet."""
    resources: Resources
    in_other_runs: dict[Origin, list[Parent]]
    """The models behind each input that names another run."""
    stage_folder: Path | None
    """The folder of the user's search file, where their own stages may lie."""
    ends_at: float | None = None
    """When the time limit runs out, by `time.time`."""
    confirm: int = 0
    tracker: Tracker | None = None
    """The tracker that the user named, if any."""
    defaults_only: bool = False
    refit: bool = False
    ensemble: bool | None = None
    """Whether to try an ensemble. None keeps what the run has stored."""
    sharing: Callable[[Phase, float], Sharing] = one_at_a_time
    """Says how a phase's trials of so many bytes each will share the machines. The executor sets it."""


def make_plan(request: SearchRequest, has_gpus: Callable[[], bool] = lambda: count_gpus() > 0) -> Plan:
    """Checks a request, reads its data and fetches its downloads. Only the cache is written to."""
    started = time.time()
    home, tracker = Home(request.home), Tracker.parse(request.tracking_uri) if request.tracking_uri else None
    name = home.run_name(request.name or (request.search if request.text else find_search(request.search).stem))
    existing = home.open_run(name)
    search, scale, sized_for = load_requested(request, existing, has_gpus)
    _check_writable(home.path, "--home")
    source = _find_data(request, existing)
    if source.is_sample and not request.data and not request.name:
        name = f"{name}-sample"
        existing = home.open_run(name)
        search, scale, sized_for = load_requested(request, existing, has_gpus)

    check_pruners(search)
    hours = _hours_for(request, search)
    if request.refit:
        _check_refittable(search)
    storage = _storage_for(request, existing)
    cache = (storage or home.default_storage) / "cache"
    if existing:
        check_same_search(existing, search, scale, request.seed)
        key = stored_data_key(existing, source, search.max_questions)
    else:
        key = dataset_keys(source, search.max_questions)[0]
    in_other_runs = find_in_other_runs(search, home, name, key)
    search = with_classifier_starts(search, in_other_runs)
    search = with_teacher_that_held_dev_out(search, home, existing)
    check_models(search, in_other_runs)
    fetched_before = existing.record.definition.resources if existing else None
    resources = Resources(cache, fetched_before, partial(resolve_start, home, name), request.reading)
    named, search = search, resources.fetch(search)

    _mention_unused_rate(search, request.settings)
    if request.confirm:
        _check_confirmable(search, existing)
    warmed = _warm_start(request.warm_start, home, existing, search, scale)

    seed = existing.record.definition.seed if existing else request.seed or 0
    definition = RunDefinition.of(search, scale, seed, key, {name: x.name for name, x in resources.folders.items()})
    if existing:
        check_same_definition(existing, definition, source.label)
        run, dataset = existing, restore_dataset(existing, source)
    else:
        check_starts(search, resources, in_other_runs)
        dataset = prepare_dataset(source, search.max_questions, cache, key)
        check_for_leaks(named, home, dataset)
        _check_feasible(search, dataset, resources, request.defaults_only)
        text = built_in_text(request, None)
        can_average = find_stage(list(search.phases.values())[-1].stage).can_be_averaged
        record = RunRecord(
            id=uuid.uuid4().hex[:8],
            definition=definition,
            data_label=printable(source.label),
            data_counts=dataset.counts(),
            storage=str(storage) if storage else None,
            warm_start=warmed,
            built_in={request.search: text} if text else {},
            sized_for_hours=sized_for,
            data_revision=source.revision,
            tries_ensemble=True,
            tries_soup=True,
            cross_validates=None if can_average and not start_has_learned_train(named, home, dataset) else False,
        )
        run = Run(home, name, record)
    return Plan(
        search,
        dataset,
        run,
        resources,
        in_other_runs,
        stage_folder=None if request.text else stage_folder(request.search),
        ends_at=hours and started + 3600 * hours,
        confirm=request.confirm,
        tracker=tracker,
        defaults_only=request.defaults_only,
        refit=request.refit,
        ensemble=request.ensemble,
    )


def store_run(plan: Plan) -> Plan:
    """Writes the plan's run to its home, and returns the plan with the run as it is stored.

    Call it under the run's lock, as another driver may have worked on the run since the plan was made.
    """
    from pipeline.store.study import read_phases  # This imports Optuna, which an input error need not wait for.

    run = plan.run.home.open_run(plan.run.name) or plan.run
    check_same_definition(run, plan.run.record.definition, plan.run.record.data_label)
    if run.study_file.exists() and not is_writable(run.study_file):
        raise InputError(f"{run.study_file} is read-only. Make it writable, or pass another --name.")
    if plan.defaults_only and any(len(trials) > 1 for trials in read_phases(run).values()):
        raise InputError(f"run '{run.name}' holds a search. Pass another --name to train the defaults alone.")
    if plan.tracker:
        run.record.tracking_uri = None if plan.tracker.uri == HOME else plan.tracker.stored
    if plan.ensemble is not None:
        run.record.tries_ensemble = plan.ensemble
    run.save()
    keep_dataset(run)
    run.claim_storage()
    return replace(plan, run=run)


def load_requested(
    request: SearchRequest, existing: Run | None, has_gpus: Callable[[], bool]
) -> tuple[Search, str, float | None]:
    """Loads the search at the scale that was asked for, that the run has, or that suits the hardware.

    Returns it with that scale, and with the hours that it is sized for.
    """
    stored = existing.record.definition if existing else None
    scale = request.scale or (stored.scale if stored else "gpu" if has_gpus() else "cpu")
    text, settings = request.text or built_in_text(request, existing), request.all_settings()
    begun_with = stored.model_dump(mode="json")["phases"] if stored else None
    load = partial(load_search, request.search, scale, settings, text, begun_with)
    if existing:
        search, hours = load(existing.record.sized_for_hours), existing.record.sized_for_hours
        with suppress(InputError):
            is_other = request.leaves_sizes_open and request.hours not in (None, hours)
            if is_other and _sizes(load(request.hours)) != _sizes(search):
                notify(f"Run '{existing.name}' keeps its sizes. For those of these --hours, pass another --name.")
        return search, scale, hours
    if not request.leaves_sizes_open:
        return load(None), scale, None
    try:
        search = load(request.hours or "own")
    except InputError as clash:
        if not request.settings:
            raise
        search = load(None)  # This raises in turn if the sizes are not the cause.
        notify(f"The search keeps its usual sizes, as --set does not go with those for its hours ({clash})")
        return search, scale, None
    return search, scale, request.hours or search.hours


def _sizes(search: Search) -> dict[str, object]:
    return search.model_dump(include={"phases", "max_questions"})


def _hours_for(request: SearchRequest, search: Search) -> float | None:
    hours = request.hours or search.hours
    if not hours and any(phase.trials == "auto" for phase in search.phases.values()):
        raise InputError("--trials auto fills the time, so it needs --hours.")
    if hours and not request.hours:
        notify(f"This search plans for {duration(3600 * hours)}, as with --hours {hours:g}.")
    return hours


def _find_data(request: SearchRequest, existing: Run | None) -> Source:
    """Finds the data that was asked for, or else SQuAD, or else the sample.

    A run that goes on reads a hub data set as it was when the run began.
    """
    name = SQUAD if request.data is None else request.data
    revision = existing.record.data_revision if existing and existing.record.data_label == name else None
    try:
        source = find_source(name, request.reading, revision)
    except HubUnavailable as error:
        if request.data is not None:
            raise
        notify(f"{error}\nRunning on the small bundled SAMPLE instead. Its scores say nothing about SQuAD.")
        source = find_source(SAMPLE, request.reading)
    return replace(source, label=request.data_label) if request.data_label else source


def _storage_for(request: SearchRequest, existing: Run | None) -> Path | None:
    """Returns the run's storage, or None for a new run that uses the home's own."""
    if existing:
        if request.storage and request.storage != existing.storage:
            raise InputError(
                f"run '{existing.name}' keeps its models in {existing.storage}. Drop --storage, or pass another --name."
            )
        return existing.storage
    if storage := request.storage or default_storage():
        _check_writable(storage, "--storage")
    return storage


def _check_feasible(search: Search, dataset: Dataset, resources: Resources, defaults_only: bool) -> None:
    earlier: dict[str, Path] = {}
    for phase in search.phases.values():
        stage, configs = find_stage(phase.stage), [phase.config] if defaults_only else phase.outermost_configs()
        trials = [(stage.config_type(**each), earlier | resources.of_trial(phase.stage, each)) for each in configs]
        stage.check_feasible(trials, dataset)
        earlier = trials[0][1]


def _check_confirmable(search: Search, existing: Run | None) -> None:
    from pipeline.store.study import read_phases  # This imports Optuna, which other input errors need not wait for.

    if any(find_stage(phase.stage).trades_for_speed for phase in search.phases.values()):
        raise InputError("--confirm cannot repeat a student, whose shape depends on a timing. Drop it.")
    if existing and any(trial.phase.fills_time for trials in read_phases(existing).values() for trial in trials):
        raise InputError(
            "--confirm cannot repeat a race, whose trials take all of the time. Drop it, or write the winning settings "
            "with `spantune best` and train them with other seeds."
        )
    stages = [find_stage(search.phases[name].stage) for name in phases_to_rerun(search)]
    if not isinstance(stages[-1], AnsweringStage):
        raise InputError("--confirm compares answers, and this search's last stage gives none. Drop it.")
    if not any(issubclass(stage.config_type, TrainingConfig) for stage in stages):
        raise InputError("--confirm would train nothing again here, so new seeds would change nothing. Drop it.")


def _check_refittable(search: Search) -> None:
    stage = find_stage(list(search.phases.values())[-1].stage)
    if stage.trades_for_speed:
        raise InputError("--refit cannot repeat a student, whose shape depends on a timing. Drop it.")
    if not (isinstance(stage, AnsweringStage) and issubclass(stage.config_type, TrainingConfig)):
        raise InputError("--refit needs a last stage that is built in, and trains a model to answer. Drop it.")


def _warm_start(earlier: str | None, home: Home, existing: Run | None, search: Search, scale: str) -> WarmStart | None:
    """Returns what a new run stores of `--warm-start`: the earlier run's name and the points to try first."""
    if existing and earlier and earlier != (existing.record.warm_start and existing.record.warm_start.run):
        raise InputError(f"run '{existing.name}' began without --warm-start {earlier}. Pass another --name.")
    if existing or not earlier:
        return None
    return WarmStart(run=earlier, points=warm_points(home.find_run(earlier), search, scale))


def _mention_unused_rate(search: Search, settings: Sequence[str]) -> None:
    for name, phase in search.phases.items():
        is_set = any(setting.startswith(("learning_rate=", f"{name}.learning_rate=")) for setting in settings)
        if is_set and phase.config.get("optimizer") == "adadelta":
            notify(f"Phase '{name}' uses Adadelta, which takes adadelta_rate and ignores learning_rate.")


def _check_writable(folder: Path, option: str) -> None:
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{option} {folder}: {nearest} is not a folder that can be written to. Name another.")

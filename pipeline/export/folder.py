"""Exports a run's winner or a download: chooses the model, and writes it to a folder with what is known of it."""

import os
import shutil
from contextlib import suppress
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from pipeline.export.destination import check_destination, filling
from pipeline.export.options import DEFAULT_EXPORT, ExportOptions
from pipeline.notices import notify, warn
from pipeline.store.overlap import is_refit
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord, Trials
from search_spaces.schema import conditions_of, is_used
from trainables.core.cache import CACHE_RECORD
from trainables.core.checksums import files_in
from trainables.core.errors import InputError
from trainables.core.stage import BUILT_IN, find_stage
from trainables.datasets.examples import Split
from trainables.inference.model_folders import CARD, MANIFEST, ONNX_FILE, check_model, find_model, write_manifest
from trainables.models.config import MODEL_RECORD, TRANSFORMERS_SOLVER, ModelRecord
from trainables.stages.base import AnsweringStage

if TYPE_CHECKING:
    from pipeline.export.preparing import Dev


def export_winner(run: Run, folder: Path, overwrite: bool, options: ExportOptions = DEFAULT_EXPORT) -> TrialRecord:
    """Exports a run's winner to the folder that the user named, and returns the trial that was exported."""
    if folder.is_relative_to(run.storage.resolve() / "trials"):
        raise InputError(f"{folder} lies among the trials' own files. Name a folder outside {run.storage}.")
    check_destination(folder, overwrite)
    best = find_winner(run, options.max_latency)
    with filling(folder, overwrite) as draft:
        write_export(run, best, draft, options)
    return best


def write_export(run: Run, trial: TrialRecord, folder: Path, options: ExportOptions = DEFAULT_EXPORT) -> None:
    """Writes a trial's model, converted as the options ask, into an empty folder with its card and its manifest."""
    from pipeline.export.preparing import prepare  # It imports numpy, which an input error is spared.
    from pipeline.store.winner import as_winner
    from pipeline.views.winner import winner_note

    model = run.existing_model(trial.phase.study, trial.number)
    check_model(model)
    if not run.trial_folder(trial.phase.study, trial.number).checksums.exists():
        _check_loads(model)
    dev = _dev_of(run, trial)
    if options.precision is not None and dev is None:
        raise InputError(
            f"run '{run.name}' has lost its dev questions or its answers to them, so no precision can be fitted."
        )
    if options.precision is not None and dev is not None and dev.was_trained_on:
        raise InputError(
            f"{trial.name} was trained on dev too, so dev cannot fit its precision. Search without --refit."
        )
    _copy(model, folder, options)
    facts = describe(run, trial) | {"note": None if trial.phase.is_untrained else winner_note(as_winner(run, trial))}
    _finish(folder, facts, prepare(folder, options, dev), options)


def export_download(
    name: str, folder: Path, overwrite: bool, options: ExportOptions, data: tuple[str, Split] | None
) -> None:
    """Exports a reader from the hub or from a `transformers` folder, without any run.

    `data` is a data set's name and its dev questions, on which the threshold and the confidence are fitted.
    """
    from pipeline.export.preparing import Dev, fit, prepare
    from trainables.inference.answering import predict_split
    from trainables.inference.finishing import measure_cost
    from trainables.scoring.confidence import Confidence

    check_destination(folder, overwrite)
    model = find_model(name)
    if (model / MANIFEST).exists():
        raise InputError(f"{name} is an export already. Name it to `predict` or `Answerer` as it is.")
    with filling(folder, overwrite) as draft:
        _copy(model, draft, options)
        facts, dev = describe_download(name, data), None
        if data is not None:
            dev = Dev(data[1], predict_split(draft, data[1], progress=True))
            fit(draft, dev.predictions, dev.split)
            cost = {} if options.converts else measure_cost(draft, dev.split)
            facts["scores"] = {"dev": Confidence.of(draft).metrics(dev.predictions, dev.split) | cost}
        _finish(draft, facts, prepare(draft, options, dev), options)


def _check_loads(model: Path) -> None:
    """Loads a model that has no checksums of its own, so that a damaged one is not given good ones by the export."""
    from trainables.inference.answering import load_model

    load_model(model)


def _dev_of(run: Run, trial: TrialRecord) -> "Dev | None":
    """Returns dev and the trial's answers on it, or None if either is lost, which does not stop a plain export."""
    from pipeline.export.preparing import Dev
    from trainables.inference.answering import DamagedSpans, saved_spans

    if not run.has_questions:
        return None
    try:
        predictions = saved_spans(run.trial_folder(trial.phase.study, trial.number), run.dataset.key)
    except DamagedSpans as error:
        warn(f"{error}, so nothing is measured or fitted on dev for this export.")
        return None
    return None if predictions is None else Dev(run.dataset.split("dev"), predictions, is_refit(run, trial))


def _copy(model: Path, folder: Path, options: ExportOptions) -> None:
    from pipeline.export.preparing import check_convertible

    if options.converts:
        check_convertible(model)
    for name, file in files_in(model).items():
        if name != CACHE_RECORD:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            # Only the content is copied, as safetensors leaves its files readable by their owner alone.
            shutil.copyfile(file, folder / name)


def _finish(folder: Path, facts: dict[str, Any], prepared: dict[str, Any], options: ExportOptions) -> None:
    from pipeline.export.card import model_card

    facts = facts | {"export": describe_model(folder) | prepared}
    (folder / CARD).write_text(model_card(facts), encoding="utf-8")
    if options.mlflow:
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # MLflow reads this as it is imported.
        from pipeline.export.mlflow_format import write_mlflow_model

        write_mlflow_model(folder)
    write_manifest(folder, facts)


def is_exportable(stage: str) -> bool:
    """Tells whether a stage's models answer questions and load without a user's code, which is never imported here."""
    return stage in BUILT_IN and isinstance(find_stage(stage), AnsweringStage)


def find_winner(run: Run, max_latency: float | None = None) -> TrialRecord:
    """Returns the run's winner or, if that is slower than `max_latency`, the best trial that is fast enough."""
    name, phase = list(run.record.definition.phases.items())[-1]
    if phase.stage not in BUILT_IN:
        raise InputError(
            f"run '{run.name}' ends in your own stage '{phase.stage}', whose model only your code can load. "
            f"Take its files from the winner's folder under {run.storage / 'trials'}."
        )
    if not is_exportable(phase.stage):
        raise InputError(
            f"run '{run.name}' only pretrains, so its winner answers no questions. "
            f"Export a run that finetunes it, with `encoder: run:{run.name}` as its input."
        )

    from pipeline.store.study import read_phases  # It imports Optuna, and input errors must be quick.
    from pipeline.store.winner import run_winner

    phases = read_phases(run)
    best: TrialRecord | None = run_winner(run, phases)
    if best is None:
        raise InputError(
            f"run '{run.name}' has no winner yet: no trial of its last phase, '{name}', is complete. "
            "Wait for the search, or repeat its command to go on with it."
        )
    if max_latency is not None:
        best = _best_within(run, phases, best, max_latency)
    if any(trial.state == "running" for trial in phases[name]):
        warn(f"'{name}' has unfinished trials. {best.name} is the best so far.")
    return best


def _best_within(run: Run, phases: Trials, best: TrialRecord, limit: float) -> TrialRecord:
    """Returns the best kept trial that answers within `limit` milliseconds.

    Every phase counts, so that a solver can stand in for its ensemble, and a download for a larger model.
    """
    from pipeline.store.winner import best_trained

    ranking = (best_trained(run, phases) or best).phase

    def rank(trial: TrialRecord) -> tuple[bool, bool, float]:
        """Ranks a trial. One that lacks the last phase's ranking metric comes after those that have it."""
        has_metric = ranking.rank_by in trial.metrics
        return (
            trial.key == best.key,
            has_metric,
            ranking.final_score(trial.metrics) if has_metric else trial.metrics["f1"],
        )

    others = [each for trials in phases.values() for each in trials if each.state == "complete"]
    timed = [each for each in (best, *others) if is_exportable(each.phase.stage) and "latency_ms" in each.metrics]
    timed.sort(key=rank, reverse=True)
    kept = [each for each in timed if run.trial_folder(each.phase.study, each.number).model.is_dir()]
    if not kept:
        raise InputError(f"run '{run.name}' keeps no trial with a recorded latency. Export it without --max-latency.")
    within = [each for each in timed if each.metrics["latency_ms"] <= limit]
    chosen = next((each for each in within if each in kept), None)
    if chosen is None:
        fastest = min(kept, key=lambda each: each.metrics["latency_ms"])
        raise InputError(
            f"run '{run.name}' keeps no trial that answers within {limit:g} ms. The fastest, {fastest.name}, takes "
            f"{fastest.metrics['latency_ms']:.1f} ms. Allow more, or try --int8."
        )
    if chosen is not within[0]:
        warn(f"{within[0].name} is within {limit:g} ms and scored higher, but its model was not kept.")
    notify(f"{chosen.name} took {chosen.metrics['latency_ms']:.1f} ms a question.")
    return chosen


def describe(run: Run, trial: TrialRecord) -> dict[str, Any]:
    """Returns the facts about a trial that go into its card and `export.json`.

    `inputs` holds the same for each trial that this one began from, or only the names if that trial's run is gone.
    """
    definition, label = run.record.definition, run.record.data_label
    return {
        "run": run.name,
        "trial": trial.name,
        "stage": trial.phase.stage,
        "scale": definition.scale,
        "seed": definition.seed,
        "data": {
            "name": _without_path(label),
            "is_sample": run.record.is_sample,
            "fingerprint": definition.data,
            "max_questions": definition.max_questions,
            "splits": run.record.data_counts,
        },
        "examples": trial.examples,
        "searched": trial.phase.searched,
        "settings": _settings_without_paths(trial),
        "telling": _notable_settings(trial),
        "scores": {"dev": trial.metrics, "test": run.record.test_scores.get(trial.key)},
        "inputs": {role: _describe_parent(run, trial, name) for role, name in trial.phase.parents.items()},
    }


def describe_download(name: str, data: tuple[str, Split] | None) -> dict[str, Any]:
    """Returns the facts about a download. `data` is the name and the dev questions that it is fitted on, if any."""
    facts: dict[str, Any] = {"download": _without_path(name), "scores": {}}
    if data is not None:
        label, dev = data
        facts["data"] = {"name": _without_path(label), "is_sample": label == "sample", "splits": {"dev": dev.counts()}}
    return facts


def describe_model(folder: Path) -> dict[str, Any]:
    """Returns the facts that a model's own files give: its size, its answering rule and its base models."""
    from trainables.inference.finishing import megabytes
    from trainables.scoring.calibration import CALIBRATION_RECORD

    record = ModelRecord.read(folder)
    parts = [ModelRecord.read(each.parent) for each in sorted(folder.rglob(MODEL_RECORD))]
    bases = [part.shape.get("hub", {}).get("spantune", {}).get("base_model") for part in parts]
    return {
        "megabytes": megabytes(folder),
        "rule": record.rule,
        "is_calibrated": (folder / CALIBRATION_RECORD).exists(),
        "is_plain_transformers": record.kind == TRANSFORMERS_SOLVER and not (folder / ONNX_FILE).exists(),
        "base_models": list({base["name"]: base for base in bases if base}.values()),
    }


def _without_path(label: str) -> str:
    return label if label.startswith("hf:") else PurePath(label).name or label


def _notable_settings(trial: TrialRecord) -> list[str]:
    """Names the settings that had an effect, and were searched or are not at their stage's defaults."""
    config = trial.config
    if trial.phase.stage not in BUILT_IN:
        return list(config)
    config_type = find_stage(trial.phase.stage).config_type
    defaults = {key: each.default for key, each in config_type.model_fields.items()}
    # A setting with a value for each input is stored as KEY_1, KEY_2 and so on.
    changed = [key for key in config if config[key] != defaults.get(key, defaults.get(key.rpartition("_")[0]))]
    conditions = conditions_of(config_type, {})
    return [key for key in config if (key in trial.params or key in changed) and is_used(key, config, conditions)]


def _settings_without_paths(trial: TrialRecord) -> dict[str, Any]:
    """Returns the trial's settings, with each local path cut to its last part."""
    fetched = find_stage(trial.phase.stage).resources if trial.phase.stage in BUILT_IN else {}

    def is_path(key: str, value: object) -> bool:
        return isinstance(value, str) and value.startswith(("/", "~", ".") if key in fetched else ("/", "~"))

    return {key: PurePath(value).name if is_path(key, value) else value for key, value in trial.config.items()}


def _describe_parent(run: Run, child: TrialRecord, name: str) -> dict[str, Any]:
    from pipeline.store.study import read_phases  # It imports Optuna, and input errors must be quick.

    other_run, _, trial_name = name.rpartition("/")
    with suppress(InputError):
        if owner := run.home.open_run(other_run) if other_run else run:
            for trial in (trial for trials in read_phases(owner).values() for trial in trials):
                # Another run may have been started afresh since, and then the name is a later trial's.
                if trial.name == trial_name and (owner is run or trial.started < child.started):
                    return describe(owner, trial)
    return {"run": other_run or run.name, "trial": trial_name}

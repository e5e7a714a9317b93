"""Writes a trial's model or a download, with its card and its manifest, into a new folder."""

import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.export.destination import check_destination, filling
from pipeline.export.facts import describe, describe_download, describe_model
from pipeline.export.options import AS_IT_IS, ExportOptions
from pipeline.export.winner import find_winner
from pipeline.notices import warn
from pipeline.store.overlap import is_refit
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord
from trainables.core.checksums import files_in
from trainables.core.errors import InputError
from trainables.core.storage import CACHE_RECORD
from trainables.datasets.examples import Split
from trainables.inference.locating import find_model
from trainables.inference.manifest import CARD, MANIFEST, check_model, write_manifest

if TYPE_CHECKING:
    from pipeline.export.preparing import Dev


def export_winner(run: Run, folder: Path, overwrite: bool, options: ExportOptions = AS_IT_IS) -> TrialRecord:
    """Exports a run's winner to the folder that the user named, and returns the trial that was exported."""
    if folder.is_relative_to(run.storage.resolve() / "trials"):
        raise InputError(f"{folder} lies among the trials' own files. Name a folder outside {run.storage}.")
    check_destination(folder, overwrite)
    best = find_winner(run, options.max_latency)
    with filling(folder, overwrite) as draft:
        write_export(run, best, draft, options)
    return best


def write_export(run: Run, trial: TrialRecord, folder: Path, options: ExportOptions = AS_IT_IS) -> None:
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
    from pipeline.export.preparing import Dev, fit, predictions_on, prepare
    from trainables.inference.confidence import Confidence
    from trainables.inference.finishing import measure_cost

    check_destination(folder, overwrite)
    model = find_model(name)
    if (model / MANIFEST).exists():
        raise InputError(f"{name} is an export already. Name it to `predict` or `Answerer` as it is.")
    with filling(folder, overwrite) as draft:
        _copy(model, draft, options)
        facts, dev = describe_download(name, data), None
        if data is not None:
            dev = Dev(data[1], predictions_on(draft, data[1]))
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
    from trainables.inference.saved_spans import DamagedSpans, saved_spans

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

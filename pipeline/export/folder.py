"""Chooses the model to export, which is a run's winner or a download, and refuses what cannot be exported.

Input errors must be quick, so `preparing`, which writes the export, is imported only once these checks have passed.
"""

import math
from pathlib import Path

from pipeline.export.destination import check_destination, filling
from pipeline.export.labelled import Labelled, without_learned
from pipeline.export.latency import Missed, export_within
from pipeline.export.options import ExportOptions
from pipeline.notices import warn
from pipeline.store.front import LATENCY
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord, Trials
from trainables.core.errors import InputError
from trainables.core.stage import BUILT_IN, find_stage
from trainables.inference.model_folders import MANIFEST, find_model
from trainables.stages.base import AnsweringStage


def export_winner(
    run: Run, folder: Path, overwrite: bool, options: ExportOptions, data: Labelled | None = None
) -> TrialRecord:
    """Exports a run's winner, or its best trial within a latency, and returns the trial that was exported.

    With `data`, the threshold and the confidence are fitted on those questions in place of the run's dev.
    """
    if folder.is_relative_to(run.storage.resolve() / "trials"):
        raise InputError(f"{folder} lies among the trials' own files. Name a folder outside {run.storage}.")
    check_destination(folder, overwrite)
    best, phases = _find_winner(run)

    def export(trial: TrialRecord, most_milliseconds: float = math.inf) -> float | None:
        """Exports the trial, and returns its latency if that was measured. If it is too slow, raises Missed."""
        unseen = without_learned(data, run, trial) if data else None

        from pipeline.export.preparing import write_export

        with filling(folder, overwrite) as draft:
            latency: float | None = write_export(run, trial, draft, options, unseen).get("cost", {}).get(LATENCY)
            if latency and latency > most_milliseconds:
                raise Missed(latency)
        return latency

    if options.max_latency is None:
        export(best)
        return best
    answering = {name: [each for each in trials if is_exportable(each.phase.stage)] for name, trials in phases.items()}
    return export_within(run, answering, best, options, data.split if data else None, export)


def export_download(name: str, folder: Path, overwrite: bool, options: ExportOptions, data: Labelled | None) -> None:
    """Exports a reader from the hub or from a `transformers` folder, without any run.

    The threshold and the confidence are fitted on `data`, if that is given.
    """
    check_destination(folder, overwrite)
    model = find_model(name)
    if (model / MANIFEST).exists():
        raise InputError(f"{name} is an export already. Name it to `predict` or `Answerer` as it is.")

    from pipeline.export.preparing import write_download

    with filling(folder, overwrite) as draft:
        write_download(name, model, draft, options, data)


def is_exportable(stage: str) -> bool:
    """Tells whether a stage's models answer questions and load without a user's code, which is never imported here."""
    return stage in BUILT_IN and isinstance(find_stage(stage), AnsweringStage)


def _find_winner(run: Run) -> tuple[TrialRecord, Trials]:
    """Returns the run's winner, and the trials of all its phases."""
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
    best = run_winner(run, phases)
    if best is None:
        raise InputError(
            f"run '{run.name}' has no winner yet: no trial of its last phase, '{name}', is complete. "
            "Wait for the search, or repeat its command to go on with it."
        )
    if any(trial.state == "running" for trial in phases[name]):
        warn(f"'{name}' has unfinished trials. {best.name} is the best so far.")
    return best, phases

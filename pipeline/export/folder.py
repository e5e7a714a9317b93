"""Chooses the model to export, which is a run's winner or a download, and refuses what cannot be exported.

Input errors must be quick, so `preparing`, which writes the export, is imported only once these checks have passed.
"""

from pathlib import Path

from pipeline.export.destination import check_destination, filling
from pipeline.export.options import ExportOptions
from pipeline.notices import notify, warn
from pipeline.store.front import LATENCY, best_within, front_of
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord, Trials
from trainables.core.errors import InputError
from trainables.core.stage import BUILT_IN, find_stage
from trainables.datasets.examples import Split
from trainables.inference.model_folders import MANIFEST, find_model
from trainables.stages.base import AnsweringStage


def export_winner(run: Run, folder: Path, overwrite: bool, options: ExportOptions) -> TrialRecord:
    """Exports a run's winner to the folder that the user named, and returns the trial that was exported."""
    if folder.is_relative_to(run.storage.resolve() / "trials"):
        raise InputError(f"{folder} lies among the trials' own files. Name a folder outside {run.storage}.")
    check_destination(folder, overwrite)
    best = _find_winner(run, options.max_latency)

    from pipeline.export.preparing import write_export

    with filling(folder, overwrite) as draft:
        write_export(run, best, draft, options)
    return best


def export_download(
    name: str, folder: Path, overwrite: bool, options: ExportOptions, data: tuple[str, Split] | None
) -> None:
    """Exports a reader from the hub or from a `transformers` folder, without any run.

    `data` is a data set's name and its dev questions, on which the threshold and the confidence are fitted.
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


def _find_winner(run: Run, max_latency: float | None) -> TrialRecord:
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


def _from_front(run: Run, phases: Trials, limit: float) -> TrialRecord:
    """Returns the model with the best F1 within `limit` milliseconds, of a run that has kept its whole front."""
    front = front_of(phases)
    if (chosen := best_within(front, limit)) is None:
        raise InputError(
            f"run '{run.name}' has no model that answers within {limit:g} ms. The fastest, {front[0].name}, takes "
            f"{front[0].metrics[LATENCY]:.1f} ms. Allow more, or search again with --max-latency {limit:g}."
        )
    notify(f"{chosen.name} took {chosen.metrics[LATENCY]:.1f} ms a question.")
    return chosen


def _best_within(run: Run, phases: Trials, best: TrialRecord, limit: float) -> TrialRecord:
    """Returns the best kept trial that answers within `limit` milliseconds.

    Every phase counts, so that a solver can stand in for its ensemble, and a download for a larger model.
    """
    from pipeline.store.winner import best_trained

    ranking = (best_trained(run, phases) or best).phase
    if ranking.trades_for_speed:
        return _from_front(run, phases, limit)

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
            f"{fastest.metrics['latency_ms']:.1f} ms. Allow more, or make a faster model with "
            f"`spantune search shrink --set teacher=run:{run.name} --max-latency {limit:g} --name NAME`."
        )
    if chosen is not within[0]:
        warn(f"{within[0].name} is within {limit:g} ms and scored higher, but its model was not kept.")
    notify(f"{chosen.name} took {chosen.metrics['latency_ms']:.1f} ms a question.")
    return chosen

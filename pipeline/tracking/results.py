"""Logs the end of a search to MLflow: the verdict, the report and the winner. Every step can be repeated."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric
from mlflow.entities import Run as MlflowRun

from pipeline.formatting import without_passwords
from pipeline.notices import warn
from pipeline.store.front import front_of
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord, Trials
from pipeline.store.winner import Winner
from pipeline.tracking.connecting import is_unsupported
from pipeline.tracking.descriptions import describe_results
from pipeline.tracking.registry import log_winner, needs_registering
from pipeline.tracking.view import NOTE_TAG, REPORT, WINNER_TAG, as_text, millis
from pipeline.views.leaderboard import COSTS
from trainables.core.checksums import fingerprint

RESULTS_TAG = "spantune.results"
"""The tag that says which state of the search was logged. It is set last, so after a kill all is written again."""
REFUSED_TAG = "spantune.refused"
"""The tag that lists what the tracker would not take. The user has been told, so later tries are silent."""
THE_REPORT, THE_MODEL = "the report", "the winner's model"


def log_results(
    client: MlflowClient,
    experiment_id: str,
    run: Run,
    phases: Trials,
    best: Winner,
    winners_run_id: str,
    existing: MlflowRun | None,
) -> str | None:
    """Logs the verdict and the report in an MLflow run named "search", and registers the winner's model.

    `existing` is that run if an earlier start made it. Only what is out of date, was refused or has been deleted is
    written again. It returns the id of that run, or None if the tracker would not keep the report.
    """
    trials = [trial for each in phases.values() for trial in each]
    assert run.record.verdict is not None
    verdict = run.record.verdict.model_dump()
    state = fingerprint([verdict, best.key, [(trial.key, trial.state) for trial in trials]])
    tags = existing.data.tags if existing else {}
    is_current, refused_before = tags.get(RESULTS_TAG) == state, tags.get(REFUSED_TAG, "")
    if existing and is_current:
        run_id: str = existing.info.run_id
    else:
        run_id = _log_search(client, experiment_id, run, phases, best, existing)

    def write_report() -> None:
        if not is_current or THE_REPORT in refused_before:
            from pipeline.report.page import render_report  # It imports matplotlib, which is slow.

            client.log_text(run_id, without_passwords(render_report(run)), REPORT)

    def write_model() -> None:
        if not is_current or needs_registering(client, best, winners_run_id):
            log_winner(client, run, best, winners_run_id, is_new=not is_current)

    refused = []
    for what, write in {THE_REPORT: write_report, THE_MODEL: write_model}.items():
        try:
            write()
        except Exception as error:
            if not is_unsupported(error):
                raise
            refused.append(what)
            if what not in refused_before:
                warn(_refusal(what, error))
    with_report = None if THE_REPORT in refused else run_id
    if client.get_experiment(experiment_id).tags.get(WINNER_TAG) != winners_run_id:
        client.set_experiment_tag(experiment_id, WINNER_TAG, winners_run_id)
    if not is_current or ", ".join(refused) != refused_before:
        client.set_experiment_tag(experiment_id, NOTE_TAG, describe_results(run, best, experiment_id, with_report))
        if refused or refused_before:
            client.set_tag(run_id, REFUSED_TAG, ", ".join(refused))
        client.set_tag(run_id, RESULTS_TAG, state)
    return with_report


def _log_search(
    client: MlflowClient, experiment_id: str, run: Run, phases: Trials, best: TrialRecord, existing: MlflowRun | None
) -> str:
    """Writes the MLflow run "search", with the verdict and any front, and returns its id."""
    assert run.record.verdict is not None
    front, trials = front_of(phases), [best, *(trial for each in phases.values() for trial in each)]
    if existing and front:  # MLflow cannot drop a point of an earlier front.
        client.delete_run(existing.info.run_id)
        existing = None
    run_id = _log_verdict(client, experiment_id, run, run.record.verdict.model_dump(), trials, existing)
    client.set_tag(run_id, "winner", as_text(best.name))
    for step, trial in enumerate(front):  # MLflow can draw one of these against another.
        points = (Metric(f"front_{name}", trial.metrics[name], millis(time.time()), step) for name in ("f1", *COSTS))
        client.log_batch(run_id, list(points))
    return run_id


def _log_verdict(
    client: MlflowClient,
    experiment_id: str,
    run: Run,
    verdict: Mapping[str, Any],
    trials: list[TrialRecord],
    existing: MlflowRun | None,
) -> str:
    """Logs this verdict's figures in place of any earlier one's, and returns the id of the run "search"."""
    figures = dict(_figures(verdict, "verdict"))
    if existing and {key for key in existing.data.metrics if not key.startswith("front_")} - figures.keys():
        client.delete_run(existing.info.run_id)  # MLflow cannot drop a metric.
        existing = None
    start = millis(min(trial.started for trial in trials))
    run_id: str = (existing or client.create_run(experiment_id, start, {RESULTS_TAG: ""}, "search")).info.run_id
    client.set_terminated(run_id, "FINISHED", millis(max(e.time for trial in trials for e in trial.entries)))
    # Of two values with one step and one timestamp, MLflow shows the larger and not the later.
    now, shown = millis(time.time()), existing.data.metrics if existing else {}
    client.log_batch(run_id, [Metric(key, value, now, 0) for key, value in figures.items() if shown.get(key) != value])
    return run_id


def _figures(values: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, float]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _figures(value, f"{prefix}_{key}")
        elif isinstance(value, float):
            yield f"{prefix}_{key}", value


def _refusal(what: str, error: Exception) -> str:
    cause = " ".join(str(error).split())[:150] or type(error).__name__
    action, command = ("keep", "report") if what == THE_REPORT else ("register", "export")
    return f"this MLflow does not {action} {what} ({cause}). It has every score; `spantune {command}` works."

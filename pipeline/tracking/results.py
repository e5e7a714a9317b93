"""Logs the end of a search to MLflow: the verdict, the report and the winner's model."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric
from mlflow.entities import Run as MlflowRun

from pipeline.formatting import markdown_code, without_passwords
from pipeline.notices import warn
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord, Trials
from pipeline.tracking.connecting import is_unsupported
from pipeline.tracking.model import log_winner
from pipeline.tracking.view import NOTE_TAG, as_text, describe, leaderboard_page, millis
from pipeline.views.leaderboard import define
from trainables.core.storage import fingerprint

RESULTS_TAG = "spantune.results"
"""The tag that says which state of the search was logged. It is set last, so after a kill all is written again."""
REFUSED_TAG = "spantune.refused"
"""The tag that lists what the tracker would not take. The user has been told, so later tries are silent."""
REPORT = "report.html"


def log_results(
    client: MlflowClient,
    experiment_id: str,
    run: Run,
    phases: Trials,
    best: TrialRecord,
    winners_run_id: str,
    existing: MlflowRun | None,
) -> None:
    """Logs the verdict and the report in an MLflow run named "search", and registers the winner's model.

    `existing` is that run if an earlier start made it. Only what is out of date or was refused is written again.
    """
    trials = [trial for each in phases.values() for trial in each]
    assert run.record.verdict is not None
    verdict = run.record.verdict.model_dump()
    state = fingerprint([verdict, best.key, [(trial.key, trial.state) for trial in trials]])
    tags = existing.data.tags if existing else {}
    is_current, refused_before = tags.get(RESULTS_TAG) == state, tags.get(REFUSED_TAG, "")
    if is_current and not refused_before:
        return
    from pipeline.report.page import render_report  # It imports matplotlib, which is slow.

    run_id = _log_verdict(client, experiment_id, run, verdict, [best, *trials], existing)
    client.set_tag(run_id, "winner", as_text(best.name))
    writes = {
        "the report": lambda: client.log_text(run_id, without_passwords(render_report(run)), REPORT),
        "the winner's model": lambda: log_winner(client, run, best, winners_run_id),
    }
    refused = []
    for what, write in writes.items():
        try:
            if not is_current or what in refused_before:
                write()
        except Exception as error:
            if not is_unsupported(error):
                raise
            refused.append(what)
            if what not in refused_before:
                warn(_refusal(what, error))
    client.set_experiment_tag(experiment_id, NOTE_TAG, _description(run, best, experiment_id, run_id, refused))
    if refused or refused_before:
        client.set_tag(run_id, REFUSED_TAG, ", ".join(refused))
    client.set_tag(run_id, RESULTS_TAG, state)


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
    if existing and existing.data.metrics.keys() - figures.keys():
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


def _description(run: Run, best: TrialRecord, experiment_id: str, run_id: str, refused: list[str]) -> str:
    report = f" [Read its report](#/experiments/{experiment_id}/runs/{run_id}/artifacts/{REPORT})."
    return (
        f"{describe(run)} The winner is {markdown_code(best.name)}.{'' if 'the report' in refused else report} "
        f"[Open its leaderboard]({leaderboard_page(experiment_id)}).\n\n{define(best.metrics)}"
    )


def _refusal(what: str, error: Exception) -> str:
    cause = " ".join(str(error).split())[:150] or type(error).__name__
    action, command = ("keep", "report") if what == "the report" else ("register", "export")
    return f"this MLflow does not {action} {what} ({cause}). It has every score; `spantune {command}` works."

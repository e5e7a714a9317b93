"""The end of a search in MLflow: the winner's model, and a run of the search's own with the verdict and the report."""

from collections.abc import Mapping, Sequence

from mlflow import MlflowClient
from mlflow.entities import Metric
from mlflow.entities import Run as MlflowRun

from pipeline.formatting import without_passwords
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord
from pipeline.tracking.view import NOTE_TAG, describe
from trainables.core.storage import fingerprint

RESULTS_TAG = "spantune.results"
"""Which state of the search the run describes. It is set last, so a kill before that has all written again."""
REPORT = "report.html"
VERDICT_METRICS = ("winner_f1", "default_f1", "gain", "low", "high")


def log_results(
    client: MlflowClient,
    experiment_id: str,
    run: Run,
    phases: Mapping[str, Sequence[TrialRecord]],
    winners_run_id: str,
    existing: MlflowRun | None,
) -> None:
    verdict, trials = run.record.verdict, [trial for each in phases.values() for trial in each]
    state = fingerprint([verdict, [(trial.key, trial.state) for trial in trials]])
    if existing and existing.data.tags[RESULTS_TAG] == state:
        return
    from pipeline.report.page import render_report  # both are slow to import
    from pipeline.tracking.model import log_winner

    best, start = list(phases.values())[-1][0], int(1000 * min(trial.started for trial in trials))
    end = int(1000 * max(entry.time for trial in trials for entry in trial.entries))
    run_id = (existing or client.create_run(experiment_id, start, {RESULTS_TAG: ""}, "search")).info.run_id
    client.set_terminated(run_id, "FINISHED", end)
    client.log_batch(run_id, [Metric(f"verdict_{k}", verdict[k], end, 0) for k in VERDICT_METRICS if k in verdict])
    client.set_tag(run_id, "winner", best.name)
    client.log_text(run_id, without_passwords(render_report(run)), REPORT)
    page = f"#/experiments/{experiment_id}/runs/{run_id}/artifacts/{REPORT}"
    client.set_experiment_tag(experiment_id, NOTE_TAG, f"{describe(run)}. [Read its report]({page}).")
    log_winner(client, run, best, winners_run_id)
    client.set_tag(run_id, RESULTS_TAG, state)

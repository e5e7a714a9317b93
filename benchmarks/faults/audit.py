"""Compares a search that has ended with what was known of it before each kill."""

import re
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from mlflow.entities import ViewType

from pipeline.engine.opening import PhaseOpener
from pipeline.plan.planning import Plan
from pipeline.store.runs import Run
from pipeline.store.study import open_storage, read_phases
from pipeline.store.tracker import Tracker
from pipeline.store.trials import TrialRecord
from pipeline.tracking.connecting import connect
from pipeline.tracking.experiment import STATUS
from pipeline.tracking.view import RUN_TAG, TRIAL_TAG
from trainables.core.reports import Report
from trainables.core.stage import TrialFolder

TIMED = re.compile("time|latency")
"""Matches the metrics that are timings, which no two runs share."""


def trials_of(run: Run | None) -> list[TrialRecord]:
    """Returns the trials of all phases, or none if the run has not been stored yet."""
    return [trial for phase in read_phases(run).values() for trial in phase] if run else []


def lost_trials(seen: Sequence[TrialRecord], final: Sequence[TrialRecord], asked: int) -> int:
    """Counts the trials that are missing or came to nothing, or no longer hold what they held before a kill."""
    by_key = {trial.key: trial for trial in final}

    def is_kept(before: TrialRecord) -> bool:
        after = by_key.get(before.key)
        if after is None or after.entries[: len(before.entries)] != before.entries:
            return False
        return before.state in ("running", after.state) and before.params == after.params

    lost = {trial.key for trial in seen if not is_kept(trial)}
    lost |= {trial.key for trial in final if trial.state not in ("complete", "pruned")}
    return max(len(lost), asked - len(final))


def mlflow_faults(run: Run, tracker: Tracker) -> Counter[str]:
    """Counts the MLflow runs and model versions that are duplicated, missing or different from the study."""
    client = connect(tracker)
    experiments = client.search_experiments(filter_string=f"tags.`{RUN_TAG}` = '{run.record.id}'")
    runs = client.search_runs([each.experiment_id for each in experiments], run_view_type=ViewType.ALL)
    found = {(each.data.tags.get(TRIAL_TAG), each.info.status, _latest_f1(each.data.metrics)) for each in runs}
    expected = {(trial.key, STATUS[trial.state], trial.metrics.get("f1")) for trial in trials_of(run)}
    params = {each.data.tags.get(TRIAL_TAG): each.data.params for each in runs}
    misstated = [
        trial
        for trial in trials_of(run)
        if any(params.get(trial.key, {}).get(key) != str(value) for key, value in trial.params.items())
    ]
    versions = len(client.search_model_versions(f"name = '{run.name}'"))
    return Counter(
        duplicate_runs=len(runs) - len({key for key, _, _ in found}) + max(0, versions - 1),
        stale_runs=len(expected - found) + (not versions),
        wrong_parameters=len(misstated),
    )


def _latest_f1(metrics: Mapping[str, float]) -> float | None:
    """Returns the F1 that MLflow has of a complete trial, or of another at its last rung."""
    return metrics.get("f1", metrics.get("rung_f1"))


def changed_results(plan: Plan, interrupted: set[str]) -> int:
    """Trains each interrupted trial again without a break, as far as it got, and counts those whose reports differ."""
    phases, changed = read_phases(plan.run), 0
    for name, trials in phases.items():
        phase = PhaseOpener(plan, open_storage(plan.run)).open_searched(name, phases)
        for trial in (each for each in trials if each.key in interrupted):
            job = phase.job_of(trial)
            with tempfile.TemporaryDirectory() as folder:
                unbroken = replace(job, trial=replace(job.trial, folder=TrialFolder(Path(folder)))).run()
                expected = [_outcome(report) for report in islice(unbroken, len(trial.entries))]
            changed += expected != [_outcome(entry.report) for entry in trial.entries]
    return changed


def _outcome(report: Report) -> tuple[object, ...]:
    return report.kind, report.examples, {name: x for name, x in report.metrics.items() if not TIMED.search(name)}

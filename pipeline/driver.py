"""Takes a run through its phases."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from optuna.storages import BaseStorage

from pipeline.budget import Budget
from pipeline.display.messages import describe_counts, duration, say
from pipeline.display.progress import show_progress
from pipeline.errors import SearchFailed
from pipeline.failures import FIRST_FEW, first_few_failed_alike
from pipeline.parents import phases_to_rerun
from pipeline.phase_run import PhaseRun
from pipeline.planning import Plan, check_same_definition
from pipeline.store.runs import Run
from pipeline.store.study import open_storage, read_phases
from pipeline.store.trials import TrialRecord, ranked, winner
from pipeline.tracking.address import HOME
from pipeline.tracking.mirror import Mirror
from pipeline.verdict.edges import edge_warnings
from pipeline.verdict.judging import Compute, give_verdict
from pipeline.verdict.reruns import Rerun
from trainables.errors import InputError
from trainables.stages.registry import find_stage

Executor = Callable[[PhaseRun], None]


def drive(
    plan: Plan,
    execute: Executor,
    defaults_only: bool = False,
    compute: Compute = lambda work: work(),
    logs_results: bool = False,
) -> Run:
    """`logs_results` adds the winner's model and the report to the trials in MLflow."""
    home, name = plan.run.home, plan.run.name
    with home.lock_run(name):
        # Read again under the lock: another driver may have worked on it since the plan was made.
        run = home.open_run(name) or plan.run
        check_same_definition(run, plan.run.record.definition, plan.run.record.data_label)
        if defaults_only and any(len(trials) > 1 for trials in read_phases(run).values()):
            raise InputError(f"run '{name}' holds a search. Pass another --name to train the defaults alone.")
        if plan.tracker:
            run.record.tracking_uri = None if plan.tracker.uri == HOME else plan.tracker.stored
        run.save()
        say(f"Run '{name}' at the {run.record.definition['scale']} scale, on {run.data_description}")
        for split, counts in run.record.data_counts.items():
            say(f"  {split}: {describe_counts(counts)}")
        try:
            storage = open_storage(run)
            with Mirror(run, plan.tracker, plan.ends_at) as mirror:
                _run_phases(replace(plan, run=run), storage, execute, compute, mirror)
                if logs_results:
                    mirror.submit_results()
        except KeyboardInterrupt:
            say("Nothing is lost: the same command goes on from each trial's last rung.")
            raise
    if plan.ends_at and time.time() > plan.ends_at:
        say(f"warning: {duration(time.time() - plan.ends_at)} over --hours. Set-up and scoring cannot be cut short.")
    return run


def run_in_process(phase: PhaseRun) -> None:
    """One trial after another, with no pruning."""
    while phase.waiting:
        number, job = phase.next_job()
        for report in job.run():
            phase.record(number, report)
            if phase.study.trials[number].state != "running":
                break


def _run_phases(plan: Plan, storage: BaseStorage, execute: Executor, compute: Compute, mirror: Mirror) -> None:
    run, phases = plan.run, plan.search.phases
    to_rerun = phases_to_rerun(plan.search) if plan.confirm else []
    budget = Budget(plan.ends_at, [phases[name].time_share for name in (*phases, *to_rerun)], plan.confirm)
    searched: dict[str, list[TrialRecord]] = {}
    rerun: dict[str, list[TrialRecord]] = {}
    with show_progress(plan) as progress:

        def on_change(phase: PhaseRun, trial: TrialRecord) -> None:
            mirror.submit(phase.study, trial)
            progress.update(phase, trial)

        def work_through(phase: PhaseRun) -> list[TrialRecord]:
            if phase.waiting:
                progress.begin(phase)
                execute(phase)
            return list(phase.study.trials.values())

        for name in phases:
            phase = PhaseRun(plan, name, searched, storage, on_change, budget.next_allowance())
            _make_current(run, name, phase.study.info.study)
            mirror.submit_all(phase.study)
            searched[name] = work_through(phase)
            best = _winner_of(phase)
            if phase.is_out_of_time:
                _keep_ended(run, phase)
            for warning in edge_warnings(best, phase.phase.space) if len(searched[name]) > 1 else ():
                say(warning)
        _score_on_test(plan, best, compute)
        mirror.submit(phase.study, best)
        if any(ranked(trials)[0].number for trials in searched.values()):  # or both sides would be the defaults
            for name in to_rerun:
                again = Rerun(plan, name, searched, dict(rerun), storage, progress.update, budget.next_allowance())
                rerun[name] = work_through(again)
        give_verdict(plan, searched, rerun, compute)


def _make_current(run: Run, phase: str, study: str) -> None:
    if run.record.studies.get(phase) != study:
        if replaced := winner(read_phases(run).get(phase, [])):
            say(
                f"'{phase}' starts afresh from a new input. Its best so far had {replaced.metrics['f1']:.2f} F1, "
                f"and stays in {run.trial_folder(replaced.phase.study, replaced.number).model}"
            )
        names = list(run.record.definition["phases"])
        # The studies of later phases may have followed a winner that no longer is one.
        run.record.studies = {name: run.record.studies[name] for name in names[: names.index(phase)]} | {phase: study}
        run.save()


def _keep_ended(run: Run, phase: PhaseRun) -> None:
    """Or the same command would go on with it, and a new winner would throw the later phases away."""
    info, asked = phase.study.info, phase.phase.trials
    run.record.out_of_time[info.study] = max(asked, run.record.out_of_time.get(info.study, 0))
    run.save()
    say(f"--hours ended '{info.name}' after {len(phase.study.trials)} of {asked} trials. A higher --trials extends it.")


def _winner_of(phase: PhaseRun) -> TrialRecord:
    trials, name = list(phase.study.trials.values()), phase.study.info.name
    if phase.waiting or any(trial.state == "running" for trial in trials):
        raise SearchFailed(f"phase '{name}' stopped early. The same command goes on with it.")
    if best := winner(trials):
        return best
    first = next((trial for trial in trials if trial.error), trials[0])
    stop = f"the first {FIRST_FEW} trials failed alike, so " if first_few_failed_alike(phase.study.trials) else ""
    raise SearchFailed(
        f"{stop}no trial of phase '{name}' finished. Once the cause is mended, the same command tries again.\n"
        f"{first.name} {first.state}: {first.error}".rstrip()
    )


def _score_on_test(plan: Plan, best: TrialRecord, compute: Compute) -> None:
    """Only once it is chosen does the winner see the test split, with the threshold that it has from dev."""
    run = plan.run
    if "test" in run.record.data_counts and best.key not in run.record.test_scores:
        model = run.existing_model(best.phase.study, best.number)
        if scores := compute(partial(find_stage(best.phase.stage).score, model, plan.dataset, "test")):
            run.record.test_scores[best.key] = scores
            run.save()

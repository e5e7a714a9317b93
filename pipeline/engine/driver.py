"""Takes a run through its phases."""

from collections.abc import Callable
from functools import partial

from pipeline.engine.budget import Budget
from pipeline.engine.events import Listen, PhaseOpened, RunFinished, RunStarted, TrialChanged, WinnerChosen
from pipeline.engine.failures import FIRST_FEW, first_few_failed_alike
from pipeline.engine.phase import PhaseRun
from pipeline.engine.reruns import Rerun
from pipeline.engine.verdict import Compute, give_verdict
from pipeline.errors import SearchFailed
from pipeline.notices import notify
from pipeline.plan.parents import phases_to_rerun
from pipeline.plan.planning import Plan
from pipeline.store.runs import Run
from pipeline.store.study import open_storage, read_phases
from pipeline.store.trials import TrialRecord, ranked, winner
from pipeline.views.edges import edge_warnings
from trainables.core.registry import find_stage

Execute = Callable[[PhaseRun], None]
"""Runs all the trials that a phase hands out."""


def drive(plan: Plan, execute: Execute, compute: Compute, listen: Listen) -> None:
    """The run must be stored, and locked by the caller."""
    run, phases = plan.run, plan.search.phases
    listen(RunStarted(run))
    storage = open_storage(run)
    to_rerun = phases_to_rerun(plan.search) if plan.confirm else []
    budget = Budget(plan.ends_at, [phases[name].time_share for name in (*phases, *to_rerun)], plan.confirm)
    searched: dict[str, list[TrialRecord]] = {}
    rerun: dict[str, list[TrialRecord]] = {}

    def on_change(phase: PhaseRun, trial: TrialRecord) -> None:
        listen(TrialChanged(phase, trial))

    def work_through(phase: PhaseRun) -> list[TrialRecord]:
        listen(PhaseOpened(phase))
        if phase.waiting:
            execute(phase)
        return list(phase.study.trials.values())

    for name in phases:
        phase = PhaseRun(plan, name, searched, storage, on_change, budget.next_allowance())
        _make_current(run, name, phase.study.info.study)
        searched[name] = work_through(phase)
        best = _winner_of(phase)
        if phase.is_out_of_time:
            _record_out_of_time(run, phase)
        for warning in edge_warnings(best, phase.phase.space) if len(searched[name]) > 1 else ():
            notify(warning)
    _score_on_test(plan, best, compute)
    listen(WinnerChosen(phase, best))
    if any(ranked(trials)[0].number for trials in searched.values()):  # or both sides would be the defaults
        for name in to_rerun:
            again = Rerun(plan, name, searched, dict(rerun), storage, on_change, budget.next_allowance())
            rerun[name] = work_through(again)
    give_verdict(plan, searched, rerun, compute)
    listen(RunFinished(run))


def _make_current(run: Run, phase: str, study: str) -> None:
    if run.record.studies.get(phase) != study:
        if replaced := winner(read_phases(run).get(phase, [])):
            notify(
                f"'{phase}' starts afresh from a new input. Its best so far had {replaced.metrics['f1']:.2f} F1, "
                f"and stays in {run.trial_folder(replaced.phase.study, replaced.number).model}"
            )
        names = list(run.record.definition.phases)
        # The studies of later phases may have followed a winner that no longer is one.
        run.record.studies = {name: run.record.studies[name] for name in names[: names.index(phase)]} | {phase: study}
        run.save()


def _record_out_of_time(run: Run, phase: PhaseRun) -> None:
    """Marks the phase as ended. If the same command went on with it, a new winner would discard the later phases."""
    info, asked = phase.study.info, phase.phase.trials
    run.record.out_of_time[info.study] = max(asked, run.record.out_of_time.get(info.study, 0))
    run.save()
    notify(
        f"--hours ended '{info.name}' after {len(phase.study.trials)} of {asked} trials. A higher --trials extends it."
    )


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

"""Takes a run through its phases."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from pipeline.engine import refit
from pipeline.engine.best_input import InputRun, best_in_other_runs, inputs_in_this_run
from pipeline.engine.budget import Budget
from pipeline.engine.ensembling import ENSEMBLE, EnsembleRun, judge_ensemble, possible_members, study_of
from pipeline.engine.events import Listen, PhaseOpened, RunFinished, RunStarted, TrialChanged, WinnerChosen
from pipeline.engine.failures import FIRST_FEW, first_few_failed_alike
from pipeline.engine.phase import PhaseRun
from pipeline.engine.reruns import SIDES, Rerun
from pipeline.engine.scorer import Compute, Scorer, answers_questions
from pipeline.engine.verdict import give_verdict
from pipeline.errors import SearchFailed
from pipeline.notices import notify, warn
from pipeline.plan.advice import advice
from pipeline.plan.parents import phases_to_rerun
from pipeline.plan.planning import Plan
from pipeline.store.runs import Run
from pipeline.store.study import PhaseStudy, open_storage, read_phases
from pipeline.store.trials import TrialRecord, ranked, winner, winners_key
from pipeline.store.winner import UNTRAINED, final_study, final_trial, is_start, run_winner
from pipeline.views.edges import edge_warnings
from trainables.core.registry import find_stage
from trainables.core.sealing import check_saved
from trainables.stages.base import AnsweringStage

Execute = Callable[[PhaseRun], None]
"""Runs all the trials that a phase hands out."""

MOST_TIME_FOR_SCORING = 0.5
"""The share of the time left that scoring on test may take from training."""


def drive(plan: Plan, execute: Execute, compute: Compute, listen: Listen) -> None:
    """The run must be stored, and locked by the caller."""
    listen(RunStarted(plan.run))
    for remark in advice(plan):
        notify(remark)
    _Driver(plan, execute, compute, listen).drive()
    listen(RunFinished(plan.run))


class _Driver:
    def __init__(self, plan: Plan, execute: Execute, compute: Compute, listen: Listen) -> None:
        self._plan, self._run, self._execute, self._listen = plan, plan.run, execute, listen
        self._storage, self._scorer = open_storage(plan.run), Scorer(plan, compute)
        self._compute = compute
        self._to_rerun = phases_to_rerun(plan.search) if plan.confirm else []
        phases = plan.search.phases
        shares = [phase.time_share for phase in phases.values()]
        shares += [refit.TIME_SHARE * shares[-1]] if plan.refit else []
        shares += [phases[name].time_share for name in self._to_rerun]
        self._budget = Budget(plan.ends_at, shares, plan.confirm)
        self._searched: dict[str, list[TrialRecord]] = {}
        self._studies: dict[str, PhaseStudy] = {}

    def drive(self) -> None:
        *earlier, last = self._plan.search.phases
        for name in earlier:
            self._search(name)
        self._find_best_input(last)
        trained = self._search(last)
        if self._plan.refit:
            self._refit(trained)
        ensemble = self._try_ensemble(trained)
        best = run_winner(self._run, self._searched)
        assert best is not None
        check_saved(self._run.trial_folder(best.phase.study, best.number).model)  # its scores may all be stored
        self._score_on_test(best)
        study = self._studies.get(best.phase.study) or final_study(self._run, self._searched)
        assert study is not None
        self._listen(WinnerChosen(study, best))
        give_verdict(self._plan, best, self._searched, self._confirm(best), self._scorer, ensemble)

    def _search(self, name: str) -> TrialRecord:
        """Runs a phase, and returns its best trial."""
        self._keep_time_for_scoring()
        phase = PhaseRun(self._plan, name, self._searched, self._storage, self._tell, self._budget.next_allowance())
        _make_current(self._run, name, phase.study.info.study)
        trials = self._searched[name] = self._work_through(phase)
        best = _winner_of(phase)
        if phase.is_out_of_time:
            _record_out_of_time(self._run, phase)
        for warning in edge_warnings(best, phase.phase.space) if len(trials) > 1 else ():
            warn(warning)
        if phase.phase.stage == UNTRAINED and self._plan.ends_at:
            self._scorer.time_untrained(trials)
        return best

    def _find_best_input(self, last: str) -> None:
        """Records the model that the last phase has to beat, if it builds on any that answer questions."""
        if not isinstance(find_stage(self._plan.search.phases[last].stage), AnsweringStage):
            return
        inputs = inputs_in_this_run(self._plan, last, self._searched)
        if parent := best_in_other_runs(self._plan, last, self._compute):
            phase = InputRun(self._plan, parent, self._storage, self._tell)
            self._work_through(phase)
            inputs.append(_winner_of(phase))
        best = max(inputs, key=lambda trial: trial.metrics["f1"], default=None)
        if self._run.record.best_input != (best and best.key):
            self._run.record.best_input = best.key if best else None
            self._run.save()

    def _keep_time_for_scoring(self) -> None:
        """The winner and its rivals answer test at the end: trial 0 or the reruns, an input, and a refit's source."""
        if self._plan.ends_at:
            models = 1 if self._plan.defaults_only else 1 + max(1, SIDES * self._plan.confirm)
            models += bool(self._run.record.best_input) + self._plan.refit
            most = MOST_TIME_FOR_SCORING * (self._plan.ends_at - time.time())
            self._budget.keep_back(min(most, self._scorer.seconds_for(models)))

    def _refit(self, trained: TrialRecord) -> None:
        allowance, best = self._budget.next_allowance(), run_winner(self._run, self._searched)
        if best and is_start(self._run, best):
            notify(f"Training did not beat {best.name} on dev, so there is nothing to --refit.")
            return
        phase = refit.Refit(self._plan, trained, self._searched, self._storage, self._tell, allowance)
        self._work_through(phase)
        _check_ended(phase)
        if cause := phase.why_not_kept():
            warn(f"{cause}, so {trained.name} stays the winner.")
        else:
            self._keep(refit.REFIT, phase, [trained])

    def _try_ensemble(self, trained: TrialRecord) -> dict[str, Any]:
        """Returns how it fared. It costs several models to answer with, so it is kept only for a real gain."""
        record = self._run.record
        if record.final.get("kind") == refit.REFIT and final_trial(self._run, self._searched):
            return {}
        before, record.final = record.final, {}
        goes_by_f1 = trained.phase.rank_by == "f1" and not trained.phase.minimizes
        is_wanted = record.tries_ensemble and goes_by_f1 and trained.phase.stage != ENSEMBLE
        if not (is_wanted and answers_questions(trained)):
            return {}
        members = possible_members(self._searched[trained.phase.name], self._scorer.has_model)
        if len(members) < 2:
            return {}
        size, figures = judge_ensemble(self._plan, members, self._scorer.split("dev"))
        figures["sizes"] = len(members) - 1
        members = members[:size]
        # One that was kept may have been shipped, so it stays for as long as its members are the best.
        if before.get("study") == study_of(members) or (figures["is_real"] and self._has_time_to_score(members)):
            phase = EnsembleRun(self._plan, members, self._searched, self._storage, self._tell)
            self._work_through(phase)
            together = winner(phase.study.trials.values())
            if together and together.metrics["f1"] > trained.metrics["f1"]:
                self._keep(ENSEMBLE, phase, members)
        return {"trials": [member.name for member in members], "split": "dev", **figures, "is_kept": bool(record.final)}

    def _has_time_to_score(self, members: Sequence[TrialRecord]) -> bool:
        needed = self._scorer.seconds_for(len({0, *(member.number for member in members)}))
        if self._plan.ends_at and time.time() + needed > self._plan.ends_at:
            notify("An ensemble of the best trials gains on dev, but --hours is used up. The same command adds it.")
            return False
        return True

    def _keep(self, kind: str, phase: PhaseRun, behind: Sequence[TrialRecord]) -> None:
        self._run.record.final = {
            "kind": kind,
            "study": phase.study.info.study,
            "trials": [trial.name for trial in behind],
            "winners": winners_key(self._searched),
        }
        self._run.save()

    def _score_on_test(self, best: TrialRecord) -> None:
        """Only once it is chosen does the winner get a test score, with the threshold that it has from dev."""
        record = self._run.record
        if record.has_test and best.key not in record.test_scores and (scores := self._scorer.test_metrics(best)):
            record.test_scores[best.key] = scores
            self._run.save()

    def _confirm(self, best: TrialRecord) -> dict[str, list[TrialRecord]]:
        """Reruns nothing where the last phase did not beat what it began with, or both sides would be the defaults."""
        rerun: dict[str, list[TrialRecord]] = {}
        if not is_start(self._run, best) and any(ranked(self._searched[name])[0].number for name in self._to_rerun):
            for name in self._to_rerun:
                allowance = self._budget.next_allowance()
                again = Rerun(self._plan, name, self._searched, dict(rerun), self._storage, self._tell, allowance)
                rerun[name] = self._work_through(again)
        return rerun

    def _work_through(self, phase: PhaseRun) -> list[TrialRecord]:
        self._studies[phase.study.info.study] = phase.study
        self._listen(PhaseOpened(phase))
        if phase.waiting:
            self._execute(phase)
        return list(phase.study.trials.values())

    def _tell(self, phase: PhaseRun, trial: TrialRecord) -> None:
        self._listen(TrialChanged(phase, trial))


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
    info, asked, started = phase.study.info, phase.asked_trials, len(phase.study.trials)
    before = run.record.out_of_time.get(info.study, 0)
    run.record.out_of_time[info.study] = max(asked, before)
    run.save()
    if started < asked and before <= asked:
        notify(f"--hours ended '{info.name}' after {started} of {asked} trials. A higher --trials extends it.")
    elif before:
        notify(f"--hours ended '{info.name}' earlier, and it stays ended. A --trials above {before} extends it.")


def _check_ended(phase: PhaseRun) -> None:
    if phase.waiting or any(trial.state == "running" for trial in phase.study.trials.values()):
        raise SearchFailed(f"phase '{phase.study.info.name}' stopped early. The same command goes on with it.")


def _winner_of(phase: PhaseRun) -> TrialRecord:
    _check_ended(phase)
    trials, name = list(phase.study.trials.values()), phase.study.info.name
    if best := winner(trials):
        return best
    first = next((trial for trial in trials if trial.error), trials[0])
    stop = f"the first {FIRST_FEW} trials failed alike, so " if first_few_failed_alike(phase.study.trials) else ""
    raise SearchFailed(
        f"{stop}no trial of phase '{name}' finished. Once the cause is mended, the same command tries again.\n"
        f"{first.name} {first.state}: {first.error}".rstrip()
    )

"""Takes a run through its phases, makes a finalist of its best trials, and gives the verdict. It emits events."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from pipeline.engine import cross_validation, ensembling, refit, soup
from pipeline.engine.evaluator import Compute, Evaluator, answers_questions, warn_of_short_training
from pipeline.engine.failures import FIRST_FEW, first_few_failed_alike
from pipeline.engine.opening import PhaseOpener
from pipeline.engine.phase import PhaseRun
from pipeline.engine.verdict import SIDES, give_verdict, rerun_spec
from pipeline.errors import SearchFailed
from pipeline.notices import notify, warn
from pipeline.plan.advice import advice
from pipeline.plan.parents import phases_to_rerun
from pipeline.plan.planning import Plan
from pipeline.scheduling.costs import PhaseBudget, RunBudget
from pipeline.store.record import Finalist
from pipeline.store.runs import Run
from pipeline.store.study import PhaseStudy, open_storage, read_phases
from pipeline.store.trials import TrialRecord, are_all_too_slow, best_complete, ranked, winners_key
from pipeline.store.verdict import EnsembleGain, FinalistKind
from pipeline.store.winner import (
    Winner,
    best_input,
    best_untrained,
    final_study,
    final_trial,
    run_winner,
    start_that_wins,
)
from pipeline.views.ranges import edge_warnings
from trainables.core.checksums import check_saved
from trainables.core.storage import remove
from trainables.datasets.dataset import ALL_LABELS

Execute = Callable[[PhaseRun], None]
"""Runs all the trials that a phase hands out."""


@dataclass(frozen=True)
class RunStarted:
    """The run is stored, and its first phase is about to open."""

    run: Run


@dataclass(frozen=True)
class PhaseOpened:
    """A phase is about to run. This comes also for one that has nothing left to do."""

    phase: PhaseRun
    seconds_after: float = 0.0
    """The time that is planned after the search file's phases, for the folds and for scoring."""


@dataclass(frozen=True)
class TrialChanged:
    """A trial has started, reported, paused or ended."""

    phase: PhaseRun
    trial: TrialRecord


@dataclass(frozen=True)
class WinnerChosen:
    """The winner is known, and its test scores, if there are any, are in the run's record."""

    study: PhaseStudy
    trial: TrialRecord


@dataclass(frozen=True)
class RunFinished:
    """The verdict is stored."""

    run: Run


Event = RunStarted | PhaseOpened | TrialChanged | WinnerChosen | RunFinished
Listen = Callable[[Event], None]


def drive(plan: Plan, execute: Execute, compute: Compute, listen: Listen) -> None:
    """Carries out all that is left of a run, which the caller has stored and locked."""
    listen(RunStarted(plan.run))
    for remark in advice(plan):
        notify(remark)
    _Driver(cross_validation.with_few_trials(plan), execute, compute, listen).drive()
    listen(RunFinished(plan.run))


class _AllTooSlow(SearchFailed):
    """No trial of a phase meets the latency budget."""


class _Driver:
    """One pass through a run, with the trials that its phases have had so far and the time that is left."""

    def __init__(self, plan: Plan, execute: Execute, compute: Compute, listen: Listen) -> None:
        self._plan, self._run, self._execute, self._compute, self._listen = plan, plan.run, execute, compute, listen
        self._opener = PhaseOpener(plan, open_storage(plan.run), lambda *change: listen(TrialChanged(*change)), compute)
        self._evaluator = Evaluator(plan, compute)
        self._to_rerun = phases_to_rerun(plan.search) if plan.confirm else []
        phases = plan.search.phases
        shares = [phase.time_share for phase in phases.values()]
        shares += [refit.TIME_SHARE * shares[-1]] if plan.refit else []
        shares += [phases[name].time_share for name in self._to_rerun]
        self._budget = RunBudget(plan.ends_at, shares, plan.confirm)
        self._searched: dict[str, list[TrialRecord]] = {}
        self._studies: dict[str, PhaseStudy] = {}
        self._seconds_to_score = self._seconds_for_folds = 0.0

    def drive(self) -> None:
        *earlier, last = self._plan.search.phases
        for name in earlier:
            self._keep_back_for_scoring()
            with suppress(_AllTooSlow):  # Downloads are only rivals, and the run can do without one.
                self._search(name, self._budget.next_phase())
        self._find_best_input(last)
        self._keep_back_for_scoring()
        if self._cross_validates(last):
            trained = self._search_and_average(last)
        else:
            if soup.is_expected(self._opener, last, self._searched, self._budget.upcoming()):
                self._keep_back_for_scoring(will_average=True, on_dev=True)
            trained = self._search(last, self._budget.next_phase())
            if self._plan.refit and not self._run.record.cross_validates:
                self._refit(trained)
            self._try_soup(trained)
        ensemble = self._try_ensemble(trained)
        best = run_winner(self._run, self._searched)
        assert best is not None
        # The winner's files are checked now, as it is never loaded if its scores are all stored.
        check_saved(self._run.trial_folder(best.phase.study, best.number).model)
        self._score_on_test(best)
        study = self._studies.get(best.phase.study) or final_study(self._run, self._searched)
        assert study is not None
        self._listen(WinnerChosen(study, study.trials[best.number]))
        give_verdict(self._plan, best, self._searched, self._confirm(best), self._evaluator, ensemble)

    def _keep_back_for_scoring(self, will_average: bool = False, on_dev: bool = False) -> None:
        """Keeps time to score the winner and its rivals on test: trial 0 or reruns, an input, a finalist's source."""
        rivals = 0 if self._plan.defaults_only else max(1, SIDES * self._plan.confirm)
        rivals += bool(self._run.record.best_input) + (self._plan.refit or will_average)
        averaging = soup.SECONDS_TO_AVERAGE if will_average else 0.0
        if on_dev and (reader := best_untrained(self._searched)):  # A soup answers dev as slowly as its start did.
            averaging = max(averaging, reader.seconds)
        self._seconds_to_score = self._evaluator.seconds_for(1 + rivals) + averaging
        self._budget.keep_back(self._seconds_to_score)

    def _search(self, name: str, budget: PhaseBudget | None) -> TrialRecord:
        """Runs a phase of the search file, and returns its best trial."""
        phase = self._opener.open_searched(name, self._searched, budget)
        _make_current(self._run, name, phase.study.info.study)
        trials = self._searched[name] = self._work_through(phase)
        best = _winner_of(phase)
        if phase.is_out_of_time:
            _record_out_of_time(self._run, phase)
        for warning in edge_warnings(trials, phase.settings.space):
            warn(warning)
        if best.phase.is_untrained and self._plan.ends_at and not best.phase.trades_for_speed:
            self._evaluator.time_untrained(best, trials)
        elif best.phase.fills_time and not best_untrained(self._searched):
            warn_of_short_training(best)
        return best

    def _find_best_input(self, last: str) -> None:
        """Records the model that the last phase has to beat, if it builds on any that answer questions."""
        if not answers_questions(self._plan.search.phases[last].stage):
            return
        inputs = ensembling.inputs_in_this_run(self._plan, last, self._searched)
        if parent := ensembling.best_in_other_runs(self._plan, last, self._compute):
            phase = self._opener.open(ensembling.input_spec(parent))
            self._work_through(phase)
            inputs.append(_winner_of(phase))
        best = max(inputs, key=lambda trial: trial.metrics["f1"], default=None)
        self._run.record.best_input = best.key if best else None
        self._run.save()

    def _cross_validates(self, last: str) -> bool:
        """Says whether the last phase's winning settings are cross-validated, which a run decides once."""
        record = self._run.record
        if record.cross_validates is None and not self._plan.defaults_only:
            whole = self._budget.upcoming(1 + self._plan.refit)
            opener = replace(self._opener, plan=cross_validation.without_race(self._plan))
            record.cross_validates = cross_validation.is_worthwhile(opener, last, self._searched, whole)
            self._run.save()
            if not record.cross_validates and cross_validation.is_worthwhile(opener, last, self._searched, None):
                notify(cross_validation.NO_TIME)
        return bool(record.cross_validates) and not self._plan.defaults_only

    def _search_and_average(self, last: str) -> TrialRecord:
        """Runs the last phase in a part of its time, and cross-validates in the rest. Returns the best trial."""
        self._opener = replace(self._opener, plan=cross_validation.without_race(self._plan))
        if self._plan.refit:
            notify("This run cross-validates, so its winner learns from train and dev without --refit.")
        # The average will meet these models on all labels. They answer now, as the time for that is not known.
        starts = filter(None, [best_input(self._run, self._searched), best_untrained(self._searched)])
        rivals = {start.key: self._evaluator.scores(start, ALL_LABELS).metrics for start in starts}
        self._keep_back_for_scoring(will_average=True)
        whole = self._budget.next_phase(1 + self._plan.refit)
        self._seconds_for_folds = whole.seconds * (1 - cross_validation.EXPLORING_SHARE) if whole else 0.0
        trained = self._search(last, whole and whole.first_part(cross_validation.EXPLORING_SHARE))
        self._seconds_for_folds, record = 0.0, self._run.record
        if not (record.final and record.final.kind == "average" and final_trial(self._run, self._searched)):
            self._average(trained, self._train_folds(trained, whole), rivals)
        if record.folds:  # The average holds all that is needed of their models.
            self._delete_models(record.folds.study)
        return trained

    def _train_folds(self, trained: TrialRecord, budget: PhaseBudget | None) -> list[TrialRecord]:
        """Trains the folds that the run has planned for this trial, or else plans them. Returns none if none fit."""
        record = self._run.record
        if record.folds and record.folds.winners != winners_key(self._searched):
            self._delete_models(record.folds.study)
            record.folds = None
        folds = record.folds or cross_validation.plan_folds(self._opener, trained, self._searched, budget)
        if folds is None:
            return []
        phase = self._opener.open(cross_validation.folds_spec(self._opener, trained, self._searched, folds), budget)
        record.folds = folds.model_copy(update={"study": phase.study.info.study})
        self._run.save()
        if phase.waiting:
            notify(f"Cross-validating the settings of {trained.name} on {folds.count} more folds, by article.")
        trials = self._work_through(phase)
        _check_ended(phase)
        return trials

    def _average(self, trained: TrialRecord, folds: Sequence[TrialRecord], rivals: dict[str, dict[str, float]]) -> None:
        """Keeps the average of the folds and the search's best trials, or says why there is none."""
        if not (cause := cross_validation.why_not_averaged(folds)):
            members = soup.members_of(self._searched[trained.phase.name], self._evaluator)
            phase = self._opener.open(cross_validation.average_spec(self._opener, members, folds))
            trials = self._work_through(phase)
            _check_ended(phase)
            if not (cause := cross_validation.why_not_averaged(trials)):
                self._keep("average", trials[0], [*members, *folds], rivals)
                return
        warn(f"{cause}, so there is no cross-validated average. The same command tries again.")
        if stale := self._run.record.folds:
            self._run.record.folds = None
            self._run.save()
            self._delete_models(stale.study)

    def _delete_models(self, study: str) -> None:
        with suppress(OSError):  # A network disk refuses while a worker has a file open.
            remove(self._run.trial_folder(study, 0).path.parent)

    def _refit(self, trained: TrialRecord) -> None:
        """Trains the best settings again on train and dev, and keeps the result if it trained in full."""
        budget = self._budget.next_phase()
        # A refit has its trial's dev figures, so it would lose too, and displace an ensemble that had won.
        if start := start_that_wins(self._run, self._searched, trained):
            notify(f"Training did not beat {start.name} on dev, so there is nothing to --refit.")
            return
        phase = refit.open_refit(self._opener, trained, self._searched, budget)
        self._work_through(phase)
        _check_ended(phase)
        trial = phase.study.trials[0]
        if cause := refit.why_not_kept(trial, trained):
            warn(f"{cause}, so {trained.name} stays the winner.")
        else:
            self._keep("refit", trial, [trained])

    def _try_soup(self, trained: TrialRecord) -> None:
        """Averages the weights of the best trials, and keeps that soup if it scores well enough on dev."""
        name = trained.phase.name
        kept = self._run.record.final if final_trial(self._run, self._searched) else None
        if (kept and kept.kind != "soup") or not soup.is_tried(self._plan, name, self._searched):
            return
        members = soup.members_of(self._searched[name], self._evaluator)
        if len(members) < 2 or (kept and kept.trials == [member.name for member in members]):
            return
        if not self._has_time_to_score("A soup", [trained]):
            return
        averaged = best_complete(self._work_through(self._opener.open(soup.soup_spec(self._opener, members))))
        if averaged is None:
            return
        if not soup.beats_its_members(averaged, members):
            fault = "gained nothing"
        elif start := start_that_wins(self._run, self._searched, averaged):  # The best trial may yet beat that start.
            fault = f"did not beat {start.name}"
        else:
            self._keep("soup", averaged, members)
            return
        notify(f"The soup of {len(members)} trials {fault} on dev, and is not kept.")
        self._delete_models(averaged.phase.study)

    def _try_ensemble(self, trained: TrialRecord) -> EnsembleGain | None:
        """Judges an ensemble of the best trials. It is slower to answer with, so it is kept only for a real gain.

        After a race any gain on dev will do, as the other workers' time went into its members.
        """
        record = self._run.record
        if record.final and record.final.kind != "ensemble" and final_trial(self._run, self._searched):
            return None
        before, record.final = record.final, None
        trials = self._searched[trained.phase.name] if record.tries_ensemble else []
        members = ensembling.possible_members(trials, self._evaluator.has_model)
        if len(members) < 2:
            return None
        gain = ensembling.judge_ensemble(self._plan, members, self._evaluator.split("dev"))
        members = members[: len(gain.trials)]
        spec = ensembling.ensemble_spec(self._run, members)
        is_wanted = gain.is_real or trained.phase.fills_time
        # One that was kept may have been shipped, so it stays for as long as its members are the best.
        if (before and before.study == spec.study) or (is_wanted and self._has_time_to_score("An ensemble", members)):
            together = best_complete(self._work_through(self._opener.open(spec)))
            if together and together.metrics["f1"] > trained.metrics["f1"]:
                self._keep("ensemble", together, members)
                gain.is_kept = True
        return gain

    def _has_time_to_score(self, finalist: str, members: Sequence[TrialRecord]) -> bool:
        needed = self._evaluator.seconds_for(len({0, *(member.number for member in members)}))
        if self._plan.ends_at and time.time() + needed > self._plan.ends_at:
            notify(f"{finalist} of the best trials may be better, but --hours is used up. The same command tries it.")
            return False
        return True

    def _keep(
        self,
        kind: FinalistKind,
        trial: TrialRecord,
        made_from: Sequence[TrialRecord],
        rivals: dict[str, dict[str, float]] | None = None,
    ) -> None:
        names, winners, study = [each.name for each in made_from], winners_key(self._searched), trial.phase.study
        self._run.record.final = Finalist(kind=kind, study=study, trials=names, winners=winners, rivals=rivals or {})
        self._run.save()

    def _score_on_test(self, best: Winner) -> None:
        """Gives the winner its test scores, only now that it is chosen, and with the threshold that it has from dev."""
        record = self._run.record
        if record.has_test and best.key not in record.test_scores and (scores := self._evaluator.test_metrics(best)):
            record.test_scores[best.key] = scores
            self._run.save()

    def _confirm(self, best: Winner) -> dict[str, list[TrialRecord]]:
        """Runs the reruns of `--confirm`, unless the search gained nothing or both sides would be the defaults."""
        rerun: dict[str, list[TrialRecord]] = {}
        if not best.is_start and any(ranked(self._searched[name])[0].number for name in self._to_rerun):
            for name in self._to_rerun:
                spec = rerun_spec(self._plan, name, self._searched, dict(rerun))
                rerun[name] = self._work_through(self._opener.open(spec, self._budget.next_phase()))
        return rerun

    def _work_through(self, phase: PhaseRun) -> list[TrialRecord]:
        self._studies[phase.study.info.study] = phase.study
        self._listen(PhaseOpened(phase, self._seconds_for_folds + self._seconds_to_score))
        if phase.waiting:
            self._execute(phase)
        return list(phase.study.trials.values())


def _make_current(run: Run, phase: str, study: str) -> None:
    """Records the study that a phase now runs in. A phase whose input has changed has a new one."""
    if run.record.studies.get(phase) != study:
        if replaced := best_complete(read_phases(run).get(phase, [])):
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
    info, started = phase.study.info, len(phase.study.trials)
    asked = started if phase.settings.trials == "auto" else phase.settings.trials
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
    """Returns a finished phase's best trial, or raises with the first error if none completed."""
    _check_ended(phase)
    trials, name = list(phase.study.trials.values()), phase.study.info.name
    if best := best_complete(trials):
        return best
    if are_all_too_slow(trials):
        raise _AllTooSlow(
            f"every trial of phase '{name}' was too slow. Allow more time, under another --name.\n"
            f"{trials[0].name}: {trials[0].error}"
        )
    first = next((trial for trial in trials if trial.error), trials[0])
    stop = f"the first {FIRST_FEW} trials failed alike, so " if first_few_failed_alike(phase.study.trials) else ""
    raise SearchFailed(
        f"{stop}no trial of phase '{name}' finished. Once the cause is mended, the same command tries again.\n"
        f"{first.name} {first.state}: {first.error}".rstrip()
    )

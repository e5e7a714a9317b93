"""Gives the verdict: compares the winner with trial 0 and with what the run began with, question by question.

With `--confirm`, the winning settings and the defaults are first rerun through every phase, with seeds that the search
never used, and the reruns are compared.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import numpy as np

from pipeline.engine.evaluator import Evaluator, answers_questions
from pipeline.engine.opening import PhaseSpec, gathered
from pipeline.formatting import counted
from pipeline.notices import warn
from pipeline.plan.parents import parents_of
from pipeline.plan.planning import Plan
from pipeline.store.front import LATENCY, best_within, name_of, teacher_of
from pipeline.store.overlap import scored_on
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord, Trials, ranked, winners_key
from pipeline.store.verdict import (
    DefaultGain,
    EnsembleGain,
    FinalistGain,
    RivalGain,
    RunnerUpGain,
    SettingsGain,
    SpeedVerdict,
    StartGain,
    Verdict,
)
from pipeline.store.winner import Winner, beats_on_dev, best_input, best_untrained, final_trial, input_name
from trainables.core.job import Job
from trainables.core.reports import TRADEOFF
from trainables.core.stage import find_stage
from trainables.scoring.intervals import paired_gain

SIDES = 2
"""Even trials rerun the winner, and odd ones the defaults."""
DECODINGS = 2
"""The ways to answer that dev chooses among for a soup: the likeliest span, and expected F1."""
FAIR_SHARE_OF_TIME = 0.85
"""The share of the best trial's time that trial 0 must have had in a race, to be a fair rival."""

Pair = tuple[TrialRecord, TrialRecord]


def rerun_spec(plan: Plan, name: str, searched: Trials, rerun: Trials) -> PhaseSpec:
    """Specifies the reruns of one phase. `rerun` holds those of the phases before it."""
    best, stage = ranked(searched[name])[0], find_stage(plan.search.phases[name].stage)
    # A rerun follows the one of its own number, so a phase can go only as far as those before it.
    reached = [len(list(takewhile(lambda trial: trial.state == "complete", each))) for each in rerun.values()]
    trials = min([SIDES * plan.confirm, *reached])
    # Every model stays, also those of an earlier and higher --confirm, as the verdict compares them all.
    changes = {"trials": trials, "space": {}, "first_rung": None, "keep_models": 10**9}
    settings = plan.search.phases[name].model_copy(update=changes)
    config = stage.config_type(**settings.config).fitted_to(plan.dataset.counts()["train"]["questions"])
    config = config.model_copy(update={"examples": best.phase.config["examples"]})

    def adjust_job(trial: TrialRecord, job: Job) -> Job:
        repeat, side = divmod(trial.number, SIDES)
        chosen = gathered((best, trial)[side].config, stage)
        own = {phase: [each[trial.number]] for phase, each in rerun.items()}
        parents = parents_of(settings, plan.run, searched, plan.in_other_runs, own)
        inputs = {role: parent.model for role, parent in parents.items()}
        seed, resources = job.trial.seed + 1 + repeat, plan.resources.of_trial(settings.stage, chosen)
        return replace(job, config=chosen, trial=replace(job.trial, inputs=inputs, seed=seed, resources=resources))

    parents = parents_of(settings, plan.run, searched, plan.in_other_runs)
    study = f"{name}-rerun-{winners_key(searched)}"
    return PhaseSpec(f"{name}-rerun", study, settings, config, parents, adjust_job, is_rerun=True)


def give_verdict(
    plan: Plan, best: Winner, searched: Trials, rerun: Trials, evaluator: Evaluator, ensemble: EnsembleGain | None
) -> None:
    """Stores the verdict in the run's record. Without new reruns, one that is confirmed or on the same trials stays."""
    last, verdict = ranked(list(searched.values())[-1]), plan.run.record.verdict
    finalists = ((ensemble and ensemble.sizes) or 0) + DECODINGS * (best.kind == "soup")
    judge = _Judge(plan.run, best, searched, last, evaluator, len(last) + finalists)
    reruns = _whole_pairs(rerun) if rerun else []
    if rerun and len(reruns) < plan.confirm:
        warn(f"only {len(reruns)} of {counted(plan.confirm, 'seed')} ran in full. A higher --confirm adds new ones.")
    if rerun or verdict is None or not judge.still_holds(verdict):
        verdict = Verdict(winners=winners_key(searched), trials=len(last), seeds=len(reruns))
        if last[0].phase.trades_for_speed and last[0].phase.parents:  # Only a student has a teacher.
            verdict.speed = judge.against_rivals()
            if verdict.speed.max_latency and not best.is_start:  # F1 alone compares only students of one speed.
                judge.compare_with_default(verdict, reruns, rerun)
        elif answers_questions(last[0].phase.stage):
            judge.compare_with_default(verdict, reruns, rerun)
            judge.compare_with_starts(verdict)
        if verdict.default:  # The two are stored under one key, so they must agree before they are read back too.
            verdict.default.is_real = bool(verdict.is_real)
    verdict.winner_key, verdict.winner = best.key, best.name
    verdict.runner_up, verdict.ensemble = judge.against_runner_up(), ensemble
    plan.run.record.verdict = verdict
    plan.run.save()


@dataclass(frozen=True)
class _Judge:
    """Makes the comparisons of one finished run."""

    run: Run
    best: Winner
    searched: Trials
    last: Sequence[TrialRecord]
    """The last phase's trials, best first."""
    evaluator: Evaluator
    candidates: int
    """How many models dev chose the winner from: the last phase's trials, a soup's decodings and sizes of ensemble."""

    def still_holds(self, verdict: Verdict) -> bool:
        """Says whether a stored verdict is about this winner, and is confirmed or knew of all the trials."""
        is_same = (
            verdict.winners == winners_key(self.searched) and (verdict.winner_key or self.last[0].key) == self.best.key
        )
        trained = final_trial(self.run, self.searched) or self.last[0]
        is_same = is_same and all(start.trained == trained.name for start in verdict.starts.values())
        return is_same and (verdict.seeds > 0 or verdict.trials == len(self.last))

    def compare_with_default(self, verdict: Verdict, reruns: Sequence[Pair], rerun: Trials) -> None:
        """Compares the reruns of the winning settings with those of the defaults, or else the winner with trial 0."""
        default, start = next(trial for trial in self.last if trial.number == 0), best_input(self.run, self.searched)
        # A gain over a trial 0 that lost to its own input says nothing of the search.
        has_lost = start and default.state == "complete" and not beats_on_dev(default, start, default)
        if has_lost and not default.phase.trades_for_speed:
            return
        pairs, tried = reruns, sum(len(trials) - 1 for trials in self.searched.values())
        # Only test can compare an average with trial 0, as it has learned dev. Without one, its settings are judged.
        is_unseen = self.best.kind != "average" or self.evaluator.held_out == "test"
        judged = self.best if is_unseen else self.last[0]
        if not reruns and default.state == "complete" and judged.key != default.key:
            pairs, tried = [(judged, default)], self.candidates - 1
        verdict.doubt = _doubt(pairs, rerun, self.last[0])
        if pairs:
            verdict.default = DefaultGain(**self._compare(pairs, ("winner_f1", "default_f1"), tried))
            verdict.is_real = verdict.default.is_real
            if not reruns:
                self._split_gain(verdict.default, default)
        if verdict.doubt:
            verdict.is_real = False

    def compare_with_starts(self, verdict: Verdict) -> None:
        """Compares with the best untrained reader and the best input. Where one of them won, nothing was gained."""
        verdict.untrained = self._against_start("untrained", best_untrained(self.searched))
        verdict.input = self._against_start("input", best_input(self.run, self.searched))
        if verdict.starts and self.best.is_start:
            verdict.is_real = False
        elif verdict.input and verdict.is_real is None:
            verdict.is_real = verdict.input.is_real

    def against_rivals(self) -> SpeedVerdict:
        """Compares the winner, or else the best student, with the teacher and the best download of its speed."""
        student = self.last[0] if self.best.is_start else self.best
        budget, latency = student.config["max_latency"], student.metrics[LATENCY]
        split = "dev" if self.best.is_start else self.evaluator.held_out  # Where a rival won, dev decided that.

        def against(rival: TrialRecord) -> RivalGain:
            figures = self._compare([(student, rival)], ("student_f1", "rival_f1"), self.candidates, split)
            return RivalGain(model=name_of(rival), latency_ms=rival.metrics[LATENCY], **figures)

        downloads = (trial for trials in self.searched.values() for trial in trials if trial.phase.is_untrained)
        download = self.best if self.best.kind == "untrained" else best_within(downloads, budget or latency)
        return SpeedVerdict(
            max_latency=budget,
            student=student.name,
            latency_ms=latency,
            teacher=against(teacher_of(self.searched, student)),
            download=download and against(download),
        )

    def against_runner_up(self) -> RunnerUpGain | None:
        """Measures how well dev tells the best two trials apart."""
        two = [trial for trial in self.last[:2] if trial.state == "complete" and self.evaluator.has_model(trial)]
        if len(two) < 2 or not answers_questions(two[0].phase.stage) or two[0].phase.rank_by == TRADEOFF:
            return None
        figures = self._compare([(two[0], two[1])], ("best_f1", "runner_up_f1"), len(self.last), "dev")
        return RunnerUpGain(best=two[0].name, trial=two[1].name, **figures)

    def _against_start(self, kind: str, start: TrialRecord | None) -> StartGain | None:
        trained = final_trial(self.run, self.searched) or self.last[0]
        if start is None or start.key == trained.key:
            return None
        # Where a start won, the questions that decided that are the ones to show.
        split = scored_on(self.run, trained) if self.best.is_start or self.evaluator.held_out == "dev" else "test"
        return StartGain(
            model=start.config["model"] if start.phase.is_untrained else input_name(start),
            trial=start.name,
            has_won=self.best.key == start.key,
            trained=trained.name,
            **self._compare([(trained, start)], ("trained_f1", f"{kind}_f1"), self.candidates, split),
        )

    def _split_gain(self, gain: DefaultGain, default: TrialRecord) -> None:
        """Splits the gain of a finalist into what the settings gave and what it added to the best trial."""
        trial, kind = self.last[0], self.best.kind
        # An average and a refit have learned dev, so only test can tell them from their trial.
        if (
            kind == "ensemble"
            or kind == "soup"
            or ((kind == "average" or kind == "refit") and self.evaluator.held_out == "test")
        ):
            added = self._compare([(self.best, trial)], ("winner_f1", "best_f1"), self.candidates - len(self.last))
            gain.added = FinalistGain(kind=kind, **added)
            if trial.key != default.key:
                gain.settings = SettingsGain(
                    **self._compare([(trial, default)], ("best_f1", "default_f1"), len(self.last) - 1)
                )

    def _compare(
        self, pairs: Sequence[Pair], names: Sequence[str], tried: int, split: str | None = None
    ) -> dict[str, Any]:
        """Returns the fields of a `Gain`, with the two sides' F1 under these names, on the held-out split by default.

        The number of models `tried` widens the interval except on test, which chose none of them.
        """
        split = split or self.evaluator.held_out
        scores = np.array([[self.evaluator.scores(trial, split).f1_by_question for trial in pair] for pair in pairs])
        sides = {name: float(scores[:, side].mean()) for side, name in enumerate(names)}
        gain = paired_gain(scores[:, 0] - scores[:, 1], self.evaluator.split(split), 1 if split == "test" else tried)
        return {"split": split, **sides, **gain}


def _whole_pairs(rerun: Trials) -> list[Pair]:
    """Returns the last phase's winner and defaults, for each seed at which both ran in full through every phase."""
    last = list(rerun.values())[-1]
    return [
        (last[first], last[first + 1])
        for first in range(0, len(last) - 1, SIDES)
        if all(t.state == "complete" and not t.is_cut_short for each in rerun.values() for t in each[first : first + 2])
    ]


def _doubt(pairs: Sequence[Pair], rerun: Trials, best: TrialRecord) -> str | None:
    """Says what makes the comparison with the defaults favour the winner, if anything does."""
    if lost := [trial for each in rerun.values() for trial in each[::SIDES] if trial.state in ("diverged", "failed")]:
        return f"A rerun of the winner {lost[0].state}, and only the others are counted."
    if not pairs:
        return None
    default = pairs[0][1]
    # A race that was extended can give a later trial more time than trial 0 had.
    is_timed_out = default.phase.fills_time and default.examples < default.length
    had_less_time = is_timed_out and default.seconds < FAIR_SHARE_OF_TIME * best.seconds
    return "--hours cut trial 0 short, so it is no fair rival." if default.is_cut_short or had_less_time else None

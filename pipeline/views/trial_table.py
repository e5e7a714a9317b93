"""One table of the leaderboard, as the terminal and the report show it.

The scores in a column are all on the same questions. A trial that was scored on others has an empty cell there.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pipeline.formatting import counted, duration, ordinal, setting, visible, without_passwords
from pipeline.store.runs import Run
from pipeline.store.trials import PhaseInfo, TrialRecord, Trials
from pipeline.store.winner import FOLD, Winner, current_verdict, run_winner
from pipeline.views.baselines import f1_on_test
from pipeline.views.leaderboard import COSTS, SCORES, Column, describe_ranking, metric_text, state_of, trial_groups
from trainables.core.reports import is_collapsed

CRASHED = ("diverged", "failed")
MOST_TRIALS_NAMED = 10
PLACE, TEST_F1 = "early place", "test f1"
LEARNED_DEV = (FOLD, "average", "refit")
"""The kinds of trial that learn from dev, and so have no score on it."""
EXPLANATIONS = {
    FOLD: "Each fold answers its own held-out part of train, so their scores do not compare and are not shown.",
    "average": "Each question was answered by a model that had not learned it. The other tables are on dev alone, so "
    "their scores do not compare with these.",
    "refit": "The refit has learned dev, so it has no dev scores of its own.",
    "soup": "A soup averages its members' weights. It can win from just below the best of them, whose lead on dev is "
    "partly luck.",
}


@dataclass(frozen=True)
class TrialTable:
    """The trials of one phase, with their columns and the lines above and below them."""

    trials: Sequence[TrialRecord]
    """All of the phase's trials, best first."""
    winner: Winner | None = None
    """The run's winner, once the run has finished."""
    test_f1: Mapping[str, float] = field(default_factory=dict)
    """The F1 on test of the trials that have one, by their keys."""

    @property
    def phase(self) -> PhaseInfo:
        """What the trials have in common."""
        return self.trials[0].phase

    @property
    def rows(self) -> Sequence[TrialRecord]:
        """The trials in the table's order. Folds have no ranking."""
        return sorted(self.trials, key=lambda trial: trial.number) if kind_of(self.phase) == FOLD else self.trials

    @property
    def title(self) -> str:
        """The phase's name, and the trials that it began from."""
        parents = f", from {' + '.join(self.phase.parents.values())}" if self.phase.parents else ""
        return f"{self.phase.name}{parents}"

    @property
    def basis(self) -> str:
        """What ranks the trials, and on which questions."""
        kind, sizes = kind_of(self.phase), self._sizes()
        size = sizes.pop() if len(sizes) == 1 else None
        if kind == FOLD:
            return "the trainings of the cross-validation"
        if kind == "refit":
            return "trained again on train and dev"
        if kind == "average":
            return f"cross-validated on {f'the {size:,} questions of ' if size else ''}train and dev"
        where = counted(size, "dev question") if size else "dev"
        return f"ranked by {describe_ranking(self.phase)} on {where}" if len(self.trials) > 1 else f"scored on {where}"

    @property
    def has_defaults(self) -> bool:
        """Whether the trials searched settings, starting from the defaults in trial 0."""
        return len(self.trials) > 1 and kind_of(self.phase) is None and not self.phase.is_untrained

    def has_won(self, trial: TrialRecord) -> bool:
        """Says whether a trial is the run's winner."""
        return self.winner is not None and trial.key == self.winner.key

    def result_columns(self, shown: Sequence[TrialRecord]) -> list[Column]:
        """Returns the columns on how these trials went: state, scores and costs. One with no cell is left out."""
        kind, rank_by, examples = kind_of(self.phase), self.phase.rank_by, self.phase.config.get("examples")
        complete = [trial for trial in shown if trial.state == "complete"]
        unfinished = [trial for trial in shown if trial.state == "running" and kind not in LEARNED_DEV]
        early = self.phase.prune_by(next((trial.metrics for trial in unfinished if trial.rung_score is not None), {}))

        def column(name: str, cells: Mapping[int, str]) -> Column:
            return Column(name, [cells.get(trial.number, "") for trial in shown])

        def metric(name: str, trials: Sequence[TrialRecord]) -> dict[int, str]:
            return {t.number: metric_text(name, t.metrics[name]) for t in trials if name in t.metrics}

        scores = SCORES if rank_by in SCORES else [*SCORES[:3], rank_by, *SCORES[3:]]
        sizes = {t.number: f"{t.metrics['questions']:,.0f}" for t in complete if "questions" in t.metrics}
        columns = [
            Column("state", list(map(self._state, shown))),
            *(column(name, metric(name, complete)) for name in scores if kind not in (FOLD, "refit")),
            column(TEST_F1, {t.number: f"{self.test_f1[t.key]:.2f}" for t in shown if t.key in self.test_f1}),
            column("questions", sizes if kind == FOLD or len(self._sizes()) > 1 else {}),
            column("done", {t.number: f"{_share_done(t, examples):.0%}" for t in shown} if examples else {}),
            column(PLACE, self._places()),
            column(f"early {early}", metric(early, unfinished)),
            Column("time", [duration(trial.seconds) for trial in shown]),
            *(column(name, metric(name, shown)) for name in COSTS if name != rank_by),
        ]
        return [each for each in columns if any(each.cells)]

    def setting_columns(self, shown: Sequence[TrialRecord]) -> list[Column]:
        """Returns a column for each searched setting. A cell is empty where the setting has no effect in its trial."""
        return [
            Column(key, [visible(setting(trial.params[key])) if key in trial.params else "" for trial in shown])
            for key in self.phase.searched
            if any(key in trial.params for trial in shown)
        ]

    def explanations(self) -> Iterator[str]:
        """Yields the lines that say how to read the table."""
        kind = kind_of(self.phase)
        if kind in EXPLANATIONS:
            yield EXPLANATIONS[kind]
        elif self.phase.is_untrained:
            yield "These are downloaded models, with no training on your data."
        elif self.phase.stage == "teacher":
            yield "This is the teacher, in int8. Speed counts too, so a higher F1 alone does not make it the winner."
        elif self.phase.stage == "pretrain":
            yield "The scores are the probe's: a short finetune of a copy, the same for every trial."
        if kind not in LEARNED_DEV and any(t.state == "running" and t.rung_score is not None for t in self.trials):
            yield "Early scores are from mid-training, often on a part of dev, and do not compare with final ones."
        if any(state_label(trial) == "pruned" for trial in self.trials):
            yield "Pruned trials did not fail: the search stopped them early, so they have no final scores."
        if self._places():
            yield f"The {PLACE} is a trial's rank at its last check, among all that got that far."
        if self.has_defaults:
            yield f"Trial 0 has the default settings{', and is never pruned' * bool(self._places())}."
        if kind is None and self.winner and self.winner.kind == "average":
            yield f"The winner, {self.winner.name}, has learned these questions, so it cannot be scored on them."
        if any(trial.key in self.test_f1 for trial in self.trials):
            yield "Only the winner and its baselines are scored on test, which has no part in choosing the winner."
        scored = [trial for trial in self.trials if trial.state == "complete" and kind not in (FOLD, "refit")]
        floor = next((trial.metrics["abstain_f1"] for trial in scored if "abstain_f1" in trial.metrics), 0.0)
        if (marked := any(map(_has_collapsed, scored))) or floor:
            fate = "go by f1_area" if self.phase.is_ranked_by_f1 else "rank last"
            legend = f" * marks trials within a point of that, which {fate}." if marked else ""
            yield f"Always abstaining scores {floor:.2f} F1.{legend}"
        if len(devices := sorted({trial.device for trial in self.trials if trial.device and not trial.error})) > 1:
            yield f"Trials ran on different devices, which can move a score a little: {visible(' | '.join(devices))}."

    def errors(self) -> Iterator[str]:
        """Yields a line for each cause by which trials ended, with their numbers."""
        alike: dict[str, list[int]] = defaultdict(list)
        for trial in self.trials:
            if trial.error:
                alike[f"{state_label(trial).lower()}: {trial.error.splitlines()[0]}"].append(trial.number)
        for ending, numbers in alike.items():
            named = ", ".join(map(str, sorted(numbers)[:MOST_TRIALS_NAMED]))
            more = f" and {len(numbers) - MOST_TRIALS_NAMED:,} more" if len(numbers) > MOST_TRIALS_NAMED else ""
            yield f"Trial{'s' * (len(numbers) > 1)} {named}{more} {visible(without_passwords(ending))}"

    def _state(self, trial: TrialRecord) -> str:
        is_marked = _has_collapsed(trial) and kind_of(self.phase) not in (FOLD, "refit")
        return ("winner" if self.has_won(trial) else state_label(trial)) + "*" * is_marked

    def _sizes(self) -> set[int]:
        """Returns the numbers of questions on which the complete trials were scored."""
        return {
            round(t.metrics["questions"]) for t in self.trials if t.state == "complete" and "questions" in t.metrics
        }

    def _places(self) -> dict[int, str]:
        """Returns where each pruned or paused trial stood at its last rung, among all trials that reached that rung."""
        at_rung: dict[int, list[float]] = defaultdict(list)
        for score, rung in sorted((score, rung) for t in self.trials for rung, score in t.rung_scores.items()):
            at_rung[rung].append(score)
        places = {}
        for trial in self.trials:
            if (trial.state == "pruned" or trial.is_paused) and trial.rung_scores:
                rung, score = max(trial.rung_scores.items())
                reached = len(at_rung[rung])
                places[trial.number] = f"{ordinal(1 + reached - bisect_right(at_rung[rung], score))} of {reached:,}"
        return places


def trial_tables(run: Run, phases: Trials) -> list[TrialTable]:
    """Returns a table for each phase that has trials, for the folds, and for each trial that belongs to no phase."""
    winner = run_winner(run, phases) if current_verdict(run, phases) else None
    on_test = f1_on_test(run, phases)
    return [TrialTable(trials, winner, on_test) for trials in trial_groups(run, phases)]


def kind_of(phase: PhaseInfo) -> str | None:
    """Names a phase that the run adds by itself, such as "fold" or "soup". One of the search file gives None."""
    return phase.name if phase.study.startswith(f"{phase.name}-of-") else None


def state_label(trial: TrialRecord) -> str:
    """Returns a trial's state for a reader. A crash is in capitals, so that it stands out where there is no colour."""
    if trial.entries and trial.entries[-1].report.kind == "too_slow":
        return "too slow"
    return trial.state.upper() if trial.state in CRASHED else state_of(trial)


def _has_collapsed(trial: TrialRecord) -> bool:
    """Says whether a trial is ranked low for scoring no more than always abstaining does."""
    return trial.state == "complete" and trial.phase.rank_by != "f1_area" and is_collapsed(trial.metrics)


def _share_done(trial: TrialRecord, examples: int) -> float:
    """Returns the share of its examples that a trial has seen. One that filled the time has seen all that it was to."""
    return 1.0 if trial.phase.ends_with_its_time and trial.state == "complete" else trial.examples / examples

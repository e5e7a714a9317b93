"""The rule `race`, played out on a clock of its own."""

import pytest

from pipeline.scheduling.race import Race
from pipeline.scheduling.scheduler import Limits, TrialProgress

RUNGS, SECONDS = (5, 20), 100


def played(qualities, workers, diverges_at=None):
    """Trials train an example a second until the time ends. Returns the examples of those that complete."""
    trials, seen = {}, {}
    for now in range(SECONDS):
        limits = Limits(len(qualities) - len(trials), workers, None, SECONDS - now, share_used=now / SECONDS)
        decision = Race([0.05, 0.2], 3).decide(list(trials.values()), limits)
        for numbers, status in ((decision.promote, "running"), (decision.prune, "ended")):
            trials |= {number: trials[number]._replace(status=status) for number in numbers}
        trials |= {n: TrialProgress(n, "running") for n in range(len(trials), len(trials) + decision.new_trials)}
        running = [trial for trial in trials.values() if trial.status == "running"]
        assert len(running) == workers or (diverges_at and now > SECONDS / 2)
        for number, _, scores, *_ in running:
            seen[number] = seen.get(number, 0) + 1
            if (number, seen[number]) == diverges_at:
                trials[number] = TrialProgress(number, "diverged", scores)
            elif seen[number] in RUNGS:
                trials[number] = TrialProgress(number, "paused" if number else "running", (*scores, qualities[number]))
    assert "paused" not in {trial.status for trial in trials.values()}
    return {number: seen[number] for number, trial in trials.items() if trial.status == "running"}


@pytest.mark.parametrize(
    ("workers", "expected"), [(1, {0: 100}), (2, {0: 100, 2: 85}), (4, {0: 100, 2: 85, 7: 85, 12: 85})]
)
def test_the_best_of_the_early_trials_share_the_workers_with_the_baseline(workers, expected):
    assert played([0, 3, 8, 5, 1, 2, 2, 7, 2, 2, 2, 2, 9, 99, 99], workers) == expected


def test_the_runner_up_takes_over_from_a_trial_that_diverges_early_but_not_late():
    qualities = [0, 3, 8, 5, 1, 99]
    assert played(qualities, 2, diverges_at=(2, 10)) == {0: 100, 3: 80}
    assert played(qualities, 2, diverges_at=(2, 60)) == {0: 100}


def test_a_small_space_ends_the_race_early():
    assert played([0, 1, 2], 2) == {0: 100, 2: 95}


def test_a_worker_that_comes_late_still_gets_a_trial():
    alone = [TrialProgress(0, "running")]
    assert [Race([0.05], 3).decide(alone, Limits(5, 2, share_used=used)).new_trials for used in (0.3, 0.6)] == [1, 0]


def test_there_is_a_winner_however_late_it_is():
    lost, late = TrialProgress(0, "diverged"), Limits(5, 2, seconds=0, share_used=2)
    assert Race([0.05], 3).decide([lost, TrialProgress(1, "paused", (1.0,))], late).promote == [1]
    assert Race([0.05], 3).decide([], late).new_trials

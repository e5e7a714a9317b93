"""How long a phase still has to run."""

from collections.abc import Sequence
from itertools import pairwise

from pipeline.store.trials import TrialRecord

FEWEST_REPORTS = 3


def survival_chance(reduction: int, budget: int) -> float:
    """Asynchronous halving lets more than its share through while few trials have reached a rung."""
    return min(1.0, 1 / reduction + 1 / budget)


def expected_examples(reached: int, rungs: Sequence[int], total: int, survival: float) -> float:
    """How many more examples a trial will see, if it passes each rung ahead with this chance."""
    stops = [reached, *(rung for rung in rungs if rung > reached), total]
    return sum((end - start) * survival**passed for passed, (start, end) in enumerate(pairwise(stops)))


def seconds_left(
    trials: Sequence[TrialRecord], budget: int, rungs: Sequence[int], reduction: int, workers: int
) -> float | None:
    """None until enough has been reported to tell the speed."""
    # A trial's first report also holds its set-up, such as learning a tokenizer.
    timed = [trial for trial in trials if len(trial.entries) >= FEWEST_REPORTS]
    examples = sum(trial.examples - trial.entries[0].report.examples for trial in timed)
    if not examples:
        return None
    per_example = sum(trial.seconds - trial.entries[0].report.seconds for trial in timed) / examples
    total = trials[0].phase.config["examples"]
    survival = survival_chance(reduction, budget)
    running = [
        expected_examples(trial.examples, rungs, total, 1.0 if trial.number == 0 else survival)
        for trial in trials
        if trial.state == "running"
    ]
    waiting = max(0, budget - len(trials)) * expected_examples(0, rungs, total, survival)
    return per_example * max([(sum(running) + waiting) / workers, *running])

"""How long a trial takes from rung to rung, and how long a phase under the stopping rule still has to run."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median

from pipeline.store.trials import TrialRecord

FEWEST_REPORTS = 3
MOST_TRIALS_TIMED = 20


def stretch_seconds(trials: Sequence[TrialRecord], stops: Sequence[int], finish_cost: float) -> list[float] | None:
    """The usual seconds to each stop from the one before. None until enough has been reported.

    A stretch that no trial has done is worked out from the speed of training. The last one ends with `finish_cost`
    evaluations.
    """
    steps = [
        (after.report, _trained(trial, after.report.examples) - _trained(trial, before.report.examples))
        for trial in trials[:MOST_TRIALS_TIMED]
        for before, after in pairwise(trial.entries)  # a trial's first report also holds its set-up
        if after.report.examples > before.report.examples
    ]
    speeds = [report.seconds / examples for report, examples in steps if report.kind == "progress" and examples]
    per_example = median(speeds) if speeds else None
    extra = [report.seconds - examples * (per_example or 0) for report, examples in steps if report.kind == "rung"]
    evaluation = max(0.0, median(extra)) if extra and speeds else 0.0
    costs: list[float] = []
    for start, end in pairwise((0, *stops)):
        times = (trial.seconds_at for trial in trials if trial.state in ("running", "pruned", "complete"))
        if measured := [at[end] - at.get(start, 0) for at in times if end in at]:
            costs.append(median(measured))
        elif per_example is not None:
            costs.append(per_example * (end - start) + evaluation * (finish_cost if end == stops[-1] else 1))
        elif costs:
            costs.append(sum(costs) * (end - start) / start)
        else:
            return None
    return costs


def _trained(trial: TrialRecord, examples: int) -> int:
    """Rounded up to whole batches, as a short trial reports more often than it takes a step."""
    batch = trial.config.get("batch_size")
    return examples + -examples % batch if isinstance(batch, int) and batch > 0 else examples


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

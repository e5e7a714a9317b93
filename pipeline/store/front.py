"""The front of F1 against latency, and the winner of a run that trades the one for the other.

Students, their teacher and the downloads all compete, in int8 and on dev. With `--max-latency`, the best F1 within that
time wins. Without it, the fastest model wins that is within `TOLERATED_LOSS` of the teacher.
"""

from collections.abc import Iterable

from pipeline.store.trials import TrialRecord, Trials

LATENCY = "latency_ms"
TOLERATED_LOSS = 1.0
"""In F1 points on dev."""
TIMING_NOISE = 1.05
"""The factor by which a model may exceed a budget, as no two timings of it are the same."""


def timed(trials: Iterable[TrialRecord]) -> list[TrialRecord]:
    """Returns the complete trials that have both an F1 and a latency."""
    return [each for each in trials if each.state == "complete" and "f1" in each.metrics and each.metrics.get(LATENCY)]


def pareto_front(trials: Iterable[TrialRecord]) -> list[TrialRecord]:
    """Returns the trials that no faster one matches in F1, fastest first."""
    front: list[TrialRecord] = []
    for trial in sorted(timed(trials), key=lambda trial: (trial.metrics[LATENCY], -trial.metrics["f1"])):
        if not front or trial.metrics["f1"] > front[-1].metrics["f1"]:
            front.append(trial)
    return front


def front_of(phases: Trials) -> list[TrialRecord]:
    """Returns the front over all phases of a run that trades F1 for speed. Any other run has none."""
    return pareto_front(trial for trials in phases.values() for trial in trials if trial.phase.trades_for_speed)


def best_within(trials: Iterable[TrialRecord], milliseconds: float) -> TrialRecord | None:
    """Returns the trial with the best F1 of those that answer within this time."""
    within = [trial for trial in pareto_front(trials) if trial.metrics[LATENCY] <= TIMING_NOISE * milliseconds]
    return within[-1] if within else None


def teacher_of(phases: Trials, student: TrialRecord) -> TrialRecord:
    """Returns the trial that holds a student's teacher in int8."""
    return next(trial for trials in phases.values() for trial in trials if trial.name in student.phase.parents.values())


def best_for_its_speed(phases: Trials, student: TrialRecord) -> TrialRecord:
    """Chooses the winner from the front, given the best trial of the last phase."""
    front = front_of(phases)
    if not student.phase.parents:  # The run ends without students.
        return student
    if budget := student.config["max_latency"]:
        return best_within(front, budget) or student
    enough = teacher_of(phases, student).metrics["f1"] - TOLERATED_LOSS
    return next(trial for trial in front if trial.metrics["f1"] >= enough)


def name_of(trial: TrialRecord) -> str:
    """Returns what the user called a teacher or a download."""
    return trial.config["model" if trial.phase.is_untrained else "teacher"]

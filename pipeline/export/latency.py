"""Chooses the trial that `export --max-latency` takes: the best whose export answers within that time."""

import math
import tempfile
from collections.abc import Callable
from pathlib import Path

from pipeline.export.options import ExportOptions
from pipeline.notices import notify, warn
from pipeline.store.front import LATENCY, TIMING_NOISE, best_within, front_of
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord, Trials
from trainables.core.errors import InputError
from trainables.datasets.examples import Split

Export = Callable[[TrialRecord, float], float | None]
"""Exports a trial unless it then takes more than so many milliseconds, and returns its latency if that was measured."""


class Missed(Exception):
    """A finished export was too slow, and was not kept."""

    def __init__(self, latency: float) -> None:
        super().__init__(f"the export takes {latency:.1f} ms")
        self.latency = latency


def export_within(
    run: Run, phases: Trials, best: TrialRecord, options: ExportOptions, new_data: Split | None, export: Export
) -> TrialRecord:
    """Exports the best kept trial that answers within `options.max_latency`, and returns it.

    Every phase counts, so that a solver can stand in for its ensemble, and a download for a larger model. A recorded
    latency says little of a converted model or of other questions, so those are timed here, best first. The
    finished export is timed once more, and gives way to the next trial if it misses by more than `TIMING_NOISE`.
    """
    from pipeline.store.winner import best_trained  # It imports Optuna, and input errors must be quick.

    limit, leader = options.max_latency, best_trained(run, phases) or best
    assert limit is not None
    if leader.phase.trades_for_speed:
        chosen = _from_front(run, phases, limit)
        export(chosen, math.inf)
        return chosen
    ranked = _ranked(phases, best, leader)
    kept = [each for each in ranked if _model_of(run, each).is_dir()]
    if not kept:
        raise InputError(f"run '{run.name}' keeps no trial with a recorded latency. Export it without --max-latency.")
    questions = new_data or (run.dataset.split("dev") if options.converts and run.has_questions else None)
    form = "" if questions is None else " in int8" if options.int8 else " in ONNX" if options.onnx else " on this data"
    too_slow: list[tuple[float, TrialRecord]] = []
    for trial in _convertible(run, kept) if options.converts else kept:
        latency = _time(run, trial, options, questions) if questions else trial.metrics[LATENCY]
        try:
            if latency <= limit:
                # The layers that int8 leaves in fp32 are known only at the end, and they cost time.
                latency = export(trial, TIMING_NOISE * limit if questions else math.inf) or latency
                _warn_of_better(ranked[: ranked.index(trial)], kept, limit)
                notify(f"{trial.name} took {latency:.1f} ms a question{form}.")
                return trial
        except Missed as missed:
            latency = missed.latency
        if questions:
            notify(f"{trial.name} takes {latency:.1f} ms{form}, which is over {limit:g} ms.")
        too_slow.append((latency, trial))
    latency, fastest = min(too_slow, key=lambda each: each[0])
    may_gain = not options.int8 and run.has_questions and _why_not_convertible(run, fastest) is None
    raise InputError(
        f"run '{run.name}' keeps no trial that answers within {limit:g} ms. The fastest, {fastest.name}, takes "
        f"{latency:.1f} ms{form}. Allow more, {'add --int8 to have each timed in int8, ' * may_gain}or make a faster "
        f"model with `spantune search shrink --set teacher=run:{run.name} --max-latency {limit:g} --name NAME`."
    )


def _from_front(run: Run, phases: Trials, limit: float) -> TrialRecord:
    """Returns the model with the best F1 within `limit` milliseconds, of a run that has kept its whole front."""
    front = front_of(phases)
    if (chosen := best_within(front, limit)) is None:
        raise InputError(
            f"run '{run.name}' has no model that answers within {limit:g} ms. The fastest, {front[0].name}, takes "
            f"{front[0].metrics[LATENCY]:.1f} ms. Allow more, or search again with --max-latency {limit:g}."
        )
    notify(f"{chosen.name} took {chosen.metrics[LATENCY]:.1f} ms a question.")
    return chosen


def _ranked(phases: Trials, best: TrialRecord, leader: TrialRecord) -> list[TrialRecord]:
    """Returns the winner, and then the other timed trials as the phase of `leader` ranks them."""

    def rank(trial: TrialRecord) -> tuple[bool, bool, float]:
        """Ranks a trial. One that lacks the last phase's ranking metric comes after those that have it."""
        has_metric = leader.phase.rank_by in trial.metrics
        score = leader.phase.final_score(trial.metrics) if has_metric else trial.metrics["f1"]
        return trial.key == best.key, has_metric, score

    others = [each for trials in phases.values() for each in trials if each.state == "complete"]
    trials = {each.key: each for each in (*others, best) if LATENCY in each.metrics}
    return sorted(trials.values(), key=rank, reverse=True)


def _warn_of_better(better: list[TrialRecord], kept: list[TrialRecord], limit: float) -> None:
    if lost := next((each for each in better if each not in kept and each.metrics[LATENCY] <= limit), None):
        warn(f"{lost.name} is within {limit:g} ms and scored higher, but its model was not kept.")


def _model_of(run: Run, trial: TrialRecord) -> Path:
    return run.trial_folder(trial.phase.study, trial.number).model


def _why_not_convertible(run: Run, trial: TrialRecord) -> str | None:
    from pipeline.export.conversion import why_not_convertible

    return why_not_convertible(_model_of(run, trial))


def _convertible(run: Run, trials: list[TrialRecord]) -> list[TrialRecord]:
    """Returns the trials that can be converted. If none can, it returns all, whose export then says why."""
    able = [each for each in trials if _why_not_convertible(run, each) is None]
    if able and able[0] is not trials[0]:
        warn(f"{trials[0].name} is passed over: {_why_not_convertible(run, trials[0])}.")
    return able or trials


def _time(run: Run, trial: TrialRecord, options: ExportOptions, questions: Split) -> float:
    """Measures the least latency that a trial's export can have, without the long work of scoring it."""
    from pipeline.export.conversion import convert_exactly, copy_model
    from trainables.inference.finishing import measure_cost

    model = run.existing_model(trial.phase.study, trial.number)
    if not options.converts:
        return measure_cost(model, questions)[LATENCY]
    notify(f"Converting {trial.name}, to time it.")
    with tempfile.TemporaryDirectory(prefix="spantune-timing-") as scratch:
        copy_model(model, copy := Path(scratch, "model"), options)
        conversions = convert_exactly(copy, Path(scratch), questions if options.int8 else None)
        for conversion in conversions if options.int8 else ():
            conversion.quantize(0)
        return measure_cost(copy, questions)[LATENCY]

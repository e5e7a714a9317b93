"""The time of a stretch, from the reports of a trial that is still on its way."""

import math

import pytest

from pipeline.scheduling.costs import CostModel
from pipeline.store.trials import Entry, PhaseInfo, TrialRecord
from trainables.core.reports import Report

BATCH, STEP_SECONDS, EVALUATION_SECONDS = 8, 16, 20


@pytest.mark.parametrize("total", [48, 112, 1600])
def test_a_trial_that_reports_more_often_than_it_steps_is_timed_by_its_steps(total):
    rung, entries, steps = total // 2, [], 0
    for examples in (total * number // 20 for number in range(1, 11)):
        before, steps = steps, math.ceil(examples / BATCH)
        seconds = STEP_SECONDS * (steps - before) + EVALUATION_SECONDS * (examples == rung)
        entries.append(Entry(0, Report("rung" if examples == rung else "progress", examples, seconds=seconds)))
    phase = PhaseInfo("one", "one", "adapt", "f1", {"examples": total, "batch_size": BATCH}, [], {})
    trial = TrialRecord(phase, 0, "running", {}, 0, tuple(entries))
    half = STEP_SECONDS * rung / BATCH
    assert CostModel.from_reports([trial], (rung, total), finish_cost=3).stretches == pytest.approx(
        [half + EVALUATION_SECONDS, half + 3 * EVALUATION_SECONDS]
    )

"""The verdict's words: what was compared, on which questions, and what "real" means."""

from dataclasses import replace

import pytest

from pipeline.views.verdict import UNPROVEN, WHAT_IS_REAL, word_verdict
from tests.support.report_runs import run_of, trials_of

TRIALS = trials_of([({}, 0, "complete")])


def gain(low, high, **more):
    figures = {"gain": (low + high) / 2, "low": low, "high": high, "is_real": low > 0}
    return figures | {"split": "test", "over": "9 articles", "candidates": 1, **more}


def rival(model, low, high, latency_ms):
    return gain(low, high, model=model, latency_ms=latency_ms, student_f1=60, rival_f1=60 - (low + high) / 2)


@pytest.mark.parametrize(
    ("low", "high", "finding", "ending"),
    [
        (1, 3, "a real gain", "+2.00 (95% interval +1.00 to +3.00)."),
        (-1, 2, "no real gain", "+0.50 (95% interval -1.00 to +2.00), which may be luck."),
        (-3, -1, "no real gain", "-2.00 (95% interval -3.00 to -1.00), a real loss."),
    ],
)
def test_an_adapted_model_meets_the_download(tmp_path, low, high, finding, ending):
    names = {"model": "base", "trial": "untrained-0", "trained": "one-0", "has_won": False}
    verdict = {"untrained": gain(low, high, trained_f1=60, untrained_f1=58, **names)}
    wording = word_verdict(run_of(tmp_path, TRIALS, {}, verdict), {"one": TRIALS})
    assert wording.finding == f"{finding} over the downloaded model"
    assert wording.evidence == (
        f"On 10 test questions the winner, one-0, has 60.00 F1, against 58.00 for base as downloaded: {ending}"
    )
    assert wording.caveats == [*[UNPROVEN] * ending.endswith("luck."), WHAT_IS_REAL]


@pytest.mark.parametrize(
    ("winner", "finding"),
    [
        ("one-0", "a student wins, with 2.5 times its teacher's speed and 2.00 F1 less"),
        ("teacher-0", "no student is good enough, so the teacher itself wins"),
        ("downloads-0", "no student is good enough, so a download wins"),
    ],
)
def test_a_student_meets_its_teacher_and_a_download(tmp_path, winner, finding):
    speed = {"max_latency": 30, "student": "one-0", "latency_ms": 20}
    speed |= {"teacher": rival("big", -3, -1, 50), "download": rival("tiny", 1, 3, 25)}
    download = replace(TRIALS[0], phase=replace(TRIALS[0].phase, name="downloads", stage="quantized"))
    run = run_of(tmp_path, TRIALS, {}, {"winner": winner, "speed": speed})
    wording = word_verdict(run, {"downloads": [download], "one": TRIALS})
    assert wording.finding == finding
    assert "Its teacher, big, has 62.00 F1 in 50.0 ms" in wording.evidence
    assert (wording.evidence[-12:], wording.caveats[0][-12:]) == ("a real loss.", "a real gain.")
    assert wording.caveats[-1] == WHAT_IS_REAL


@pytest.mark.parametrize(("low", "is_real"), [(-3, False), (1, True)])
def test_a_students_headline_is_a_real_gain_only_over_its_teacher(tmp_path, low, is_real):
    speed = {"max_latency": None, "student": "one-0", "latency_ms": 20, "teacher": rival("big", low, 3, 50)}
    run = run_of(tmp_path, TRIALS, {}, {"winner": "one-0", "speed": speed})
    wording = word_verdict(run, {"one": TRIALS})
    assert (wording.is_real, wording.finding.endswith("may be luck)")) == (is_real, not is_real)

"""The report's verdict, leaderboard and charts of the search."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import matplotlib
import numpy as np
import pytest

from pipeline.report.page import render
from pipeline.report.results import RunResults
from pipeline.report.search import importance, learning_curves, parallel_coordinates, score_against_compute
from pipeline.store.front import pareto_front
from pipeline.store.trials import ranked
from tests.support.report_runs import UNIT, Page, page_of, results_of, run_of, trials_of, with_metrics

FATES = [(0.2, "complete"), (0.1, "pruned"), (0.9, "complete"), (0.5, "diverged"), (0.4, "failed"), (0.3, "pruned")]
POINTS = [({"rate": rate}, 10 * rate, state) for rate, state in FATES]
GAIN = {"split": "test", "winner_f1": 69, "default_f1": 62, "gain": 7, "low": 3, "high": 9, "over": "9 articles"}


@pytest.fixture
def phase_of(tmp_path):
    def phase(points, space):
        trials = trials_of(points)
        return results_of(run_of(tmp_path, trials, space), trials).phases[0]

    return phase


def random_points(count, quality, seed=0):
    chance = np.random.default_rng(seed)
    params = [{"x": chance.random(), "y": chance.random(), "kind": "ab"[chance.integers(2)]} for _ in range(count)]
    return [(each, quality(each, chance), "pruned" if chance.random() < 0.1 else "complete") for each in params]


def test_the_verdict_comes_first_and_the_leaderboard_is_in_order(tmp_path):
    trials = trials_of(POINTS)
    page = page_of(run_of(tmp_path, trials, {"rate": UNIT}, GAIN | {"is_real": True}), trials)
    assert (
        "A real gain over the default settings On 10 test questions the winner, one-2, has 69.00 F1, against 62.00"
        in page.text
    )
    assert "+7.00 F1 on test against the default settings (trial 0)" in page.text
    assert page.text.index("A real gain") < page.text.index("ranked by f1") < page.text.index("Learning curves")
    assert [row[0] for row in page.rows if len(row) > 6] == ["2", "0", "5", "1", "3", "4"]
    assert page.row("rate") == ["0.9", "0.2"]
    assert "Trial 4 failed: KeyError: 'a bug'" in page.text


def test_the_top_has_the_winner_and_its_baseline_on_the_same_split(tmp_path):
    trials = trials_of(POINTS)
    tested = {"one/2": {"f1": 58.0, "abstain_f1": 40.0}}
    verdict = GAIN | {"winner_f1": 58, "default_f1": 51, "is_real": True}
    page = page_of(run_of(tmp_path, trials, {"rate": UNIT}, verdict, test_scores=tested), trials)
    assert "Winner 58.00 F1 on test Default settings 51.00 F1 on test" in page.text
    assert "Model F1 on dev F1 on test" in page.text
    assert [page.row(role)[1:3] for role in ("Winner", "Default settings", "Always abstaining")] == [
        ["69.00", "58.00"],
        ["62.00", "51.00"],
        ["50.00", "40.00"],
    ]
    assert "area test f1 done" in page.text
    assert [page.row(number)[3] for number in "205"] == ["58.00", "51.00", ""]


def test_the_test_scores_of_reruns_are_not_given_to_trial_0(tmp_path):
    trials = trials_of(POINTS)
    page = page_of(run_of(tmp_path, trials, {"rate": UNIT}, GAIN | {"is_real": True, "seeds": 2}), trials)
    assert "test f1" not in page.text


def test_pruned_and_crashed_rows_look_different(tmp_path):
    trials = trials_of(POINTS)
    html = page_of(run_of(tmp_path, trials, {"rate": UNIT}), trials).html
    looks = re.findall(r'<tr class="(\w+)"><td class="words">\d</td><td class="words">(\w+)', html)
    assert looks[2:] == [("pruned", "pruned")] * 2 + [("crashed", "DIVERGED"), ("crashed", "FAILED")]


def test_one_folded_trial_is_singular(tmp_path):
    trials = trials_of([({"rate": n / 11}, -n, "complete") for n in range(11)])
    assert "<summary>1 more trial</summary>" in page_of(run_of(tmp_path, trials, {"rate": UNIT}), trials).html


def test_a_winner_at_the_end_of_its_range_is_pointed_out(tmp_path):
    trials = trials_of([({"learning_rate": x / 100}, x, "complete") for x in range(22, 100, 11)], stage="scratch")
    text = page_of(run_of(tmp_path, trials, {"learning_rate": UNIT}), trials).text
    assert "learning_rate, 0.99, is at the high end of its range" in text


def test_a_failed_trial_0_explains_the_missing_verdict_and_like_errors_share_a_line(tmp_path):
    points = [({"rate": n / 13}, n, "complete" if n == 12 else "failed") for n in range(13)]
    trials = trials_of(points, error="OSError: postgres://me:secret@host is down")
    page = page_of(run_of(tmp_path, trials, {"rate": UNIT}), trials)
    assert "Not judged against the default settings Trial 0 failed, so there is nothing to compare" in page.text
    assert "Trials 0, 1, 2, 3, 4, 5, 6, 7, 8, 9 and 2 more failed: OSError: postgres://me:***@host" in page.text
    assert "secret" not in page.html


def test_a_verdict_on_an_earlier_winner_is_not_shown(tmp_path):
    run = run_of(tmp_path, trials_of(POINTS), {"rate": UNIT}, GAIN | {"is_real": True})
    text = page_of(run, trials_of([*POINTS, ({"rate": 1.0}, 10, "complete")])).text
    assert "No verdict yet" in text
    assert "The best so far: one-6" in text
    assert "real gain" not in text


@pytest.mark.parametrize(
    ("state", "finding"), [("running", "No winner yet"), ("failed", "one-0 failed: KeyError: 'a bug'")]
)
def test_a_run_without_a_winner_says_why(tmp_path, state, finding):
    trials = trials_of([({"rate": rate}, 1, state) for rate in (0.1, 0.2)])
    text = page_of(run_of(tmp_path, trials, {"rate": UNIT}), trials).text
    assert finding in text
    assert "Wrong answers There is no winner: no trial of 'one' is complete." in text


def test_a_run_that_has_only_begun_has_a_page(tmp_path):
    text = Page(render(RunResults.of(run_of(tmp_path, trials_of(POINTS), {}), {}))).text
    assert "This phase has not begun." in text


def test_compute_counts_the_time_of_pruned_trials_too(phase_of):
    assert "The best came after 1:10 of 1:40." in score_against_compute(phase_of(POINTS, {"rate": UNIT})).note


def test_learning_curves_mark_where_each_trial_was_stopped(phase_of):
    chart = learning_curves(phase_of(POINTS, {"rate": UNIT})).content
    marks = [mark for mark in chart.svg.split("<use ")[1:] if "var(--pruned)" in mark.partition("/>")[0]]
    assert len(marks) == 2
    assert {("pruned", "ring"), ("diverged", "cross"), ("muted", "dots")} <= {(k.colour, k.shape) for k in chart.legend}


@pytest.mark.parametrize(
    ("name", "quality"), [("x", lambda p: -abs(p["x"] - 0.5)), ("kind", lambda p: float(p["kind"] == "a"))]
)
def test_importance_finds_the_parameter_that_matters(phase_of, name, quality):
    points = random_points(80, lambda params, chance: quality(params) + 0.05 * chance.random())
    found = importance(phase_of(points, {})).content
    assert [effect.name for effect in found.effects if effect.is_clear] == [name]
    assert not found.caution


def test_importance_seldom_takes_noise_for_an_effect(phase_of):
    phases = [phase_of(random_points(24, lambda _, chance: chance.random(), seed), {}) for seed in range(100)]
    cautions = [importance(phase).content.caution for phase in phases]
    assert cautions.count("No parameter explains more than luck would.") >= 90


def test_importance_owns_up_to_few_trials_and_to_ties(phase_of):
    assert "This means little: 5 trials for 1 parameter" in importance(phase_of(POINTS, {})).content.caution
    assert importance(phase_of(POINTS[:3], {})).note == "It takes 4 trials with a result, and this phase has 3."
    tied = [({"rate": rate}, 1, "complete") for rate in range(6)]
    assert importance(phase_of(tied, {})).note == "All trials scored the same."


def test_parallel_coordinates_place_every_kind_of_parameter(phase_of):
    space = {
        "rate": {"low": 1e-4, "high": 1e-2, "log": True},
        "limit": UNIT,
        "mixed": [None, True, 1, "a"],
        "weights": UNIT,
        "fixed": [7],
    }
    values = [(1e-6, None, None, 1), (1e-4, 0.0, True, 0.5), (1e-2, 1.0, 1, 0.25), (1e-4, 0.5, "a", 0.0)]
    names = ("rate", "limit", "mixed", "weights_1")
    points = [(dict(zip(names, each, strict=True), fixed=7), -n, "complete") for n, each in enumerate(values)]
    phase = phase_of(points, space)
    panel = parallel_coordinates(phase)
    heights = {axis.name: list(axis.heights[::-1]) for axis in panel.content.axes}
    assert heights["rate (log)"] == pytest.approx([0, 0.5, 1, 0.5])  # the default lies below the range
    assert heights["limit"] == pytest.approx([0, 0.14, 1, 0.57])
    assert len(set(heights["mixed"])) == 4
    assert heights["weights_1"] == pytest.approx([1, 0.5, 0.25, 0])
    assert heights["place"] == pytest.approx([1, 2 / 3, 1 / 3, 0])
    assert "The same in every trial: fixed=7." in panel.note
    assert {effect.name for effect in importance(phase).content.effects} == set(names)


def test_a_setting_is_judged_and_drawn_only_where_it_has_an_effect(phase_of):
    points = random_points(80, lambda params, chance: (params["kind"] == "a") + 0.05 * chance.random())
    first = ({"x": 0.5, "y": 0.5, "kind": "a"}, 1, "complete")
    points = [({k: v for k, v in p.items() if k != "y" or p["kind"] == "a"}, *rest) for p, *rest in [first, *points]]
    phase = phase_of(points, {"x": UNIT, "y": UNIT})
    panel = importance(phase)
    assert [effect.name for effect in panel.content.effects if effect.is_clear] == ["kind"]
    assert f"have an effect: y ({sum('y' in params for params, *_ in points)})" in panel.note
    [axis] = [axis for axis in parallel_coordinates(phase).content.axes if axis.name == "y"]
    assert (0, "no effect") in axis.ticks
    assert list(axis.heights).count(0) == sum("y" not in params for params, *_ in points)


def test_a_metric_that_is_minimised_ranks_the_page(tmp_path):
    trials = trials_of([({"rate": rate}, 10 * rate, "complete") for rate in (0.5, 0.1, 0.9)])
    info = replace(trials[0].phase, rank_by="val/loss", minimizes=True)
    trials = ranked(replace(with_metrics(t, **{"val/loss": t.params["rate"]}), phase=info) for t in trials)
    page = page_of(run_of(tmp_path, trials, {"rate": UNIT}), trials)
    assert "The winner: one-1" in page.text
    assert "The best by the lowest val/loss came after 1:00 of 1:30." in page.text


def test_f1_against_latency_marks_the_trials_that_no_faster_one_matches(tmp_path):
    costs = [(5, 40.0), (1, 2.0), (9, 300.0), (5, 10.0), (0, 3.0)]
    trials = trials_of([({"rate": number}, quality, "complete") for number, (quality, _) in enumerate(costs)])
    trials = [with_metrics(trial, latency_ms=costs[trial.number][1], megabytes=12.0) for trial in trials]
    assert [trial.number for trial in pareto_front(trials)] == [1, 3, 2]
    page = page_of(run_of(tmp_path, trials, {}), trials)
    assert "The fastest is one-1: 2.0 ms for 61.00 F1." in page.text
    assert "Latency 300 ms for one question, 12.0 MB on disk" in page.text
    assert page.row("3")[-3:] == ["12.0", "10.0", "3"]


def test_a_thousand_trials_make_a_modest_page(tmp_path):
    trials = trials_of([({"x": 0, "y": 0, "kind": "a"}, -1, "pruned"), *random_points(999, lambda p, _: p["x"])])
    page = page_of(run_of(tmp_path, trials, {"x": UNIT, "y": UNIT, "kind": ["a", "b"]}), trials)
    assert len(page.html) < 300_000
    assert page.tags["polyline"] <= 121
    assert "The best 300 of 1,000, and trial 0" in page.text
    assert page.row("0")[0] == "pruned"


def test_pages_can_be_made_on_threads_and_leave_matplotlib_as_it_was(tmp_path):
    trials = trials_of(POINTS)
    run = run_of(tmp_path, trials, {"rate": UNIT})
    with matplotlib.rc_context({"text.usetex": True, "svg.fonttype": "path"}), ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: page_of(run, trials), range(2))
        assert (matplotlib.rcParams["text.usetex"], matplotlib.rcParams["svg.fonttype"]) == (True, "path")
    assert first.text == second.text
    assert "examples seen" in first.text

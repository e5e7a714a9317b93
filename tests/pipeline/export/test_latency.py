"""`export --max-latency`, on recorded latencies and on those of converted models."""

import shutil
from dataclasses import replace

import pytest

from pipeline.export import preparing
from pipeline.export.latency import export_within
from pipeline.export.options import ExportOptions
from pipeline.store.runs import Home
from pipeline.store.study import read_phases
from spantune import InputError
from tests.support.exporting import contents
from trainables.inference import finishing


def _best_within(run, phases, best, limit):
    return export_within(run, phases, best, ExportOptions(max_latency=limit), None, lambda *_: None)


def test_the_best_trial_within_a_latency_is_taken(made, tmp_path):
    run = Home(shutil.copytree(made.home, tmp_path / "home")).find_run("scratch")
    [[real]] = read_phases(run).values()

    def trial(number, f1, latency, is_kept=True, **more):
        if is_kept:
            run.trial_folder(real.phase.study, number).model.mkdir(parents=True, exist_ok=True)
        last = real.entries[-1]
        report = replace(last.report, metrics=last.report.metrics | {"f1": f1, "latency_ms": latency} | more)
        return replace(real, number=number, entries=(last._replace(report=report),))

    trials = [trial(0, 99, 50), trial(1, 97, 5), trial(2, 98, 20), trial(3, 98.5, 10, is_kept=False)]
    assert [_best_within(run, {"only": trials}, trials[0], limit).number for limit in (50, 49, 19)] == [0, 2, 1]
    with pytest.raises(InputError, match=r"only-1, takes 5\.0 ms"):
        _best_within(run, {"only": trials}, trials[0], 4)

    by_accuracy = replace(real.phase, rank_by="accuracy")  # which the solvers of an earlier phase do not report
    slow, quick = (
        replace(trial(4 + at, 60, latency, accuracy=80 - at), phase=by_accuracy) for at, latency in enumerate((90, 70))
    )
    phases = {"solver": trials, "only": [slow, quick]}
    assert [_best_within(run, phases, slow, limit).number for limit in (90, 70, 49)] == [4, 5, 2]


@pytest.fixture
def int8_takes(monkeypatch):
    """The milliseconds that each timing of an int8 graph gives, in turn. No recorded latency is as low as these."""
    timings = []

    def measure(model, _):
        assert b"DynamicQuantizeLinear" in (model / "model.onnx").read_bytes()
        return {"megabytes": 1.0, "latency_ms": timings.pop(0)}

    for module in finishing, preparing:
        monkeypatch.setattr(module, "measure_cost", measure)
    return timings


@pytest.mark.parametrize(
    ("timings", "exported"),
    [([1e-4, 1e-4], "tuned-0"), ([9, 1e-4, 1e-4], "untrained-0"), ([1e-4, 9, 1e-4, 1e-4], "untrained-0")],
    ids=["fast enough", "too slow", "too slow once finished"],
)
def test_the_limit_is_for_the_converted_model(cli, lost_on_test, int8_takes, tmp_path, timings, exported):
    int8_takes += timings
    status, _, err = cli("export", "bert", "model", "--int8", "--max-latency", 1e-3, "--home", lost_on_test.home)
    assert (status, f"Exported {exported}" in err, int8_takes) == (0, True, []), err
    is_another = "another model, the winner `tuned-0`" in (tmp_path / "model" / "README.md").read_text()
    assert is_another == (exported != "tuned-0")


def test_a_refusal_says_what_is_possible(cli, lost_on_test, made, int8_takes, tmp_path):
    int8_takes += [9, 7]
    arguments = "model", "--max-latency", 1e-3, "--home"
    assert "add --int8" in cli("export", "bert", *arguments, lost_on_test.home)[2]
    assert "--int8" not in cli("export", "bidaf", *arguments, made.home)[2]
    status, _, err = cli("export", "bert", *arguments, lost_on_test.home, "--int8")
    assert (status, "The fastest, untrained-0, takes 7.0 ms in int8" in err, "--int8" in err) == (2, True, False)
    assert "search shrink" in err
    assert not contents(tmp_path)

"""The choice between a last phase's best trial and the input that it began with."""

from types import SimpleNamespace

import pytest

from pipeline.engine import driver
from pipeline.store.trials import Entry, PhaseInfo, TrialRecord
from pipeline.store.winner import run_winner
from trainables.core.reports import Report


def trial(phase, f1, latency_ms=1.0, rank_by="f1"):
    info = PhaseInfo(phase, phase, "scratch", rank_by, {}, [], {}, minimizes=rank_by == "latency_ms")
    metrics = {"f1": f1, "f1_area": 30.0, "abstain_f1": 50.0, "latency_ms": latency_ms}
    return TrialRecord(info, 0, "complete", {}, 0.0, (Entry(0.0, Report("complete", 1, metrics)),))


def run_of(phases):
    definition = SimpleNamespace(phases=phases)
    return SimpleNamespace(record=SimpleNamespace(definition=definition, best_input="first/0", final=None))


@pytest.mark.parametrize(
    ("input_f1", "last_f1", "last_latency", "kind"),
    [(70, 60, 1, "trial"), (70, 60, 9, "input"), (70, 50, 1, "input"), (50, 60, 9, "trial")],
)
def test_by_latency_a_model_that_only_abstains_loses_to_one_that_learned(input_f1, last_f1, last_latency, kind):
    phases = {"first": [trial("first", input_f1, 5)], "last": [trial("last", last_f1, last_latency, "latency_ms")]}
    assert run_winner(run_of(phases), phases).kind == kind


def test_a_trial_that_lost_to_its_input_is_not_refitted_in_place_of_an_ensemble_that_won(monkeypatch, capsys):
    phases = {"first": [trial("first", 70)], "last": [trial("last", 69)]}
    monkeypatch.setattr("pipeline.store.winner.final_trial", lambda *_: trial("ensemble", 72))
    run = run_of(phases)
    assert run_winner(run, phases).name == "ensemble-0"
    state = SimpleNamespace(_run=run, _searched=phases, _budget=SimpleNamespace(next_phase=lambda: None))
    driver._Driver._refit(state, phases["last"][0])
    assert "did not beat first-0 on dev, so there is nothing to --refit" in capsys.readouterr().err

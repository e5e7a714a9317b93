"""Tables and progress, on terminals of real widths."""

import io
import re
import sys
from dataclasses import replace

import pytest
from rich.console import Console

from pipeline.cli import progress
from pipeline.cli.tables import laid_out, live_table, print_leaderboard
from pipeline.cli.terminal import say, show_clock
from pipeline.execution.executor import run_in_process
from pipeline.execution.launch import carry_out
from pipeline.formatting import describe_counts
from pipeline.store.trials import ranked
from pipeline.views.trial_table import TrialTable
from tests.support.report_runs import run_of, trials_of, with_metrics

SETTINGS = {
    "objective": "replaced_tokens",
    "learning_rate": 0.000123,
    "vocab_size": 16000,
    "all_tokens_weight": 12.5,
    "mask_rate": 0.15,
    "positions": "disentangled",
    "generator_width": 0.25,
    "weight_decay": 0.0123,
}
MEASURED = {"em": 54.9499999, "avna": 66.0, "forced_f1": 63.0, "questions": 6078, "megabytes": 47.3, "latency_ms": 3.21}


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def trials():
    found = trials_of([(SETTINGS, number, "complete") for number in range(3)])
    return [with_metrics(trial, **MEASURED) for trial in found]


def drawn(tables, width):
    console = Console(file=io.StringIO(), width=width)
    console.print(*tables)
    return console.file.getvalue()


@pytest.mark.parametrize("width", [40, 60, 80, 100, 200])
def test_no_word_breaks_and_no_column_is_lost_at_any_width(trials, width):
    words = drawn(laid_out(TrialTable(trials), width), width).split()
    for word in ("complete", "54.95", "replaced_tokens", "disentangled", "0.000123", "16000", "47.3", "3.2"):
        assert words.count(word) == 3, word
    assert {"megabytes", "latency", "generator", "objective"} <= set(words)


@pytest.mark.parametrize(("width", "settings"), [(80, 2), (100, 5)])
def test_the_live_table_keeps_the_main_scores_and_the_settings_that_fit(trials, width, settings):
    words = drawn([live_table(TrialTable(trials), trials, width)], width).split()
    assert {"f1", "em", "avna", "complete", "54.95"} <= set(words)
    assert set(["replaced_tokens", "0.000123", "16000", "12.5", "0.15"][:settings]) <= set(words)


def test_the_leaderboard_shows_its_metric_pauses_and_only_settings_with_an_effect(tmp_path, capsys):
    points = [({"kind": "a", "depth": 4}, 0, "complete"), ({"kind": "b"}, 1, "complete"), ({"kind": "b"}, 2, "running")]
    found = sorted(trials_of(points), key=lambda trial: trial.number)
    info = replace(found[0].phase, rank_by="val/loss", minimizes=True)
    trials = [replace(with_metrics(t, **{"val/loss": 0.125 * (1 + t.number)}), phase=info) for t in found]
    trials = ranked([*trials[:2], replace(trials[2], is_paused=True)])
    print_leaderboard(run_of(tmp_path, trials, {}), {"one": trials})
    out = capsys.readouterr().out
    rows = [line.split() for line in out.splitlines() if re.match(r"\s+\d ", line)]
    assert "ranked by the lowest val/loss" in out
    assert [(row[1], row[3], row[-1]) for row in rows[:2]] == [("complete", "0.125", "4"), ("complete", "0.25", "b")]
    assert rows[2][1:] == ["paused", "25%", "3rd", "of", "3", "0.375", "0:10", "b"]
    assert "f1_area: mean F1 over every threshold" in out


@pytest.mark.parametrize("is_terminal", [False, True])
def test_an_interruption_leaves_the_best_so_far_on_the_screen(plan_of, monkeypatch, is_terminal):
    def execute(phase):
        run_in_process(phase)
        raise KeyboardInterrupt

    monkeypatch.setattr(sys, "stderr", screen := Terminal() if is_terminal else io.StringIO())
    monkeypatch.setenv("TERM", "xterm")
    plan = plan_of(1)
    with pytest.raises(KeyboardInterrupt), progress.show_progress(plan) as shown:
        carry_out(plan, execute, listen=shown.listen)
    kept = screen.getvalue().rpartition("\x1b[2K")[2]  # after the last line that was erased
    assert "Best so far: one-0 (quality=0.5), with f1 60.50, f1_area 0.50 on dev" in kept
    assert ("quality\n" in re.sub(r"\x1b\[\d+m| ", "", kept)) == is_terminal


def test_log_lines_say_which_scores_are_early_and_that_pruning_is_no_crash(plan_of, capsys):
    plan = plan_of(6)
    with progress.show_progress(plan) as shown:
        carry_out(plan, run_in_process, listen=shown.listen)
    lines = capsys.readouterr().err
    assert re.search(r"one-0 at \d+ examples, with early scores on dev: f1 60.50", lines)
    assert "one-0 complete, with f1 60.50, f1_area 0.50 on dev" in lines
    assert "pruned: stopped early" in lines


def test_start_up_shows_a_clock_only_on_a_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    for screen, is_shown in ((Terminal(), True), (io.StringIO(), False)):
        monkeypatch.setattr(sys, "stderr", screen)
        with show_clock("Getting ready"):
            say("a [b]remark\x1b]0;title\x07")
        assert bool(re.search(r"\[[\d:]+\] Getting ready", screen.getvalue())) == is_shown
        assert r"a [b]remark\x1b]0;title\x07" in screen.getvalue()


def test_one_question_is_singular():
    counts = {"questions": 1, "unanswerable": 0, "repaired": 1, "left_out": 0}
    assert describe_counts(counts) == "1 question, 0 unanswerable, 1 offset repaired"

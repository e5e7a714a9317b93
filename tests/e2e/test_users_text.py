"""Users' text stays text: in the page, the terminal and CSV cells."""

import base64
import csv
import hashlib
import io
import re

import pytest

from pipeline.cli import summary
from pipeline.views.leaderboard import leaderboard_rows, write_csv
from tests.support.helpers import qa
from tests.support.report_runs import answered_run, page_of, run_of, trials_of

MARKUP = "<script>x</script><img src=y>\"'&amp;{{7*7}} $\\frac{$ 学习率 [bold]:smile:[/red]"
CONTROLS = "\x1b[2J\x1b]0;title\x07\x9b\u202e"
SPELT_OUT = r"\x1b[2J\x1b]0;title\x07\x9b\u202e"
ODD = MARKUP + CONTROLS
ACTIVE = re.compile("[\x1b\x07\x9b\u202e]")


@pytest.fixture
def odd(tmp_path):
    """A run with odd text in its data's name, its phase, a parameter's name and values, and an error."""
    states = ["complete"] * 4 + ["failed"]
    points = [({f"name{ODD}": f"value{n % 2}{ODD}"}, n, state) for n, state in enumerate(states)]
    trials = trials_of(points, phase=f"phase{ODD}", stage=f"stage{ODD}", error=f"error{ODD}")
    return run_of(tmp_path, trials, {}, data_label=f"file{ODD}\udcff"), trials


def assert_inert(page):
    (script,) = re.findall("<script>(.*?)</script>", page.html, re.DOTALL)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    assert f"script-src 'sha256-{digest}'\"" in page.html  # the browser runs the page's own and no other
    assert (page.tags["script"], page.tags["img"]) == (1, 0)
    assert not ACTIVE.search(page.html.encode().decode())
    assert all(value.startswith(("#", "data:")) for name, value in page.attributes if name.endswith(("src", "href")))


@pytest.mark.filterwarnings("error")
def test_names_values_and_errors_are_shown_in_the_page_as_written(odd, capfd):
    page = page_of(*odd)
    assert_inert(page)
    for place in ("name", "value0", "value1", "phase", "stage", "error", "file"):
        assert f"{place}{MARKUP}{SPELT_OUT}" in page.text
    assert page.tags["polyline"] == 5
    assert capfd.readouterr() == ("", "")


def test_questions_contexts_and_ids_are_shown_in_the_page_as_written(tmp_path):
    context = f"before{ODD} <b>right</b> and <i>wrong</i>"
    question = qa(f"id{ODD}", "<b>right</b>", context.index("<b>"), f"question{ODD}")
    page = page_of(*answered_run(tmp_path, [("title", context, [question])], {f"id{ODD}": ("<i>wrong</i>", 1)}))
    assert_inert(page)
    for place in ("before", "id", "question"):
        assert f"{place}{MARKUP}{SPELT_OUT}" in page.text
    assert {("accepted", "<b>right</b>"), ("given", "<i>wrong</i>")} == set(page.marks)


def test_the_terminal_shows_markup_and_escape_sequences_as_text(odd, capsys, monkeypatch):
    run, trials = odd
    monkeypatch.setattr(summary, "read_phases", lambda _: {trials[0].phase.name: trials})
    summary.print_results(run)
    tables, _, ending = capsys.readouterr().out.partition("Winner: ")
    assert not ACTIVE.search(tables + ending)
    for place in ("name", "value0", "phase", "error", "file"):
        assert f"{place}{MARKUP}{SPELT_OUT}" in tables
    assert f"value1{MARKUP}{SPELT_OUT}" in ending


def read_back(rows):
    write_csv(rows, file := io.StringIO())
    return list(csv.DictReader(io.StringIO(file.getvalue())))


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1+2", "@SUM(A1)", "  =1", "\uff1d1"])
def test_no_csv_cell_is_a_formula_and_numbers_stay_numbers(tmp_path, formula):
    trials = trials_of([({"choice": formula, "shift": -1.5}, 0, "failed")], phase=formula, error=formula)
    (row,) = read_back(leaderboard_rows(run_of(tmp_path, trials, {}, data_label=formula), {formula: trials}))
    assert {row[key] for key in ("phase", "params.choice", "error", "data")} == {f"'{formula}"}
    assert row["params.shift"] == "-1.5"


def test_csv_keeps_a_trial_on_one_line_and_a_metric_off_another_column():
    params = {f"name{CONTROLS}": "a,b\r=1\n"}
    (row,) = read_back([{"error": "\t=1", "params": params, "metrics": {"error": 0.5}}])
    assert row == {"error": r"'\t=1", "metrics.error": "0.5", f"params.name{SPELT_OUT}": r"a,b\r=1\n"}

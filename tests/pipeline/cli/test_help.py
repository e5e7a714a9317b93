import inspect
import json
import re
import shlex
from importlib.metadata import version
from unittest.mock import MagicMock

import pytest

import spantune
from manual.pages.commands import commands_of, page
from pipeline.cli import build_parser
from pipeline.cli.help_texts import HELP, PROGRAM
from pipeline.cli.options import request_from
from pipeline.cluster.bundle import HeadPlaces, pack_search
from pipeline.execution.connection import job_row
from pipeline.plan.request import OPTIONS, SearchRequest
from tests.support.helpers import ROOT
from tests.support.toy_stage import write_search

PARSERS = dict(commands_of(build_parser()))


def printed(capsys, *arguments):
    with pytest.raises(SystemExit) as ending:
        build_parser().parse_args(arguments)
    assert ending.value.code == 0
    return capsys.readouterr().out


def test_the_version_is_printed(capsys):
    assert printed(capsys, "--version") == f"spantune {version('spantune')}\n"


@pytest.mark.parametrize("command", ["", *PARSERS])
def test_help_ends_with_examples_that_parse_also_with_a_home(capsys, command):
    lines = printed(capsys, *command.split(), "--help").partition("\nexamples:\n")[2].splitlines()
    assert len(lines) == len(HELP.get(command, PROGRAM).examples) > 0
    parser = build_parser()
    for line in lines:
        if not line.endswith("--help"):
            words = shlex.split(line.partition(" > ")[0])[1:]
            assert parser.parse_args(words).handler
            assert str(parser.parse_args([*words, "--home", "my-runs"]).home).endswith("my-runs")


def test_every_argument_has_a_help_text():
    for name, parser in PARSERS.items():
        lacking = [each.dest for each in parser._actions if not each.help and not isinstance(each.choices, dict)]
        assert lacking == [], name


def test_help_fits_a_terminal_with_one_line_for_each_command(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for name in PARSERS:
        *above, word = name.split()
        assert re.search(rf"^ +{word}\s+{re.escape(HELP[name].summary)}$", printed(capsys, *above, "--help"), re.M)
        text = printed(capsys, *above, word, "--help").partition("\n\n")[2].partition("\nexamples:\n")[0]
        assert max(map(len, text.splitlines())) <= 80, name


def test_the_page_names_every_option_and_variable_whatever_the_environment(monkeypatch):
    text = page()
    for name, parser in PARSERS.items():
        section = text.partition(f"\n## {name}\n")[2].partition("\n## ")[0]
        flags = set(parser._option_string_actions) - {"-h", "--help", "--home", "--no-ensemble"}
        assert flags <= set(re.findall(r"-[\w-]+", section)), name
    sources = (file.read_text() for package in ("pipeline", "trainables") for file in (ROOT / package).rglob("*.py"))
    variables = {name for source in sources for name in re.findall(r"\bSPANTUNE_[A-Z_]+", source)}
    assert variables == set(re.findall(r"SPANTUNE_[A-Z_]+", text))
    for name in ("COLUMNS", "RAY_ADDRESS", "MLFLOW_TRACKING_URI", *variables):
        monkeypatch.setenv(name, "30")
    assert page() == text


def test_help_names_every_key_of_the_json(cli, tmp_path, home):
    def result(*arguments):
        return json.loads(cli(*arguments, "--json")[1])

    (tmp_path / "one.csv").write_text("id,context,question,answer\na,Ada wrote it.,Who wrote it?,Ada\n")
    (tmp_path / "answers.json").write_text('{"a": "Ada"}')
    trained = result("train", write_search(tmp_path / "toy.yaml", one={}), "--data=sample")
    compared, (row,) = result("compare", "answers.json", "answers.json", "--data=one.csv"), result("leaderboard")
    keys = {
        "train": trained.keys() - row,
        "leaderboard": row,
        "compare": compared | compared["systems"][1] | result("compare")[0],
        "evaluate": result("evaluate", "one.csv", "answers.json").keys() - compared["systems"][0]["metrics"],
        "data": result("data", "one.csv", "--home", home),
        "cluster status": job_row(MagicMock(start_time=0, end_time=1)),
    }
    assert keys.keys() == {name for name, parser in PARSERS.items() if "--json" in parser._option_string_actions}
    for name, printed_keys in keys.items():
        assert set(printed_keys) == set(re.findall(r"`(\w+)`", HELP[name].json)), name


def test_a_job_carries_every_option_to_the_head(tmp_path):
    typed = "--column context=review --encoding cp1252 --shares 70,15,15 --refit --no-ensemble --trials auto --hours 2"
    typed += " --name n --scale cpu --dry-run --seed 0 --set layers=1 --set dropout=0 --warm-start old --confirm 2"
    arguments = ["search", "transformer", "--data=sample", "--metric=em", "--sampler=random", *typed.split()]
    request = request_from(build_parser().parse_args(arguments))
    command = pack_search(request, HeadPlaces(None, None, None), tmp_path)
    assert request_from(build_parser().parse_args(command)) == request
    left_out = {name for name, option in OPTIONS.items() if not any(option.flag[2:] in word for word in command)}
    assert left_out == {"home", "storage", "tracking_uri", "address", "max_latency", "unlabelled"}


def test_a_job_of_shrink_carries_its_budget_and_its_unlabelled_file(tmp_path):
    (tmp_path / "more.txt").write_text("Who built it?")
    request = SearchRequest("shrink", max_latency=30, unlabelled=str(tmp_path / "more.txt"))
    command = pack_search(request, HeadPlaces(None, None, None), tmp_path / "job")
    assert command == ["search", "shrink", "--max-latency=30.0", "--unlabelled=unlabelled/more.txt"]
    assert (tmp_path / "job" / "unlabelled" / "more.txt").read_text() == "Who built it?"


def test_a_job_gets_the_heads_places_and_none_of_this_machines(tmp_path):
    request = SearchRequest("transformer", home=tmp_path, tracking_uri="sqlite:///mine.db", address="http://127.0.0.1")
    command = pack_search(request, HeadPlaces("runs", "/shared", None), tmp_path)
    assert command == ["search", "transformer", "--home=~/runs", "--storage=/shared"]


def test_python_has_a_keyword_for_each_option_and_no_other():
    keywords = inspect.signature(spantune.search).parameters.keys()
    assert OPTIONS.keys() - keywords == {"settings", "dry_run"}
    assert keywords - OPTIONS.keys() == {"search", "set", "columns", "encoding", "shares"}

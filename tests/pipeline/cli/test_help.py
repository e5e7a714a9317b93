import inspect
import shlex
from importlib.metadata import version

import pytest

import spantune
from pipeline.cli import build_parser
from pipeline.cli.options import request_from
from pipeline.cli.program import COMMANDS, EXAMPLES
from pipeline.cluster.bundle import HeadPlaces, pack_search
from pipeline.plan.request import OPTIONS, SearchRequest


def printed(capsys, *arguments):
    with pytest.raises(SystemExit) as ending:
        build_parser().parse_args(arguments)
    assert ending.value.code == 0
    return capsys.readouterr().out


def test_the_version_is_printed(capsys):
    assert printed(capsys, "--version") == f"spantune {version('spantune')}\n"


@pytest.mark.parametrize("command", ["spantune", *COMMANDS])
def test_help_ends_with_examples_that_parse(capsys, command):
    text = printed(capsys, *([] if command == "spantune" else [command]), "--help")
    lines = text.partition("\nexamples:\n")[2].splitlines()
    assert len(lines) == len(EXAMPLES if command == "spantune" else COMMANDS[command].examples)
    for line in lines:
        if not line.endswith("--help"):
            assert build_parser().parse_args(shlex.split(line.partition(" > ")[0])[1:]).handler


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

import shlex
from importlib.metadata import version

import pytest

from pipeline.cli import build_parser
from pipeline.cli.examples import EXAMPLES
from pipeline.cli.options import request_from
from pipeline.cluster.bundle import HeadPlaces, pack_search


def printed(capsys, *arguments):
    with pytest.raises(SystemExit) as ending:
        build_parser().parse_args(arguments)
    assert ending.value.code == 0
    return capsys.readouterr().out


def test_the_version_is_printed(capsys):
    assert printed(capsys, "--version") == f"spantune {version('spantune')}\n"


@pytest.mark.parametrize("command", EXAMPLES)
def test_help_ends_with_examples_that_parse(capsys, command):
    text = printed(capsys, *([] if command == "spantune" else [command]), "--help")
    lines = text.partition("\nexamples:\n")[2].splitlines()
    assert len(lines) == len(EXAMPLES[command])
    for line in lines:
        if not line.endswith("--help"):
            assert build_parser().parse_args(shlex.split(line.partition(" > ")[0])[1:]).handler


def test_a_job_carries_every_option_to_the_head(tmp_path):
    typed = "--column context=review --encoding cp1252 --shares 70,15,15 --refit --no-ensemble --trials auto --hours 2"
    arguments = ["search", "transformer", "--data=sample", "--metric=em", "--sampler=random", *typed.split()]
    request = request_from(build_parser().parse_args(arguments))
    command = pack_search(request, HeadPlaces(None, None, None), tmp_path)
    assert request_from(build_parser().parse_args(command)) == request

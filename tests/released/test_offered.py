"""The commands, options, keys and Python names of a release are all still there."""

import json
import subprocess
import sys

import pytest

from tests.released.record import DESCRIBE, json_commands, keys_in
from tests.support.helpers import ROOT


@pytest.fixture(scope="module")
def today():
    return json.loads(subprocess.check_output([sys.executable, "-c", DESCRIBE], cwd=ROOT))


def test_every_command_takes_its_options_and_needs_no_more(release, today):
    for name, old in release.commands.items():
        assert old["options"].items() <= today["commands"][name]["options"].items(), name
        assert today["commands"][name]["required"] <= old["required"], name


def test_python_names_keep_their_arguments_in_order(release, today):
    for name, members in release.python.items():
        for member, arguments in members.items():
            assert today["python"][name][member][: len(arguments)] == arguments, (name, member)


def test_searches_and_their_keys_remain(release, today):
    assert set(release.searches) <= set(today["searches"])
    assert set(release.phase_keys) <= set(today["phase_keys"])
    for stage, keys in release.settings.items():
        assert set(keys) <= set(today["settings"][stage]), stage


@pytest.mark.slow
def test_json_and_csv_keep_their_keys(cli, release, stored):
    for name, arguments in json_commands(release.runs).items():
        status, out, err = cli(*arguments)
        assert status == 0, err
        assert set(release.json_keys[name]) <= keys_in(json.loads(out)), name
    header = cli("leaderboard", "finished", "--csv", "--home=home")[1].splitlines()[0]
    assert set(release.csv_columns) <= set(header.split(","))

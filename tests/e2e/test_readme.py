"""The README's own commands, at the smoke scale."""

import csv
import json
import os
import re
import shlex
import signal
import subprocess

import pytest

from tests.support.helpers import ROOT, finish, leaderboard, start, unused_port
from tests.support.servers import ask

pytestmark = pytest.mark.slow


def commands_of(block):
    text = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[block]
    lines = (shlex.split(line, comments=True) for line in text.splitlines())
    return [[*line[1:], *(["--scale", "smoke"] * (line[1] == "search"))] for line in lines if line[0] == "spantune"]


def test_the_first_screen_leads_to_a_leaderboard(tmp_path, home):
    (ui,) = commands_of(0)
    make = ["make", "--silent", "--dry-run", "--old-file=.venv/installed", "search", "ARGS=--scale smoke"]
    outside_make = {"PATH": os.environ["PATH"]}  # `make test` would pass its own flags down
    _, _, module, *search = shlex.split(subprocess.check_output(make, cwd=ROOT, text=True, env=outside_make))
    assert "Verdict" in finish(start(*search, module=module, cwd=tmp_path, env={"SPANTUNE_DATA": "sample"}))[0]
    port = unused_port()  # Ray could take a port that was chosen before the search.
    server = start(*ui, "--port", port, cwd=tmp_path)
    try:
        address = server.stdout.readline()
        assert address, server.stderr.read()
        experiment = re.search(r"/experiments/(\d+)/", address)[1]
        found = json.loads(ask(port, "/api/2.0/mlflow/runs/search", {"experiment_ids": [experiment]})[1])
    finally:
        server.send_signal(signal.SIGTERM)
    finish(server, status=143)
    assert {run["info"]["run_id"] for run in found["runs"]} > {row["mlflow_run_id"] for row in leaderboard(home)}


def test_a_table_of_questions_becomes_a_report_and_a_model(tmp_path, home, sample, tiny_download):
    train = sample.split("train")
    with (tmp_path / "questions.csv").open("w", newline="") as file:
        rows = [(train.contexts[each.context].text, each.text, *(each.answers or [""])[:1]) for each in train.questions]
        csv.writer(file).writerows([("context", "question", "answer"), *rows])
    search, *_, predict = commands = commands_of(1)
    search.append(f"--set=model={tiny_download}")
    answer = json.loads([finish(start(*command, cwd=tmp_path))[0] for command in commands][-1])
    assert answer["answer"] == predict[-1][answer["start"] : answer["end"]]
    assert leaderboard(home)[0]["data"] == "questions.csv"
    assert "Wrong answers" in (tmp_path / "mine-report.html").read_text()
    assert "questions.csv" in (tmp_path / "my-model/README.md").read_text()

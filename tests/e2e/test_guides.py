"""The commands and the Python of the README and the guides, run in order at the smoke scale."""

import json
import os
import re
import shlex
import signal
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pandas as pd
import pytest

from pipeline.cli import build_parser
from tests.support.helpers import ROOT, example, finish, leaderboard, start, unused_port
from tests.support.servers import ask
from trainables.scoring.confidence import OperatingPoint, PrecisionCurve

GUIDES = ROOT / "docs" / "guides"
# These lines install Spantune or start a cluster, which the tests of installs and clusters do in their own way.
SET_UP = ("python3", "pip", "make", "export", "ray", "sbatch")


def commands_of(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    lines = (shlex.split(line, comments=True) for line in "".join(blocks).replace("\\\n", "").splitlines())
    return [words for words in lines if words and words[0] not in SET_UP]


@contextmanager
def server(arguments):
    port = unused_port()
    process = start(*arguments, "--port", port)
    try:
        address = process.stdout.readline()
        assert address, process.stderr.read()
        assert ask(port, urlsplit(address.strip()).path or "/")[0] == 200
        yield port
    finally:
        process.send_signal(signal.SIGTERM)
    finish(process, status=143)


@pytest.fixture
def follow(cli, home, sample, tiny_reader, without_ray, monkeypatch):
    """Runs the commands of some pages as they are written, among the files that they name. Returns what they print.

    Every model on the hub is the same tiny reader, which is too poor to reach any precision.
    """
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: str(tiny_reader))
    monkeypatch.setattr(PrecisionCurve, "point_for", lambda *_: OperatingPoint(0.1, 0.9, 0.5, 60, (0.8, 1.0)))
    write_inputs(sample)

    def run(*pages):
        printed, port = [], None
        with ExitStack() as servers:
            for program, *words in (words for page in pages for words in commands_of(page)):
                if program == "curl":
                    status, answer = ask(port, urlsplit(words[0]).path, json.loads(words[-1]))
                    assert status == 200, answer
                elif words[0] in ("serve", "ui"):
                    port = servers.enter_context(server(words))
                else:
                    printed.append(run_command(cli, program, words))
        return "".join(printed)

    return run


def run_command(cli, program, words):
    assert program == "spantune"
    words, target = (words[:-2], words[-1]) if ">" in words else (words, None)
    status, out, err = cli(*words, *(["--scale=smoke"] if words[0] in ("search", "train") else []))
    assert status == 0, (words, err)
    if target:
        Path(target).write_text(out)
    return out


def write_inputs(sample):
    rows = [
        {"context": split.contexts[each.context].text, "question": each.text, "answer": "".join(each.answers[:1])}
        for split in map(sample.split, ("train", "dev"))
        for each in split.questions
    ]
    old, new = rows[:72], rows[72:]
    Path("squad").mkdir()
    for path, part in {"questions.csv": old, "fresh.csv": new, "squad/train.csv": old, "squad/dev.csv": new}.items():
        pd.DataFrame(part).to_csv(path, index=False)
    Path("labels.json").write_text(json.dumps(new))
    Path("policies").mkdir()
    Path("policies/shop.txt").write_text("Call recordings are kept for ninety days, to train our staff.")
    Path("new-questions.txt").write_text("How long are recordings kept?\n")
    Path("mine.yaml").write_text(example("guides/search-files.md", "yaml"))
    Path("overlap.py").write_text(example("guides/extending.md", "python"))
    Path("overlap.yaml").write_text(example("guides/extending.md", "yaml"))


OWN_DATA = ("own-data", "faster-model", "serving", "leaderboard")
SEARCHING = ("install", "first-search", "search-files", "extending")


def test_every_guide_is_followed_by_a_test():
    assert {page.stem for page in GUIDES.glob("*.md")} == {*OWN_DATA, *SEARCHING, "cluster", "python"}


@pytest.mark.slow
def test_the_readme_leads_from_a_table_to_a_service(follow):
    assert follow(ROOT / "README.md").count("Verdict") == 2
    assert "questions.csv" in Path("my-model/README.md").read_text()
    assert Path("my-model/model.onnx").is_file()


@pytest.mark.slow
def test_make_search_leads_to_a_leaderboard(tmp_path, home):
    make = ["make", "--silent", "--dry-run", "--old-file=.venv/installed", "search", "ARGS=--scale smoke"]
    outside_make = {"PATH": os.environ["PATH"]}  # `make test` would pass its own flags down
    _, _, module, *search = shlex.split(subprocess.check_output(make, cwd=ROOT, text=True, env=outside_make))
    assert "Verdict" in finish(start(*search, module=module, cwd=tmp_path, env={"SPANTUNE_DATA": "sample"}))[0]
    assert all(row["mlflow_run_id"] for row in leaderboard(home))


@pytest.mark.slow
def test_the_guides_lead_from_a_table_to_a_service_and_new_labels(follow, home):
    assert follow(*(GUIDES / f"{name}.md" for name in OWN_DATA)).count("Verdict") == 3
    assert "Wrong answers" in Path("mine-report.html").read_text()
    assert len(json.loads(Path("tasks.json").read_text())) == 1
    assert "labels.json" in Path("my-model/README.md").read_text()
    assert leaderboard(home, "next")[0]["data"] == "labels.json"


@pytest.mark.slow
def test_the_guides_to_searching_run(follow, home):
    follow(*(GUIDES / f"{name}.md" for name in SEARCHING))
    assert len([row for row in leaderboard(home, "deeper") if row["phase"] == "finetune"]) == 12
    assert [row["state"] for row in leaderboard(home, "best")] == ["complete"]
    assert len(leaderboard(home, "overlap")) == 6


def test_the_guides_pipeline_answers(follow, capsys):
    """The other Python of that guide runs in processes of its own, in test_python_api.py and test_predict.py."""
    exec(example("guides/python.md", "python", 2), {})
    assert "'answer': " in capsys.readouterr().out


def test_the_commands_for_a_cluster_are_accepted():
    """tests/e2e/test_cluster.py runs such commands on a cluster."""
    commands = commands_of(GUIDES / "cluster.md")
    assert len([build_parser().parse_args(words[1:]) for words in commands if words[0] == "spantune"]) == 4

"""The commands on a simulated macOS and Windows. tests/support/other_system says what is simulated."""

import json
import os
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.support.documents import write_docx, write_pdf
from tests.support.helpers import ROOT, finish, leaderboard, start
from tests.support.servers import ask
from tests.support.toy_stage import write_search


def on(system):
    return {"SIMULATED_SYSTEM": system, "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests/support/other_system'}"}


def start_script(system, script, *arguments, cwd):
    command, pipes = [sys.executable, "-c", script, *arguments], {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    environment = os.environ | on(system) | {"SPANTUNE_CACHE": str(cwd / "cache")}
    return subprocess.Popen(command, cwd=cwd, env=environment, text=True, **pipes)


ANSWERING = """
import gc, json, sys
from contextlib import redirect_stdout
from pathlib import Path

import spantune
from pipeline.cli import main

reader = sys.argv[1]
gc.disable()  # A file that only the collector closes may stay open for any time.
with redirect_stdout(sys.stderr):
    assert main(["predict", reader, "asked.csv", "--threshold=0", "-o", "answers.json"]) == 0
    assert main(["evaluate", "asked.csv", "answers.json"]) == 0
    for _ in range(2):
        asked = ["--question=Who?", "--documents=documents", "--threshold=0", "-o", "found.json", "--overwrite"]
        assert main(["predict", reader, *asked]) == 0
        [index] = Path("cache/documents").iterdir()
        index.write_bytes(b"damaged" * 1000)
        gc.collect()
    assert main(["export", reader, "model", "--onnx"]) == 0
    qa = spantune.pipeline("question-answering", reader, tokenizer=sys.argv[2])
    assert qa(question="Who?", context="Ada")["answer"] == "Ada"
    assert spantune.Answerer("model").answer("Who?", "Ada", threshold=0).answer == "Ada"
sys.exit(main(["serve", "model", "--documents=documents", "--port=0"]))
"""


@pytest.mark.slow
def test_windows_answers_and_serves(cli, tmp_path, tiny_reader, tiny_encoder):
    (folder := Path("documents")).mkdir()
    write_pdf(folder / "a.pdf", "It was written by Ada.")
    write_docx(folder / "b.docx", "Bob read it.")
    Path("asked.csv").write_text("question,context,answer\nWho wrote it?,Ada wrote it.,Ada\n")
    server = start_script("win32", ANSWERING, tiny_reader, tiny_encoder, cwd=tmp_path)
    try:
        port = server.stdout.readline().rpartition(":")[2]
        assert port, server.stderr.read()
        found = json.loads(ask(int(port), "/ask", {"question": "Who?", "threshold": 0})[1])
        assert found[0]["answer"] == json.loads(Path("found.json").read_text())[0]["answer"]
        (connection := HTTPConnection("127.0.0.1", int(port))).request("GET", "/static/page.css")
        assert connection.getresponse().getheader("Content-Type").startswith("text/css")
        connection.close()
    finally:
        server.terminate()
    assert "Traceback" not in finish(server, status=143)[1]
    assert Path("answers.json").read_text() == cli("predict", tiny_reader, "asked.csv", "--threshold=0")[1]


REFUSED = """
import spantune
from pipeline.cli import main

for command in ("search electra", "train electra", "cluster check --address=auto", "remove try", "remove --cache"):
    assert main(command.split()) == 2
spantune.search("electra")
"""


def test_windows_is_told_what_searches_need_before_anything_is_written(tmp_path):
    (tmp_path / "spantune-runs/storage").mkdir(parents=True)
    err = finish(start_script("win32", REFUSED, cwd=tmp_path), status=1)[1]
    assert (err.count("Linux or macOS"), "InputError: searching and training need" in err) == (6, True), err
    assert [path.name for path in tmp_path.rglob("*")] == ["spantune-runs", "storage"]


@pytest.mark.slow
def test_macos_searches_through_ray(tmp_path, home):
    file = write_search(tmp_path / "toy.yaml", one={"trials": 1, "cpus_per_trial": len(os.sched_getaffinity(0))})
    err = finish(start("search", file, "--data=sample", cwd=tmp_path, env=on("darwin")))[1]
    assert "Traceback" not in err  # The reaper's would show here too.
    assert [row["state"] for row in leaderboard(home)] == ["complete"]


MACOS = """
from pathlib import Path
from trainables.core import hardware
from trainables.core.checksums import TrialChecksums, write_checksums
from trainables.core.stage import TrialFolder

hardware.CPU_INFO = Path("flags")
hardware.CPU_INFO.write_text("bf16")
assert not hardware.find_hardware(with_gpus=False).cpu_has_bf16

folder = TrialFolder(Path("trial"))
folder.model.mkdir(parents=True)
(folder.model / "weights").touch()
with (folder.model / "train.log").open("a"), (folder.model / "weights").open("rb"):
    write_checksums(folder)
assert list(TrialChecksums.read(folder.checksums).files) == ["model/weights"]
"""


def test_macos_trains_in_fp32_and_lets_an_open_log_grow(tmp_path):
    finish(start_script("darwin", MACOS, cwd=tmp_path))

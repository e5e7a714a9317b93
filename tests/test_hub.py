"""Downloading SQuAD, GloVe and encoders, against a stand-in for the hub on loopback."""

import hashlib
import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.helpers import finish, leaderboard, mlflow_runs, start

pytestmark = pytest.mark.slow
TRAIN = ("train", "electra", "--scale", "smoke")


def parquet(*titles):
    answers = {"text": ["fox"], "answer_start": [4]}
    rows = [
        {"id": f"{title}{n}", "title": title, "context": "red fox", "question": "Who?", "answers": answers}
        for n, title in enumerate(titles)
    ]
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), buffer)
    return buffer.getvalue()


@pytest.fixture
def hub(tmp_path):
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            body = files.get(self.path, b"")
            self.send_response(200 if body else 404)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(files.get(self.path, b""))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        yield files, {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "0"}
        server.shutdown()


def test_with_no_data_named_squad_is_downloaded_and_divided_as_in_the_papers(hub, tmp_path):
    files, env = hub
    path = "/datasets/rajpurkar/squad_v2/resolve/main/squad_v2/{}-00000-of-00001.parquet"
    files[path.format("train")] = parquet("A", "B", "C", "D")
    files[path.format("validation")] = parquet("Normans", "Oxygen", "Warsaw")
    result = json.loads(finish(start(*TRAIN, "--json", cwd=tmp_path, env=env))[0])
    assert (result["run"], result["data"]) == ("electra", "hf:rajpurkar/squad_v2")
    assert (result["metrics"]["questions"], result["test"]["questions"]) == (2, 1)


def test_without_the_hub_every_result_is_marked_as_the_sample(hub, tmp_path):
    out, err = finish(start(*TRAIN, cwd=tmp_path, env=hub[1]))
    assert "could not be downloaded" in err
    assert "Run 'electra-sample'" in out
    assert "Winner on the SAMPLE" in out
    home = tmp_path / "spantune-runs"
    assert {row["data"] for row in leaderboard(home)} == {"sample"}
    assert {run.data.tags["data"] for run in mlflow_runs(home)[1]} == {"sample"}


def test_named_data_never_falls_back(hub, tmp_path):
    _, err = finish(start(*TRAIN, "--data", "hf:rajpurkar/squad_v2", cwd=tmp_path, env=hub[1]), status=2)
    assert "could not be downloaded" in err
    assert not (tmp_path / "spantune-runs").exists()


GLOVE = "/stanfordnlp/glove/resolve/main/glove.6B.zip"
BIDAF = ("train", "bidaf", "--data", "sample", "--scale", "cpu", "--set", "examples=16", "--json")


def glove_archive():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("glove.6B.50d.txt", "the 1 2")
        archive.writestr("glove.6B.100d.txt", "the 1 2 3")
    return buffer.getvalue()


def word_table(out):
    return json.loads((Path(json.loads(out)["model"]) / "model.json").read_text())["words"]


def test_glove_comes_from_the_hub_and_a_run_that_began_without_it_stays_so(hub, home, tmp_path):
    files, env = hub
    out, err = finish(start(*BIDAF, cwd=tmp_path, env=env))
    assert "Going on with learned word vectors" in err
    assert not word_table(out)["frozen"]
    files[GLOVE] = glove_archive()
    assert finish(start(*BIDAF, cwd=tmp_path, env=env))[0] == out
    with_glove = finish(start(*BIDAF, "--name", "again", cwd=tmp_path, env=env))[0]
    assert word_table(with_glove) == {"words": 6, "width": 3, "frozen": True}


@pytest.mark.parametrize(
    ("search", "key", "name"), [("bidaf", "vectors", "glove.6B.100d"), ("albert", "model", "albert/albert-bsae")]
)
def test_what_the_user_asked_for_never_falls_back(hub, tmp_path, search, key, name):
    command = ("search", search, "--data", "sample", "--set", f"{key}={name}")
    _, err = finish(start(*command, cwd=tmp_path, env=hub[1]), status=2)
    assert (name in err, err.count("\n")) == (True, 1)
    assert not (tmp_path / "spantune-runs").exists()

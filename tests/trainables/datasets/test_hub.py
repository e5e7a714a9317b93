"""Downloading SQuAD, GloVe and encoders, against a stand-in for the hub on loopback."""

import io
import json
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.helpers import finish, leaderboard, mlflow_runs, start
from tests.support.servers import StandInHub, in_a_thread
from trainables.core.errors import InputError
from trainables.datasets.split_files import choose_files

pytestmark = pytest.mark.slow
TRAIN = ("train", "electra", "--scale", "smoke")


def parquet(*titles):
    answers = {"text": ["fox"], "answer_start": [4]}
    rows = [
        {"id": f"{title}{n}", "title": title, "context": "red fox", "question": f"{title}?", "answers": answers}
        for n, title in enumerate(titles)
    ]
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), buffer)
    return buffer.getvalue()


@pytest.fixture
def hub(tmp_path):
    files = {}

    class Handler(StandInHub):
        def reply(self):
            body = files.get(self.path.partition("?")[0].replace(self.COMMIT, "main"), b"")
            return 200 if body else 404, body, {}

    with in_a_thread(Handler) as server:
        yield files, {"HF_ENDPOINT": server.address, "HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "0"}


def test_with_no_data_named_squad_is_downloaded_and_divided_as_in_the_papers(hub, home, tmp_path):
    files, env = hub
    path = "/datasets/rajpurkar/squad_v2/resolve/main/squad_v2/{}-00000-of-00001.parquet"
    files[path.format("train")] = parquet("A", "B", "C", "D")
    files[path.format("validation")] = parquet("Normans", "Oxygen", "Warsaw")
    result = json.loads(finish(start(*TRAIN, "--json", cwd=tmp_path, env=env))[0])
    assert (result["run"], result["data"]) == ("electra", "hf:rajpurkar/squad_v2")
    assert (result["metrics"]["questions"], result["test"]["questions"]) == (2, 1)


def test_without_the_hub_every_result_is_marked_as_the_sample(hub, home, tmp_path):
    out, err = finish(start(*TRAIN, cwd=tmp_path, env=hub[1]))
    assert "could not be downloaded" in err
    assert "Run 'electra-sample'" in out
    assert "Winner on the SAMPLE" in out
    assert {row["data"] for row in leaderboard(home)} == {"sample"}
    assert {run.data.tags["data"] for run in mlflow_runs(home)[1]} == {"sample"}


def test_named_data_never_falls_back(hub, tmp_path):
    _, err = finish(start(*TRAIN, "--data", "hf:rajpurkar/squad_v2", cwd=tmp_path, env=hub[1]), status=2)
    assert "could not be downloaded" in err
    assert not (tmp_path / "spantune-runs").exists()


def serve_dataset(files, contents):
    tree = [{"type": "file", "path": path, "size": len(body), "oid": "a" * 40} for path, body in contents.items()]
    files["/api/datasets/me/qa/tree/main"] = json.dumps(tree).encode()
    files.update({f"/datasets/me/qa/resolve/main/{path}": body for path, body in contents.items()})


def test_any_hub_data_set_is_read_by_its_files_and_again_without_the_hub(hub):
    files, env = hub
    shards = {f"en/train-0000{n}-of-00002.parquet": parquet(*titles) for n, titles in enumerate(["AB", "CDE"])}
    serve_dataset(files, {"README.md": b"#", **shards, "en/validation.parquet": parquet("F"), "de/train.parquet": b"-"})
    assert "SUBSET: de, en." in finish(start("data", "hf:me/qa", env=env), status=2)[1]
    out = finish(start("data", "hf:me/qa/en", "--json", env=env))[0]
    assert {name: each["questions"] for name, each in json.loads(out)["splits"].items()} == {"train": 5, "dev": 1}
    files.clear()
    assert finish(start("data", "hf:me/qa/en", "--json", env=env))[0] == out
    assert "me/other could not be downloaded" in finish(start("data", "hf:me/other", env=env), status=2)[1]


@pytest.mark.parametrize(
    ("names", "part", "expected"),
    [
        (["qa.csv", "dataset_infos.json"], "", {"all": ["qa.csv"]}),
        (["data/validation-00000-of-00001.parquet"], "", {"all": ["data/validation-00000-of-00001.parquet"]}),
        (["a/train/0.parquet", "a/test/0.parquet"], "", {"train": ["a/train/0.parquet"], "test": ["a/test/0.parquet"]}),
        (["train.jsonl.gz", "qa_dev.jsonl", "x.json"], "", {"train": ["train.jsonl.gz"], "dev": ["qa_dev.jsonl"]}),
        (["dev.json", "test.json"], "test.json", {"all": ["test.json"]}),
        (["dev.json", "test.json"], "", "has no train file"),
        (["qa.py"], "", "has no parquet"),
    ],
)
def test_the_files_of_a_hub_data_set_are_chosen_by_name(names, part, expected):
    if isinstance(expected, dict):
        assert choose_files(names, "me/qa", part) == expected
    else:
        with pytest.raises(InputError, match=expected):
            choose_files(names, "me/qa", part)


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


def test_a_data_set_names_its_commit_and_is_asked_for_by_it(monkeypatch, tmp_path):
    import huggingface_hub
    from huggingface_hub.hf_api import RepoFile

    from trainables.datasets.sources import SQUAD, find_source

    latest = "a" * 40

    def download(_repository, file, repo_type, revision):
        return str(tmp_path / "snapshots" / (revision or latest) / file)

    files = [RepoFile(path=f"data/{name}.csv", size=1, oid="") for name in ("train", "dev")]
    monkeypatch.setattr(huggingface_hub, "list_repo_tree", lambda *_, **__: files)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    first = {name: find_source(name) for name in ("hf:me/qa", SQUAD)}
    latest = "b" * 40
    for name, source in first.items():
        assert (source.revision, find_source(name).revision) == ("a" * 40, latest)
        assert find_source(name, revision=source.revision) == source
    assert find_source(f"hf:me/qa@{'a' * 40}/data").files == first["hf:me/qa"].files

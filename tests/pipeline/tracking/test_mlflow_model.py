"""The winner as a registered MLflow model, on SQLite and through servers on loopback."""

import json
import logging
import re
import subprocess
import sys
from contextlib import closing
from dataclasses import asdict, replace
from http.client import HTTPConnection
from types import SimpleNamespace

import mlflow
import pandas as pd
import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from pipeline.store.runs import Home
from pipeline.store.study import read_phases
from pipeline.tracking.registry import log_winner
from spantune import Answerer, InputError
from spantune._mlflow import _Served
from tests.support.exporting import LEARNING, new_home, pairs_of, phase, train
from tests.support.servers import ask, outside, serving, tracking_server

NAME = "my run v1.0"
WRITES = [
    "create_logged_model",
    "log_model_artifacts",
    "finalize_logged_model",
    "log_outputs",
    "create_registered_model",
    "create_model_version",
]
ROW = {"question": "Who?", "context": "A fox."}
BAD_REQUESTS = [
    ({"question": "Who?"}, {}, "missing inputs ['context']"),
    (ROW | {"question": ""}, {}, "the question of row 0 is empty"),
    (ROW | {"context": None}, {}, "the context of row 0 is missing"),
    (ROW | {"question": ["Who?"]}, {"top_k": 1}, "the question of row 0 is ['Who?']"),
    (ROW | {"document": ["a", "b"]}, {"top_k": 1}, "the document of row 0 is ['a', 'b']"),
    (ROW, {"threshold": 3}, "Give a confidence from 0 to 1"),
    (ROW, {"top_k": -1}, "top_k is -1"),
]


@pytest.fixture(scope="module")
def won(tmp_path_factory, empty_mlflow_db, dev_is_train_folder, dev_is_train):
    home = new_home(tmp_path_factory.mktemp("won"), empty_mlflow_db)
    phases = {"one": phase("pretrain", examples=16), "two": phase("finetune", {"encoder": "one"}, **LEARNING)}
    answerer = Answerer(train(home, NAME, dev_is_train_folder, **phases)["model"])
    run, pairs = Home(home).find_run(NAME), pairs_of(dev_is_train.split("dev"))
    expected = [asdict(each) for each in answerer.answer_many(pairs)]
    assert any(each["answer"] for each in expected)
    return SimpleNamespace(
        run=run,
        trials={name: trials[0] for name, trials in read_phases(run).items()},
        asked=[{"question": question, "context": context} for question, context in pairs],
        expected=[pytest.approx(each, abs=1e-5) for each in expected],
    )


@pytest.fixture
def client(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "unusable://global")
    return MlflowClient(Home(home).tracking_uri)


@pytest.fixture
def run_id(client, tmp_path):
    return client.create_run(client.create_experiment("search", (tmp_path / "artifacts").as_uri())).info.run_id


def assert_logged_once(client, run_id):
    source = client.get_run(run_id)
    [version], [logged] = client.search_model_versions(), client.search_logged_models([source.info.experiment_id])
    assert (version.name, version.run_id, version.source) == (NAME, run_id, logged.artifact_location)
    assert client.get_model_version_by_alias(NAME, "winner").version == version.version
    assert ([output.model_id for output in source.outputs.model_outputs], logged.status) == ([logged.model_id], "READY")
    assert json.loads(logged.tags["mlflow.modelVersions"]) == [{"name": NAME, "version": str(version.version)}]
    datasets = {each.dataset.digest: each.dataset.name for each in source.inputs.dataset_inputs}
    for name in ("f1", "em", "avna"):
        [metric] = [metric for metric in logged.metrics if metric.key == name]
        assert datasets[metric.dataset_digest] == metric.dataset_name
        assert metric.dataset_name.endswith(" (dev)")


def test_the_winner_is_logged_once_with_a_signature_and_no_pickle(won, client, run_id, tmp_path, capfd):
    for _ in range(2):
        log_winner(client, won.run, won.trials["two"], run_id)
    assert tuple(capfd.readouterr()) == ("", "")
    assert_logged_once(client, run_id)
    [folder] = [path.parent for path in tmp_path.rglob("MLmodel")]
    signature = mlflow.models.Model.load(folder).signature
    assert signature.inputs.required_input_names() == ["question", "context"]
    assert signature.outputs.required_input_names() == ["answer", "start", "end", "confidence"]
    suffixes = {path.suffix for path in folder.rglob("*")}
    assert suffixes == {"", ".json", ".md", ".py", ".safetensors", ".txt", ".yaml"}
    requirements = (folder / "requirements.txt").read_text()
    assert ("torch==" in requirements, "spantune" in requirements, "+" in requirements) == (True, False, False)


@pytest.mark.parametrize("step", WRITES)
def test_a_kill_after_any_step_leaves_one_version(won, client, run_id, monkeypatch, step):
    write = getattr(client, step)

    def write_and_die(*arguments, **options):
        write(*arguments, **options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(client, step, write_and_die)
        log_winner(client, won.run, won.trials["two"], run_id)
    log_winner(client, won.run, won.trials["two"], run_id)
    assert_logged_once(client, run_id)


def test_a_new_winner_takes_the_alias_and_anothers_model_keeps_its_name(won, client, run_id, capsys):
    first = won.trials["two"]
    second = replace(first, number=1)
    won.run.trial_folder(first.phase.study, 1).path.symlink_to(won.run.trial_folder(first.phase.study, 0).path)
    client.create_registered_model(NAME)
    name = f"{NAME}-{won.run.record.id}"
    for trial, version in ((first, 1), (second, 2), (first, 1)):
        log_winner(client, won.run, trial, run_id)
        assert client.get_model_version_by_alias(name, "winner").version == version
    assert [version.name for version in client.search_model_versions()] == [name, name]
    assert capsys.readouterr().err.count(f"This winner is models:/{name}@winner") == 1


def test_a_stage_that_answers_no_questions_logs_nothing(won, client, run_id):
    own = replace(won.trials["two"], phase=replace(won.trials["two"].phase, stage="no_such_module:Mine"))
    for trial in won.trials["one"], own:
        log_winner(client, won.run, trial, run_id)
    assert not client.search_registered_models()
    assert not client.search_logged_models([client.get_run(run_id).info.experiment_id])


@pytest.mark.slow
def test_mlflow_models_serve_answers_over_http_with_what_train_registered(won, free_port, tmp_path):
    arguments = ["models", "serve", "-m", f"models:/{NAME}@winner", "--env-manager", "local"]
    with serving(arguments, free_port, "/ping", tmp_path, MLFLOW_TRACKING_URI=won.run.home.tracking_uri):
        status, body = ask(free_port, "/invocations", {"dataframe_records": won.asked})
        assert (status, json.loads(body)) == (200, {"predictions": won.expected})
        named = [row | {"document": str(at)} for at, row in enumerate(won.asked[:1] * 2)]
        asked = {"dataframe_records": named, "params": {"top_k": 2, "threshold": 0}}
        status, body = ask(free_port, "/invocations", asked)
        assert (status, len(json.loads(body)["predictions"])) == (200, 2)
        for row, params, expected in BAD_REQUESTS:
            status, body = ask(free_port, "/invocations", {"dataframe_records": [row], "params": params})
            assert (status, expected in json.loads(body)["message"]) == (400, True), body
            assert not re.search(rb"stack_trace|Traceback|\.py", body)
        for kind in ("text/csv", "application/vnd.apache.parquet"):
            with closing(HTTPConnection("127.0.0.1", free_port)) as connection:
                connection.request("POST", "/invocations", 'question\n"Who?', {"Content-Type": kind})
                body = connection.getresponse().read()
            assert (b"Failed to parse" in body, b"Traceback" in body) == (True, False), body


def test_a_fault_of_the_model_is_logged_and_not_sent_to_the_client(caplog, monkeypatch):
    def fail(*_, **__):
        raise OSError("/srv/models/secret is gone")

    monkeypatch.setattr(logging.getLogger("spantune"), "handlers", [caplog.handler])
    served = _Served(SimpleNamespace(answer_many=fail))
    with pytest.raises(MlflowException) as raised:
        served.predict(pd.DataFrame([ROW]))
    assert (raised.value.get_http_status_code(), "secret" in raised.value.serialize_as_json()) == (500, False)
    assert "secret is gone" in caplog.text
    with pytest.raises(InputError, match="row 0 is empty"):
        served.predict(pd.DataFrame([ROW | {"question": " "}]))


FETCH = """
import json, sys
sys.modules.update(dict.fromkeys(["pipeline", "ray", "optuna", "transformers"]))
import mlflow
found = mlflow.pyfunc.load_model(sys.argv[1], dst_path=".").predict(json.load(sys.stdin))
print(json.dumps([found.to_dict("records"), [sys.modules[name].__file__ for name in ("spantune", "trainables")]]))
"""


@pytest.mark.slow
def test_the_winner_is_fetched_through_a_server_from_another_folder(won, home, tmp_path):
    elsewhere = tmp_path / "else where"
    elsewhere.mkdir()
    with tracking_server(Home(home).tracking_uri, tmp_path) as address:
        client = MlflowClient(address)
        run_id = client.create_run(client.create_experiment("search")).info.run_id
        for _ in range(2):
            log_winner(client, won.run, won.trials["two"], run_id)
        assert_logged_once(client, run_id)
        fetched = subprocess.run(
            [sys.executable, "-c", FETCH, f"models:/{NAME}@winner"],
            input=json.dumps(won.asked),
            cwd=elsewhere,
            env=outside(MLFLOW_TRACKING_URI=address),
            capture_output=True,
            text=True,
        )
    assert fetched.returncode == 0, fetched.stderr
    found, code = json.loads(fetched.stdout)
    assert found == won.expected
    assert all((elsewhere / file).is_relative_to(elsewhere / "code") for file in code)
    assert list((tmp_path / "proxied").rglob("model.safetensors"))

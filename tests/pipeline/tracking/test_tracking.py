"""`--tracking-uri` with a real `mlflow server` and a real PostgreSQL, also when they are slow, down or refusing."""

import base64
import json
import os
import secrets
import shutil
import threading
import time
from pathlib import Path

import pytest
from mlflow import MlflowClient
from mlflow.entities import ViewType
from sqlalchemy import create_engine, make_url, text

from pipeline.execution.executor import run_in_process
from pipeline.execution.launch import carry_out
from pipeline.store.runs import Home, sqlite_uri
from pipeline.store.study import read_phases
from pipeline.store.tracker import Tracker
from pipeline.tracking.mirror import catch_up
from spantune import Answerer
from tests.support.exporting import phase, train
from tests.support.helpers import STATUS, latest_f1, unused_port, wait_until
from tests.support.servers import proxy_to, tracking_server
from tests.support.toy_stage import write_search

PASSWORD = "s3cr3t%2Fw0rd"


@pytest.fixture(scope="module")
def server_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("server")


@pytest.fixture(scope="module")
def server(server_folder, empty_mlflow_db):
    with tracking_server(sqlite_uri(Path(shutil.copy(empty_mlflow_db, server_folder))), server_folder) as address:
        yield address


@pytest.fixture
def proxy(server):
    with proxy_to(server) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def postgres():
    """A new database."""
    if not (uri := os.environ.get("SPANTUNE_TEST_POSTGRES")):
        pytest.skip("SPANTUNE_TEST_POSTGRES names no PostgreSQL server; .ci/run starts one")
    engine, name = create_engine(uri, isolation_level="AUTOCOMMIT"), f"spantune_{secrets.token_hex(4)}"
    with engine.connect() as connection:
        connection.execute(text(f"CREATE DATABASE {name}"))
        yield make_url(uri).set(database=name).render_as_string(hide_password=False)
        connection.execute(text(f"DROP DATABASE {name} WITH (FORCE)"))
    engine.dispose()


def runs_in(address, run):
    client = MlflowClient(address, address)
    [experiment] = client.search_experiments(filter_string=f"tags.`spantune.run` = '{run.record.id}'")
    return client, client.search_runs([experiment.experiment_id])


def assert_mirrored(address, run):
    client, found = runs_in(address, run)
    trials = [each for each in found if "spantune.trial" in each.data.tags]
    expected = {trial.mlflow_run_id: (STATUS[trial.state], trial.metrics["f1"]) for trial in read_phases(run)["one"]}
    assert {each.info.run_id: (each.info.status, latest_f1(each)) for each in trials} == expected
    for trial in read_phases(run)["one"]:
        reported = [entry for entry in trial.entries if "f1" in entry.report.metrics]
        points = [each for name in ("rung_f1", "f1") for each in client.get_metric_history(trial.mlflow_run_id, name)]
        assert len(points) == len({(point.key, point.step) for point in points})
        assert {point.step for point in points} == {entry.report.examples for entry in reported}


def assert_a_real_run_arrives_whole(address, home, name):
    row = train(home, name, "sample", "--tracking-uri", address, one=phase("scratch", examples=32))
    run = Home(home).find_run(name)
    assert_mirrored(address, run)
    client, found = runs_in(address, run)
    files = {
        file.path: Path(client.download_artifacts(each.info.run_id, file.path, str(home.parent))).read_text()
        for each in found
        for file in client.list_artifacts(each.info.run_id)
    }
    assert (json.loads(files["config.json"])["examples"], "Leaderboard" in files["report.html"]) == (32, True)
    version = client.get_model_version_by_alias(name, "winner")
    assert version.run_id == row["mlflow_run_id"]
    assert not MlflowClient(Home(home).tracking_uri).get_experiment_by_name(name)
    return version


def assert_answers(folder):
    [export] = folder.rglob("export.json")
    assert 0 <= Answerer(export.parent).answer("Who?", "Ada.").confidence <= 1


def assert_nowhere(secret, folder, *texts):
    assert not [file for file in folder.rglob("*") if file.is_file() and secret.encode() in file.read_bytes()]
    assert not [each for each in texts if secret in each]


@pytest.mark.slow
def test_a_server_gets_a_whole_run_but_no_password_and_keeps_no_file_of_it_once_it_is_removed(
    proxy, server, server_folder, home, cli
):
    seen = set()
    proxy.before = lambda request: seen.add(request.headers["Authorization"]) or True
    assert_a_real_run_arrives_whole(proxy.address.replace("//", f"//ada:{PASSWORD}@"), home, "on-sqlite")
    assert seen == {"Basic " + base64.b64encode(b"ada:s3cr3t/w0rd").decode()}
    assert_nowhere("s3cr3t", home.parent, str(runs_in(server, Home(home).find_run(None))[1]))
    assert not (home / "artifacts").exists()

    client, runs = runs_in(server, Home(home).find_run(None))
    files = server_folder / "proxied" / runs[0].info.experiment_id
    assert {"config.json", "report.html", "model.safetensors"} <= {path.name for path in files.rglob("*")}
    client.set_tag(runs[0].info.run_id, "error", "KeyError: 'Who is Mara Quill?'")
    client.delete_experiment(runs[0].info.experiment_id)
    assert cli("remove", "on-sqlite")[0] == 0
    assert [path for path in files.rglob("*") if path.is_file()] == []
    hidden = client.get_run(runs[0].info.run_id)
    assert (hidden.info.lifecycle_stage, "error" in hidden.data.tags) == ("deleted", False)
    assert client.get_experiment_by_name("on-sqlite") is None


@pytest.mark.slow
def test_postgresql_works_directly_and_behind_a_server(postgres, home, tmp_path_factory, cli):
    assert_a_real_run_arrives_whole(postgres, home, "direct")
    assert_answers(home / "artifacts")
    if password := make_url(postgres).password:
        assert_nowhere(password, home.parent)
    assert cli("remove", "direct", "--tracking-uri", postgres)[0] == 0
    assert [each.name for each in MlflowClient(postgres).search_experiments(ViewType.ALL)] == ["Default"]
    with tracking_server(postgres, folder := tmp_path_factory.mktemp("server")) as address:
        assert_a_real_run_arrives_whole(address, home, "served")
    assert_answers(folder / "proxied")


@pytest.mark.slow
def test_a_slow_tracker_and_then_an_outage_hold_up_no_trial_and_lose_none(proxy, server, plan_of, capsys):
    is_asked, has_ended = threading.Event(), threading.Event()

    def hang_then_fail(_):
        is_asked.set()
        has_ended.wait(120)

    def execute(phase):
        number, job = phase.next_job()
        for report in job.run():
            phase.record(number, report)
        wait_until(lambda: read_phases(plan.run.home.find_run(None))["one"][0].mlflow_run_id)
        proxy.before = hang_then_fail
        phase.take_back(phase.next_job()[0], is_suspect=False)
        assert is_asked.wait(120)
        run_in_process(phase)  # all of it while MLflow has not answered
        has_ended.set()

    proxy.before = lambda _: time.sleep(0.2) or True
    run = carry_out(plan := plan_of(12, "--tracking-uri", proxy.address), execute)
    assert "MLflow is behind" in capsys.readouterr().err
    assert [bool(trial.mlflow_run_id) for trial in read_phases(run)["one"]].count(True) == 1
    proxy.before = lambda _: True
    catch_up(run)  # at the address that the run remembers
    assert_mirrored(server, run)


@pytest.mark.slow
@pytest.mark.parametrize("call", ["experiments/create", "runs/create", "runs/log-batch", "runs/update"])
def test_a_write_whose_answer_is_lost_is_not_made_twice(proxy, server, plan_of, call):
    lost = []
    proxy.after = lambda request: bool(lost) or not request.path.endswith(call) or lost.append(call)
    run = carry_out(plan_of(3, "--tracking-uri", proxy.address), run_in_process)
    catch_up(run)
    assert lost == [call]
    assert_mirrored(server, run)


@pytest.mark.slow
def test_a_server_without_a_registry_is_said_to_lack_it_once_and_gets_the_model_when_it_has_one(proxy, cli, tmp_path):
    def hide_the_registry(request):
        request.path = request.path.replace("registered-models", "no-such-call")
        return True

    proxy.before = hide_the_registry
    file = write_search(tmp_path / "bare.yaml", one=phase("scratch", examples=16) | {"space": {}})
    trained = cli("train", file, "--data", "sample", "--scale", "smoke", "--tracking-uri", proxy.address)[2]
    shown = cli("ui", "--no-browser")[2]
    assert [err.count("does not register the winner's model") for err in (trained, shown)] == [1, 0]
    assert "behind" not in trained + shown
    proxy.before = lambda _: True
    cli("ui", "--no-browser")
    assert MlflowClient(proxy.address, proxy.address).get_model_version_by_alias("bare", "winner")


@pytest.mark.slow
def test_a_host_name_that_the_server_refuses_gets_its_remedy(proxy, cli, tmp_path):
    proxy.before = lambda request: request.headers.replace_header("Host", "head.cluster.example:5000") or True
    file = write_search(tmp_path / "toy.yaml", one={})
    status, _, err = cli("train", file, "--data", "sample", "--tracking-uri", proxy.address)
    assert (status, "--allowed-hosts" in err) == (0, True)
    proxy.before = lambda _: True
    status, out, err = cli("ui", "--no-browser")
    assert f"Its report: {proxy.address}/#/experiments/" in err
    assert (status, out.startswith(f"{proxy.address}/#/experiments/")) == (0, True)


@pytest.mark.parametrize("form", ["http://ada:{}@{}", "postgresql://ada:{}@{}/db", "postgresql://{1}/db?password={0}"])
def test_a_tracker_that_is_down_is_named_without_its_password(cli, tmp_path, form):
    place, file = f"127.0.0.1:{unused_port()}", write_search(tmp_path / "toy.yaml", one={})
    address = form.format(PASSWORD, place)
    trained = cli("train", file, "--data", "sample", "--tracking-uri", address, "--json")
    shown, reported = cli("ui", "--tracking-uri", address, "--port", unused_port()), cli("report")
    assert (trained[0], shown[0], reported[0]) == (0, 1, 0)
    assert all(place in err and "nothing answers there" in err for err in (trained[2], shown[2]))
    assert_nowhere("s3cr3t", tmp_path, *trained[1:], *shown[1:])


@pytest.mark.parametrize(
    "address",
    [
        "htp://ada:s3cr3t@h/db",
        "mysql://ada:p@s3cr3t@h/db",
        "http://ada:s3cr3t/x@h:80",
        "http://ada:p@s3cr3t@h",
        "http://ada:12/s3cr3t@h",
        "mlruns",
    ],
)
def test_an_address_that_cannot_work_is_bad_input(cli, tmp_path, address):
    status, _, err = cli("train", "transformer", "--data", "sample", "--tracking-uri", address)
    assert (status, "write http://HOST:PORT" in err, "s3cr3t" in err) == (2, True, False)
    assert not (tmp_path / "spantune-runs/runs").exists()


def test_a_database_is_remembered_with_its_user_and_options():
    address = f"postgresql://ada:{PASSWORD}@db:5432/mlflow?sslmode=require&password=x&sslpassword=y"
    assert Tracker.parse(address).stored == "postgresql://ada@db:5432/mlflow?sslmode=require"


def test_a_job_takes_no_password_along(cli):
    status, _, err = cli("cluster", "submit", "electra", "--tracking-uri", f"http://ada:{PASSWORD}@127.0.0.1:5000")
    assert (status, "on the head" in err, "s3cr3t" in err) == (2, True, False)

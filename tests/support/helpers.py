import io
import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path

ROOT = Path(__file__).parents[2]
STARTUP = ROOT / "tests" / "support" / "startup"
SHARED_DATA = ROOT.parent / "shared" / "data"
STATUS = {"complete": "FINISHED", "pruned": "KILLED", "diverged": "FAILED", "failed": "FAILED"}
TINY_MODEL = {"layers": 1, "width": 32, "head_width": 16, "vocab_size": 400}


def start(*arguments, module="pipeline", cwd=None, env=None, **options):
    """A command as its own process, with none of the settings that keep Ray and MLflow quiet in this one."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "TUNE_", "MLFLOW_"))}
    # At their usual low priority, Ray's workers would starve beside the other tests.
    return subprocess.Popen(
        [sys.executable, "-m", module, *map(str, arguments)],
        cwd=cwd,
        env=inherited | {"PYTHONPATH": f"{ROOT}{os.pathsep}{STARTUP}", "RAY_worker_niceness": "0"} | (env or {}),
        text=True,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
    )


def finish(process, status=0, seconds=600):
    try:
        out, err = process.communicate(timeout=seconds)
    finally:
        process.kill()
    assert process.returncode == status, err
    return out, err


def leaderboard(home, *arguments):
    from pipeline.cli import main  # Ray's workers import this module, and need no commands.

    with redirect_stdout(io.StringIO()) as out:
        assert main(["leaderboard", "--json", "--home", str(home), *arguments]) == 0
    return json.loads(out.getvalue())


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the awaited state never came"
        time.sleep(0.1)
    return result


def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def mlflow_runs(home):
    """The trials' runs, without the one that a search has for its verdict and report. `home` may be an address."""
    from mlflow import MlflowClient

    client = MlflowClient(home if isinstance(home, str) else f"sqlite:///{home / 'mlflow.db'}")
    runs = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    return client, [run for run in runs if "spantune.results" not in run.data.tags]


def latest_f1(mlflow_run):
    """A complete trial's F1, or another's at its last rung."""
    return mlflow_run.data.metrics["f1" if mlflow_run.info.status == "FINISHED" else "rung_f1"]


def assert_mlflow_matches(home, rows):
    """Asserts that MLflow shows these rows in their states, and hides only a soup or ensemble that was not kept."""
    runs = mlflow_runs(home)[1]
    hidden = [run for run in runs if run.data.tags["current"] == "false"]
    assert {run.info.run_name for run in hidden} <= {"soup-0", "ensemble-0"}
    statuses = {run.info.run_id: run.info.status for run in runs if run not in hidden}
    assert statuses == {row["mlflow_run_id"]: STATUS[row["state"]] for row in rows}


def example(page, language, number=0):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[number]


def squad(*articles):
    """SQuAD's layout, from (title, context, [question records]) triples."""
    return {"data": [{"title": t, "paragraphs": [{"context": c, "qas": qas}]} for t, c, qas in articles]}


def qa(question_id, text=None, start=None, question="What?"):
    answers = [] if text is None else [{"text": text, "answer_start": start}]
    return {"id": question_id, "question": question, "answers": answers}


def write_json(path, value):
    path.write_text(json.dumps(value))
    return path

"""Small finished runs of every kind, to export."""

import io
import json
import shutil
from contextlib import redirect_stderr, redirect_stdout

import yaml

from pipeline.cli import main
from tests.support.jobs import CONFIGS

# Long enough to learn a dev split that is the training split, so that some questions are answered and some not.
LEARNING = {"examples": 480, "dropout": 0, "learning_rate": 0.01, "max_epochs": 100}


def command(*arguments):
    """For fixtures that outlive one test. Returns the output."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main([str(argument) for argument in arguments])
    assert status == 0, err.getvalue()
    return out.getvalue()


def new_home(folder, empty_mlflow_db):
    (folder / "home").mkdir()
    shutil.copy(empty_mlflow_db, folder / "home")
    return folder / "home"


def phase(case, inputs=None, **changes):
    return {"stage": case.split()[0], "config": CONFIGS[case] | changes, "inputs": inputs or {}, "first_rung": None}


def train(home, name, data, *options, **phases):
    """Returns the winner's row."""
    file = home.parent / "search.yaml"
    file.write_text(yaml.safe_dump({"phases": phases}, sort_keys=False))
    arguments = ["--scale", "smoke", "--data", data, "--home", home, "--name", name, "--json", *options]
    return json.loads(command("train", file, *arguments))


def pairs_of(split):
    return [(question.text, split.contexts[question.context].text) for question in split.questions]


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}

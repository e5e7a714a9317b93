"""Records what a release stores and offers: `python -m tests.released.record COMMIT`.

It runs that commit's own code through its command line, and writes COMMIT.tar.xz and COMMIT.json beside this file.
"""

import csv
import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

HERE = Path(__file__).resolve().parent
SPLIT = ["--scale=smoke", "--data=questions.csv", "--home=home"]
# These splits are all alike, so that even a tiny model answers some questions and leaves others.
ALIKE = ["--scale=smoke", "--data=alike", "--home=home", "--set=max_questions=24"]
ENCODER = ["--set=width=16", "--set=vocab_size=300", "--set=layers=1", "--set=max_epochs=100"]
BIDAF = ["--set=width=6", "--set=vector_width=8", "--set=learning_rate=0.02", "--set=examples=480"]
HUB = ["--set=model=./encoder", "--set=learning_rate=0.005", "--set=crop_length=null", "--set=batch_size=8"]
# Trial 0 learns nothing, so that the verdict has a gain to show.
GAINING = ["--set=finetune.learning_rate=1e-6", "--set=finetune.learning_rate=[0.01, 0.02]", "--confirm=1"]
ADAPTING = ["--set=model=./reader", "--set=learning_rate=[0.005, 0.01]", "--set=frozen_layers=0", "--set=batch_size=8"]
ADAPTING += ["--set=adapt.examples=960", "--set=max_epochs=100", "--set=freeze_embeddings=false"]
# At this seed each trial learns other questions, so that they gain as an ensemble.
HALF_TRAINED = ["--set=examples=1280", "--set=vocab_size=500", "--set=vocab_size=[490, 500, 510]", "--set=trials=3"]
HALF_TRAINED += ["--set=learning_rate=0.004", "--set=schedule=linear", "--set=focus_length=null"]
HALF_TRAINED += ["--set=first_rung=null", "--seed=2"]
# A search takes one trial at a time, so that it can be repeated.
IN_TURN = f"--set=cpus_per_trial={len(os.sched_getaffinity(0))}"
COMMANDS = {
    "finished": ["search", "electra", *ALIKE, *ENCODER, *GAINING, "--set=keep_models=1"],
    "words": ["train", "bidaf-classifier", *ALIKE, *BIDAF],
    "hub": ["train", "albert", *ALIKE, *HUB, "--set=examples=960", "--set=max_epochs=100"],
    "together": ["search", "ensemble", *ALIKE, "--set=members=[run:finished, run:words, run:hub]"],
    "own": ["search", "overlap.yaml", *SPLIT],
    "stopped": ["search", "transformer", *SPLIT, *ENCODER, "--set=examples=3200", "--set=dropout=0.1"],
    "paused": ["search", "transformer", *SPLIT, *ENCODER, "--set=examples=960", "--set=trials=4"],
    "adapted": ["search", "adapt", *ALIKE, *ADAPTING],
    "combined": ["search", "transformer", *ALIKE[:-1], *ENCODER, *HALF_TRAINED],
    "refitted": ["train", "transformer", *ALIKE, *ENCODER, "--set=examples=480", "--refit"],
}
WINNERS = {"adapted": "adapt", "combined": "ensemble", "refitted": "refit"}
# Each export's run and options.
EXPORTS = {name: [name] for name in ("finished", "words", "hub", "together", *WINNERS)}
EXPORTS["int8"] = ["adapted", "--int8"]

DESCRIBE = """
import argparse, dataclasses, inspect, json, spantune, trainables.extending as extending
from pipeline.cli import build_parser
from search_spaces.loading import built_in_searches, load_search

def commands(parser, name):
    actions = [each for each in parser._actions if not isinstance(each, argparse._SubParsersAction)]
    yield name, {
        "options": {flag: each.nargs != 0 for each in actions for flag in each.option_strings},
        "required": sum(each.required for each in actions),
    }
    for each in parser._actions:
        if isinstance(each, argparse._SubParsersAction):
            for word, inner in each.choices.items():
                yield from commands(inner, f"{name} {word}".strip())

def arguments(function):
    return list(inspect.signature(function).parameters)

def members(thing):
    if not inspect.isclass(thing):
        return {"": arguments(thing)}
    own = {name: each for name, each in vars(thing).items() if inspect.isfunction(each)}
    shown = (name for name in own if name == "__init__" or not name.startswith("_"))
    return {name: arguments(own[name]) for name in shown}

phases = [phase for name in built_in_searches() for phase in load_search(name, "paper").phases.values()]
print(json.dumps({
    "commands": dict(commands(build_parser(), "")),
    "python": {f"{m.__name__}:{name}": members(getattr(m, name)) for m in (spantune, extending) for name in m.__all__},
    "searches": sorted(built_in_searches()),
    "phase_keys": sorted(type(phases[0]).model_fields),
    "settings": {phase.stage: sorted(phase.config) for phase in phases},
}))
"""
TINY_ENCODER = """
import re, sys, torch
from transformers import AlbertConfig, AlbertForQuestionAnswering, AlbertModel, BertTokenizer
words = sorted(set(re.findall(r"\\w+|\\S", open("questions.csv").read().lower())))
pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
tokenizer = BertTokenizer(vocab={piece: number for number, piece in enumerate(pieces)})
shape = {"embedding_size": 8, "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
torch.manual_seed(0)
config = AlbertConfig(vocab_size=len(pieces), num_hidden_layers=2, initializer_range=0.1, **shape)
for kind, folder in ((AlbertModel, "encoder"), (AlbertForQuestionAnswering, "reader")):
    kind(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
"""


def json_commands(runs):
    """Each command that prints JSON, on the recorded files."""
    return {
        "leaderboard": ["leaderboard", "finished", "--json", "--home=home"],
        "train": [*runs["hub"], "--name=hub", "--json"],
        "data": ["data", "questions.csv", "--shares=80,10,10", "--json"],
        "evaluate": ["evaluate", "questions.csv", "predictions.json", "--json"],
        "predict": ["predict", "exports/hub", "--question=Who?", "--context=Ada wrote it."],
    }


def keys_in(value, path=""):
    """Every key of a JSON value, as a path."""
    if isinstance(value, list):
        return {key for each in value for key in keys_in(each, path)}
    if not isinstance(value, dict):
        return set()
    return {key for name, each in value.items() for key in (f"{path}/{name}", *keys_in(each, f"{path}/{name}"))}


class Release:
    def __init__(self, code, folder):
        self.code, self.folder = code, folder
        ours = ("RAY_", "MLFLOW_", "SPANTUNE_")
        self.env = {key: value for key, value in os.environ.items() if not key.startswith(ours)}
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)
        self.env |= {"PYTHONPATH": str(code), "OMP_NUM_THREADS": "1", "RAY_worker_niceness": "0"}

    def python(self, *arguments):
        return subprocess.check_output([sys.executable, *arguments], cwd=self.folder, env=self.env, text=True)

    def command(self, *arguments):
        return self.python("-m", "pipeline", *arguments)

    def leaderboard(self, name):
        return json.loads(self.command("leaderboard", name, "--json", "--home=home"))

    def has_checkpoint(self, name):
        return any(self.folder.glob(f"home/storage/trials/{name}-*/*/1/checkpoint.safetensors"))

    def has_paused_trial(self, name):
        if not self.has_checkpoint(name):
            return False
        with closing(sqlite3.connect(self.folder / f"home/runs/{name}/study.db")) as study:
            return any(
                study.execute("SELECT 1 FROM trial_user_attributes WHERE key = 'paused' AND value_json = 'true'")
            )

    def interrupt(self, arguments, is_due):
        """Presses Ctrl-C once `is_due()`."""
        process = subprocess.Popen([sys.executable, "-m", "pipeline", *arguments], cwd=self.folder, env=self.env)
        while not is_due():
            assert process.poll() is None
            time.sleep(0.002)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130

    def write_inputs(self):
        sample = json.loads(next(self.code.rglob("sample.json")).read_text())
        rows = [
            (each["id"], article["title"], part["context"], each["question"], *[a["text"] for a in each["answers"]][:1])
            for article in sample["data"][:5]
            for part in article["paragraphs"]
            for each in part["qas"]
        ]
        with (self.folder / "questions.csv").open("w", newline="") as file:
            header = ("id", "title", "context", "question", "answer")
            csv.writer(file, lineterminator="\n").writerows([header, *((*row, "")[:5] for row in rows)])
        (self.folder / "alike").mkdir()
        # A question that is in dev or test is not trained on, so each split ends its own differently.
        for split, end in {"train": " a?", "dev": "?", "test": " the?"}.items():
            text = (self.folder / "questions.csv").read_text()
            (self.folder / f"alike/{split}.csv").write_text(text.replace("?", end))
        manual = next(self.code.glob("docs/**/extending.md")).read_text()
        for language, name in (("python", "overlap.py"), ("yaml", "overlap.yaml")):
            (self.folder / name).write_text(re.search(rf"```{language}\n(.*?)```", manual, re.DOTALL)[1])
        self.python("-c", TINY_ENCODER)


def record(release):
    folder, seen = release.folder, {"runs": COMMANDS, "exports": EXPORTS, "answers": {}}
    interrupted = {"stopped": release.has_checkpoint, "paused": release.has_paused_trial}
    release.write_inputs()
    for name, arguments in COMMANDS.items():
        if name in interrupted:
            release.interrupt([*arguments, f"--name={name}", IN_TURN], partial(interrupted[name], name))
        else:
            release.command(*arguments, f"--name={name}", IN_TURN)
    assert release.has_paused_trial("paused")
    seen["leaderboards"] = {name: release.leaderboard(name) for name in COMMANDS}
    seen["listing"] = {row["run"]: row for row in json.loads(release.command("compare", "--json", "--home=home"))}
    for name, phase in WINNERS.items():
        assert seen["listing"][name]["winner"].startswith(phase), seen["listing"][name]
    for name, (run, *options) in EXPORTS.items():
        release.command("export", run, f"exports/{name}", *options, "--home=home")
        files = ["-o", "predictions.json", "--details=details.jsonl", "--overwrite"]
        release.command("predict", f"exports/{name}", "questions.csv", *files)
        seen["answers"][name] = [json.loads(line) for line in (folder / "details.jsonl").read_text().splitlines()]
    printed = {name: release.command(*each) for name, each in json_commands(COMMANDS).items()}
    seen["json_keys"] = {name: sorted(keys_in(json.loads(text))) for name, text in printed.items()}
    seen["csv_columns"] = release.command("leaderboard", "finished", "--csv", "--home=home").splitlines()[0].split(",")
    seen |= json.loads(release.python("-c", DESCRIBE))

    shutil.copytree(folder / "home", folder / "later")
    release.command(*COMMANDS["stopped"], "--name=stopped", IN_TURN, "--home=later")
    seen["resumed"] = json.loads(release.command("leaderboard", "stopped", "--json", "--home=later"))
    return seen


def keep_logged_model(folder):
    """Without its copy of the code, so that today's is what loads it."""
    identity = json.loads((folder / "home/runs/hub/run.json").read_text())["id"]
    logged = next(folder.glob(f"home/artifacts/{identity}/**/MLmodel"))
    shutil.copytree(logged.parent, folder / "logged", ignore=shutil.ignore_patterns("*.py"))
    (folder / "logged/MLmodel").write_text(logged.read_text().replace(str(folder), "."))


def pack(folder, archive):
    """MLflow's files stay out: they hold this machine's paths, and are made again from the studies."""
    for study in folder.glob("home/runs/*/study.db"):
        with sqlite3.connect(study) as connection:
            connection.execute("VACUUM")
        connection.close()
    inputs = ("*.csv", "*.json", "overlap.*", "alike", "encoder", "reader")
    kept = (*inputs, "exports", "logged", "home/runs", "home/storage")
    files = [file for pattern in kept for top in folder.glob(pattern) for file in (top, *top.rglob("*"))]
    with tarfile.open(archive, "w:xz", preset=9) as packed:
        for file in sorted(file for file in files if file.is_file() and file.suffix != ".lock"):
            assert str(folder.parent).encode() not in file.read_bytes(), f"{file} names a path of this machine"
            entry = tarfile.TarInfo(file.relative_to(folder).as_posix())
            entry.size = file.stat().st_size
            with file.open("rb") as content:
                packed.addfile(entry, content)


def main(commit):
    with tempfile.TemporaryDirectory() as scratch:
        code, folder = Path(scratch, "code"), Path(scratch, "files")
        code.mkdir(), folder.mkdir()
        subprocess.run(["tar", "-x", "-C", code], input=subprocess.check_output(["git", "archive", commit]), check=True)
        seen = record(Release(code, folder))
        keep_logged_model(folder)
        pack(folder, HERE / f"{commit}.tar.xz")
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in seen.items())
    (HERE / f"{commit}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])

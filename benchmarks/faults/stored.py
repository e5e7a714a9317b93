"""Makes a home of small real runs that holds each kind of stored file, and gives the commands that read them."""

import io
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import yaml

from pipeline.cli import build_parser, main, searching
from pipeline.cli.options import request_from
from pipeline.engine.phase import PhaseRun
from pipeline.execution.executor import Executor
from pipeline.execution.launch import carry_out
from pipeline.plan.planning import make_plan
from pipeline.store.runs import Home
from pipeline.store.study import read_phases
from trainables.core.cache import CACHE_RECORD
from trainables.core.checksums import files_in
from trainables.datasets.sources import find_source

Figures = dict[str, Any]
"""Every score and answer that a command gave, by its place."""

HOME = "--home=home"
VARYING = re.compile("time|latency|seconds|started|finished|mlflow|warnings|exported_by|files|note")
LEARNING = {"examples": 240, "batch_size": 8, "dropout": 0, "learning_rate": 0.01, "max_epochs": 100}
ENCODER = {"examples": 32, "layers": 1, "width": 32, "head_width": 16, "vocab_size": 400, "block_length": 32}
BIDAF = {"examples": 32, "width": 16, "vector_width": 16, "question_length": 16, "vectors": "vectors.txt"}
ONCE = {"trials": 1, "first_rung": None}
SEARCHES: dict[str, dict[str, Any]] = {
    "chain": {
        "pretrain": ONCE | {"stage": "pretrain", "config": ENCODER | {"batch_size": 8, "probe_examples": 8}},
        "finetune": {
            "stage": "finetune",
            "inputs": {"encoder": "pretrain"},
            "config": LEARNING | {"augment_samples": 1},
            "space": {"learning_rate": [0.01, 0.015]},
            "trials": 2,
            "first_rung": 0.5,
            "reduction": 2,
        },
    },
    "words": {"bidaf": ONCE | {"stage": "bidaf", "config": BIDAF}},
    "onward": {"finetune": ONCE | {"stage": "finetune", "config": LEARNING | {"examples": 16, "model": "run:done"}}},
    "together": {"ensemble": ONCE | {"stage": "ensemble", "inputs": {"members": ["run:done", "run:words"]}}},
}
CACHES = {
    "data": ("resume", "export", "compare", "report"),
    "tokenizer": ("chain",),
    "encoded": ("resume",),
    "augmented": ("resume",),
    "answers": ("compare",),
    "vectors": ("words",),
    "words": ("words",),
    "model": ("onward",),
}
"""The commands that read each kind of cached folder."""


class Refused(Exception):
    """A command ended with a message."""


class _Stopped(Exception):
    pass


def fill_home() -> dict[str, tuple[str, ...]]:
    """Makes the runs in the current folder, and returns the files to damage, each with the commands that read it."""
    _write_inputs()
    with suppress(_Stopped):
        carry_out(make_plan(request_from(build_parser().parse_args(_search("chain", "stopped")))), _stop_at_a_rung)
    caches = sorted(Path("home/storage/cache").iterdir())  # of each kind, the first to be made is the one that is read
    for search, name in (("chain", "done"), ("words", "words"), ("onward", "onward")):
        _run(*_search(search, name))
        caches += sorted(Path("home/storage/cache").iterdir())
    _run("export", "done", "export", HOME)
    home = Home(Path("home"))
    done, stopped = home.find_run("done"), home.find_run("stopped")
    best, phases = read_phases(done)["finetune"][0], stopped.record.studies

    files: dict[Path, tuple[str, ...]] = {Path("home/mlflow.db"): ("resume",)}
    files |= dict.fromkeys(_own(home.run_folder("done")), ("leaderboard", "report", "export", "compare", "together"))
    files |= dict.fromkeys(_own(home.run_folder("stopped")), ("resume",))
    winner = done.trial_folder(best.phase.study, best.number).path
    files |= dict.fromkeys(files_in(winner).values(), ("report", "export", "compare", "onward", "together"))
    files[stopped.trial_folder(phases["finetune"], 1).checkpoint] = ("resume",)
    for phase in phases.values():  # the input of the phase that goes on, and the verdict's trial 0
        folder = stopped.trial_folder(phase, 0)
        used = (folder.model / "model.safetensors", folder.model / "tokenizer.json", folder.dev_spans)
        files |= {file: ("resume",) for file in used if file.exists()}
    files[stopped.data_copy / "dev-questions.parquet"] = ("resume",)
    files |= dict.fromkeys(files_in(Path("export")).values(), ("predict",))
    for kind, commands in CACHES.items():
        cached = next(each for each in caches if each.name.startswith(f"{kind}-"))
        largest = max(files_in(cached).values(), key=lambda file: (file.suffix != ".json", file.stat().st_size))
        files |= dict.fromkeys((largest, cached / CACHE_RECORD), commands)
    return {str(file): commands for file, commands in files.items() if file.stat().st_size}


def _own(run_folder: Path) -> list[Path]:
    return [run_folder / "run.json", run_folder / "study.db"]


def _write_inputs() -> None:
    """Writes the data, vectors and search files.

    The splits are nearly the same, so that a tiny model has scores to lose. Each ends its questions with a word of its
    own, because a question that is in dev or test is not trained on.
    """
    Path("data").mkdir()
    for split in ("train", "dev", "test"):
        articles = json.loads(find_source("sample").files["all"].read_text())["data"][:1]
        for question in (each for paragraph in articles[0]["paragraphs"] for each in paragraph["qas"]):
            question["question"] = f"{question['question'].removesuffix('?')} {split}"
        Path(f"data/{split}.json").write_text(json.dumps({"data": articles}))
    words, chance = sorted(set(re.findall(r"\w+", json.dumps(articles).lower()))), np.random.default_rng(0)
    Path("vectors.txt").write_text("\n".join(" ".join([word, *map(str, chance.normal(size=12))]) for word in words))
    for name, phases in SEARCHES.items():
        Path(f"{name}.yaml").write_text(yaml.safe_dump({"phases": phases}, sort_keys=False))


def _stop_at_a_rung(phase: PhaseRun) -> None:
    """Runs a phase until trial 1 reaches a rung, and leaves that trial as a kill would, with a checkpoint."""
    while phase.waiting:
        number, job = phase.next_job()
        for report in job.run():
            if number and report.kind == "rung":
                raise _Stopped
            phase.record(number, report)


def _search(search: str, name: str) -> list[str]:
    return ["search", f"{search}.yaml", f"--name={name}", "--data=data", "--scale=smoke", HOME]


def _run(*arguments: str) -> str:
    """Runs a command and returns its output. Trials run in this process, which spares Ray's start."""
    with mock.patch.object(searching, "executor_for", lambda _: Executor()), redirect_stdout(io.StringIO()) as out:
        if main(arguments):
            raise Refused
    return out.getvalue()


def _flat(value: object, place: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping | list):
        for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            if not VARYING.search(str(key)):
                yield from _flat(each, f"{place}/{key}")
    else:
        yield place, value


def _leaderboard(name: str = "done") -> Figures:
    return dict(_flat(json.loads(_run("leaderboard", name, "--json", HOME))))


def _searched(search: str, name: str) -> Figures:
    _run(*_search(search, name))
    verdict = Home(Path("home")).find_run(name).record.model_dump()["verdict"]
    return _leaderboard(name) | dict(_flat(verdict, "verdict"))


def _report() -> Figures:
    """Returns the report's figures, and prints what it says of a file that it had to do without."""
    _run("report", "done", "--output=report.html", HOME)
    text = re.sub(r"<[^>]*>", " ", Path("report.html").read_text())
    print(*re.findall(r".*(?:is gone|is missing|damaged).*", text))
    return dict.fromkeys(re.findall(r"\b\d+\.\d\d\b", text), True)


def _predict(model: str = "export") -> Figures:
    _run("predict", model, "data/test.json", "--details=details.jsonl")
    return dict(_flat([json.loads(line) for line in Path("details.jsonl").read_text().splitlines()]))


def _export() -> Figures:
    _run("export", "done", "new", HOME)
    facts = dict(_flat(json.loads(Path("new/export.json").read_text()), "card"))
    try:
        return facts | _predict("new")
    except Refused:
        return facts | {"an export that cannot answer": True}


COMMANDS: dict[str, Callable[[], Figures]] = {
    "leaderboard": _leaderboard,
    "report": _report,
    "export": _export,
    "predict": _predict,
    "compare": lambda: dict(_flat(json.loads(_run("compare", "done", "words", "--json", HOME)))),
    "resume": lambda: _searched("chain", "stopped"),
    "chain": lambda: _searched("chain", "new"),
    "words": lambda: _searched("words", "new"),
    "onward": lambda: _searched("onward", "new"),
    "together": lambda: _searched("together", "new"),
}

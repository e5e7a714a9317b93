"""Compares the results of `spantune.pipeline` with those of the pipeline in `transformers` 4, on dev questions.

That version needs an environment of its own, with `pip install "transformers<5" torch`.
"""

import argparse
import json
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import spantune
from benchmarks.answering import pairs_of
from benchmarks.table import Row
from pipeline.cli.options import DATA_HELP
from trainables.datasets.sources import SQUAD, find_source

MODELS = ("deepset/tinyroberta-squad2", "distilbert/distilbert-base-cased-distilled-squad")
OTHER_OPTIONS: tuple[dict[str, Any], ...] = (
    {"top_k": 5},
    {"handle_impossible_answer": True},
    {"max_seq_len": 96, "doc_stride": 32},
    {"align_to_words": False, "max_answer_len": 30},
    {"top_k": 3, "handle_impossible_answer": True, "max_seq_len": 128},
)
TOLERANCE = 0.01
REFERENCE = Path(__file__).with_name("hf_pipeline_reference.py")

Results = list[dict[str, Any] | list[dict[str, Any]]]


def compare(ours: Results, theirs: Results) -> Row:
    """Counts the questions whose results are the same in shape, answers and offsets, and in their scores too."""
    gaps, differing = [], []
    for at, both in enumerate(zip(ours, theirs, strict=True)):
        own, other = (each if isinstance(each, list) else [each] for each in both)
        places = [[{**answer, "score": None} for answer in each] for each in (own, other)]
        is_same = type(both[0]) is type(both[1]) and places[0] == places[1]
        if is_same:
            gaps.append(max(abs(one["score"] - two["score"]) for one, two in zip(own, other, strict=True)))
        if not is_same or gaps[-1] > TOLERANCE:
            differing.append({"question": at, "ours": both[0], "theirs": both[1]})
    counts = {"questions": len(ours), "same answers": len(gaps), "and scores": len(ours) - len(differing)}
    return counts | {"largest gap": max(gaps, default=None), "differing": differing}


def measure(python: str, model: str, calls: Sequence[dict[str, Any]]) -> Iterator[Row]:
    """Makes each call of both pipelines, and yields how their results compare."""
    asked = json.dumps({"model": model, "calls": calls})
    reference = subprocess.run([python, "-P", REFERENCE], input=asked, stdout=subprocess.PIPE, text=True, check=True)
    found, answer = json.loads(reference.stdout), spantune.pipeline("question-answering", model=model, device="cpu")
    for call, theirs in zip(calls, found["results"], strict=True):
        options = {name: value for name, value in call.items() if name not in ("question", "context")}
        yield {"model": model, "transformers": found["version"], "options": options, **compare(answer(**call), theirs)}


def run(options: argparse.Namespace) -> None:
    """Compares the pipelines with each model, and prints a JSON line for each set of options."""
    dev = find_source(options.data).read_one("dev")
    assert dev is not None
    calls = []
    for count, given in [(options.questions, {}), *((options.fewer, each) for each in OTHER_OPTIONS)]:
        questions, contexts = zip(*pairs_of(dev.cut(count)), strict=True)
        calls.append({"question": questions, "context": contexts, **given})
    for model in options.model or MODELS:
        for row in measure(options.python, model, calls):
            print(json.dumps(row), flush=True)


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the benchmark from the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="the Python of an environment that has transformers 4")
    parser.add_argument("--data", default=SQUAD, help=DATA_HELP)
    parser.add_argument("--model", action="append", help="a reader on the hub or in a folder; it may be repeated")
    parser.add_argument("--questions", type=int, default=300, help="dev questions to ask with the default options")
    parser.add_argument("--fewer", type=int, default=60, help="dev questions to ask with each set of other options")
    options = parser.parse_args(arguments)
    if min(options.questions, options.fewer) < 2:
        parser.error("ask at least 2 questions")
    try:
        run(options)
    except (spantune.InputError, FileNotFoundError, subprocess.CalledProcessError) as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()

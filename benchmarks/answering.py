"""Measures how fast, how well and in how much memory a reader answers on one thread, beside plain `transformers`."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from benchmarks.table import Row, cpu_description
from pipeline.cli.options import DATA_HELP
from pipeline.export.folder import export_download
from pipeline.export.options import ExportOptions
from spantune import Answerer
from trainables.core.errors import InputError
from trainables.datasets.examples import Split, fixed_subset
from trainables.datasets.sources import SQUAD, find_source
from trainables.inference.model_folders import find_model
from trainables.models.pretrained import HUB_PREFIX
from trainables.scoring.calibration import Calibration, is_right
from trainables.scoring.confidence import Confidence, Reliability
from trainables.scoring.intervals import paired_interval
from trainables.scoring.metrics import judge
from trainables.scoring.spans import NBestSpans

PARTS = ("speed", "accuracy", "calibration", "memory")
ROUND = 16
"""The contenders take turns on so many questions, so that a change in the machine's load meets them all."""
BASELINE = "transformers fp32, one at a time"
PRECISION = 0.85
LONG_CONTEXT = 1_000_000

Pairs = Sequence[tuple[str, str]]
Contender = Callable[[Pairs], list[str]]


def pairs_of(split: Split) -> list[tuple[str, str]]:
    """Returns the text of each question with that of its context."""
    return [(question.text, split.contexts[question.context].text) for question in split.questions]


def f1_of(answers: Sequence[str], split: Split) -> np.ndarray:
    """Returns the F1 of each answer, from 0 to 100."""
    return np.array([100 * judge(text, each.answers).f1 for text, each in zip(answers, split.questions, strict=True)])


def ours(model: str) -> Contender:
    """Loads a model with `Answerer`, and returns a function that answers pairs with it."""
    answerer = Answerer(model)
    return lambda pairs: [each.answer for each in answerer.answer_many(pairs, progress=False)]


def speed(model: str, int8: str, split: Split) -> Iterator[Row]:
    """Times Spantune and plain `transformers` on the same questions, and yields a row for each contender."""
    from benchmarks.plain_reader import PlainReader
    from trainables.training.device import cpu_has_bf16

    name, pairs = model.removeprefix(HUB_PREFIX), pairs_of(split)
    # Without its instructions, bf16 is emulated, and would be the weakest baseline and not the strongest.
    label, dtype = ("bf16", "bfloat16") if cpu_has_bf16() else ("fp32", "float32")
    contenders: dict[str, tuple[Contender, str]] = {
        BASELINE: (PlainReader(name, "float32", 1), f"PlainReader({name!r}, 'float32', 1)"),
        f"transformers {label}, batched by length": (
            PlainReader(name, dtype, 4),
            f"PlainReader({name!r}, {dtype!r}, 4)",
        ),
        "Spantune, torch": (ours(model), f"Answerer({model!r}).answer_many"),
        "Spantune, int8": (ours(int8), f"Answerer({int8!r}).answer_many"),
    }
    seconds, answers = dict.fromkeys(contenders, 0.0), {name: list[str]() for name in contenders}
    alone = {name: list[float]() for name in contenders}
    for answer, _ in contenders.values():
        answer(pairs[:1])
    for first in range(0, len(pairs), ROUND):
        for name, (answer, _) in contenders.items():
            began = time.process_time()
            answers[name] += answer(pairs[first : first + ROUND])
            seconds[name] += time.process_time() - began
            for pair in pairs[first : first + 2]:
                began = time.process_time()
                answer([pair])
                alone[name].append(time.process_time() - began)
    for name, (_, loading) in contenders.items():
        yield {
            "case": name,
            "questions/s": len(pairs) / seconds[name],
            "speedup": seconds[BASELINE] / seconds[name],
            "ms alone": 1000 * statistics.median(alone[name]),
            "start-up s": start_up(loading),
            f"F1 on {len(pairs)}": f1_of(answers[name], split).mean(),
        }


def start_up(loading: str) -> float:
    """Returns the CPU seconds from a new process to its first answer. `loading` is the code that makes the reader."""
    module = "spantune" if loading.startswith("Answerer") else "benchmarks.plain_reader"
    script = f"from {module} import {loading.partition('(')[0]}; {loading}([('Who?', 'Ada wrote it.')])"
    return float(_output(f"{script}; import time; print(time.process_time())"))


def _output(script: str) -> str:
    return subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1]


def accuracy(int8: str, dev: Split, details: Sequence[Row], questions: int) -> Iterator[Row]:
    """Measures the F1 that int8 loses.

    Both models keep the download's threshold, so nothing is fitted on these questions.
    """
    chosen, split = fixed_subset(len(details), questions), dev.cut(questions)
    before, after = f1_of([details[at]["answer"] for at in chosen], split), f1_of(ours(int8)(pairs_of(split)), split)
    lost = paired_interval((before - after)[None], [question.context for question in split.questions])
    yield {
        "case": f"int8 on {len(chosen):,} questions",
        **{"torch F1": before.mean(), "int8 F1": after.mean(), "lost": lost.gain, "from": lost.low, "to": lost.high},
    }


def calibration(dev: Split, details: Sequence[Row], uncalibrated: Confidence) -> Iterator[Row]:
    """Fits the confidence on every other article and measures it on the rest, and then the other way round."""
    found = NBestSpans.from_rows(details)
    found = found.without_repeats(found.contexts(dev))
    article = np.unique([dev.contexts[each.context].article for each in dev.questions], return_inverse=True)[1]
    yield {"case": f"all {len(details):,} questions", "F1": f1_of([each["answer"] for each in details], dev).mean()}
    for half in (0, 1):
        fitted, held = (found.select(np.flatnonzero(article % 2 == side)) for side in (half, 1 - half))
        choices, right = fitted.choices(dev), is_right(held.choices(dev))
        confidence = Confidence(choices.fit_threshold(), Calibration.fit(fitted, dev))
        is_answered, chances = confidence.decide(held)
        at_target: Row = {}
        with suppress(InputError):  # an export would refuse the target, and the other figures still stand
            point = confidence.figures(fitted, dev).curve.point_for(PRECISION)
            kept = confidence.decide(held, point.least_confidence)[0]
            at_target = {f"precision for {PRECISION}": right[kept].mean(), "coverage": kept.mean()}
        yield {
            "case": f"fitted on half {half + 1}, {len(right):,} held out",
            "uncalibrated error": uncalibrated.figures(held, dev).reliability.error,
            "error": confidence.figures(held, dev).reliability.error,
            "on answers alone": Reliability.of(chances[is_answered], right[is_answered]).error,
            **at_target,
        }


def memory(model: str, dev: Split, questions: int, scratch: Path) -> Iterator[Row]:
    """Measures the peak memory of `predict` with all questions on one long context.

    The context is in lower case, which has the fewest sentence ends.
    """
    text = " ".join(context.text for context in dev.contexts).lower()
    context = (text * (1 + LONG_CONTEXT // len(text)))[:LONG_CONTEXT]
    asked = [{"id": str(at), "question": dev.questions[at % len(dev.questions)].text} for at in range(questions)]
    (scratch / "long.json").write_text(json.dumps({"data": [{"paragraphs": [{"context": context, "qas": asked}]}]}))
    arguments = ["predict", model, str(scratch / "long.json"), "-o", str(scratch / f"{questions}.json")]
    # getrusage would count this process too, from which that one is forked.
    peak = "open('/proc/self/status').read().partition('VmHWM:')[2].split()[0]"
    kibibytes = _output(f"from pipeline.cli import main; assert main({arguments!r}) == 0; print({peak})")
    yield {"case": f"{questions:,} questions on {len(context):,} characters", "peak GB": int(kibibytes) * 1024 / 1e9}


def thinned(model: str, folder: Path) -> str:
    """Saves the model's tokenizer with one narrow, untrained layer, which reads the same windows far sooner."""
    from transformers import AutoModelForQuestionAnswering

    from trainables.models.hub_loading import build_model, load_pieces, read_config

    name = model.removeprefix(HUB_PREFIX)
    shape = {"num_hidden_layers": 1, "num_attention_heads": 1, "hidden_size": 16, "intermediate_size": 16}
    config = read_config(name)
    config.update(shape)
    build_model(AutoModelForQuestionAnswering, config).save_pretrained(folder)
    load_pieces(name).save_pretrained(folder)
    return str(folder)


def read_details(options: argparse.Namespace, dev: Split, scratch: Path) -> list[Row]:
    """Returns the model's raw scores for each dev question, from `--details` or else from a run of `predict`."""
    file = options.details or scratch / "details.jsonl"
    if not options.details:
        arguments = ["predict", options.model, options.data, "--split=dev", "--raw-scores", f"--details={file}"]
        subprocess.run([sys.executable, "-m", "pipeline", *arguments], check=True, stdout=subprocess.DEVNULL)
    by_id = {row["id"]: row for row in map(json.loads, file.read_text(encoding="utf-8").splitlines())}
    if not all("spans" in by_id.get(question.id, {}) for question in dev.questions):
        sys.exit(f"{file} lacks the raw scores of some dev questions. Write it with `predict --details --raw-scores`.")
    return [by_id[question.id] for question in dev.questions]


def measure(options: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    """Yields the rows of the parts that `--only` names."""
    dev, parts = find_source(options.data).read_one("dev"), set(options.only)
    assert dev is not None
    int8 = options.int8 or str(scratch / "int8")
    if parts & {"speed", "accuracy"} and not options.int8:
        export_download(options.model, Path(int8), False, ExportOptions(int8=True), None)
    details = read_details(options, dev, scratch) if parts & {"accuracy", "calibration"} else []
    if "speed" in parts:
        yield from speed(options.model, int8, dev.cut(options.timed))
    if "accuracy" in parts:
        yield from accuracy(int8, dev, details, options.scored)
    if "calibration" in parts:
        yield from calibration(dev, details, Confidence.of(find_model(options.model)))
    if "memory" in parts:
        model = thinned(options.model, scratch / "thin") if options.thin else options.model
        for questions in options.asked:
            yield from memory(model, dev, questions, scratch)


def main(arguments: Sequence[str] | None = None) -> None:
    """Measures the chosen parts on one thread, and prints their rows."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=SQUAD, help=DATA_HELP)
    parser.add_argument("--model", default="hf:deepset/roberta-base-squad2")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS[:-1], help="default: all but memory")
    parser.add_argument("--details", type=Path, help="from `predict --raw-scores` on all of dev, to spare that run")
    parser.add_argument("--int8", help="the model's int8 export, to spare making one")
    parser.add_argument("--timed", type=int, default=96, help="questions for the speed")
    parser.add_argument("--scored", type=int, default=2000, help="questions for what int8 loses")
    parser.add_argument("--asked", type=int, nargs="+", default=[10_000], help="questions for the memory, a row each")
    parser.add_argument("--thin", action="store_true", help="for the memory, shrink the network to spare hours")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args(arguments)
    os.environ |= {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}  # before torch is imported
    with tempfile.TemporaryDirectory() as scratch:
        rows = list(measure(options, Path(scratch)))
    if options.json:
        print(json.dumps(rows, indent=1))
        return
    print(f"On one thread of {cpu_description()}, by CPU time")
    for row in rows:
        print(f"{row.pop('case'):<46}" + "   ".join(f"{name} {value:.4g}" for name, value in row.items()))


if __name__ == "__main__":
    main()

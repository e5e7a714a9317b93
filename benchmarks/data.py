"""Times reading, BPE and encoding from an empty cache, from a full one, and on ten times the data."""

import argparse
import json
import os
import re
import resource
import tempfile
import time
from concurrent.futures import Future, ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.table import cpu_description
from pipeline.cli.options import DATA_HELP
from trainables.batching.corpus import learn_tokenizer, load_corpus, load_tokenizer
from trainables.batching.encoded import EncodedSplit
from trainables.batching.ranking import focused
from trainables.core.files import MAX_CONTEXT_CHARACTERS
from trainables.datasets.dataset import prepare_dataset
from trainables.datasets.examples import Context, Question, Split
from trainables.datasets.sources import SQUAD, find_source
from trainables.tokenization.config import TokenizerConfig

COPIES = 10
FOCUS_QUESTIONS, FOCUS_LENGTH = 10_000, 64


def prepare(data: str, cache: Path) -> tuple[float, float]:
    """Reads and encodes the data, and returns the CPU seconds of all threads and the peak gigabytes."""
    started = time.process_time()
    dataset = prepare_dataset(find_source(data), None, cache)
    load_corpus(learn_tokenizer(TokenizerConfig(), dataset, cache), dataset, cache)
    return time.process_time() - started, _peak_gigabytes()


def focus_on_one_context(data: str, cache: Path, with_stops: bool) -> tuple[float, float]:
    """Encodes the longest context allowed, and chooses its sentences for each question.

    Returns the CPU seconds and the peak gigabytes.
    """
    started = time.process_time()
    dataset = prepare_dataset(find_source(data), None, cache)
    train, tokenizer = dataset.split("train"), load_tokenizer(learn_tokenizer(TokenizerConfig(), dataset, cache))
    text = " ".join(context.text for context in train.contexts)
    text = text if with_stops else re.sub(r"[.?!\n]", "", text.lower())
    asked = [Question(each.id, each.text, 0) for each in train.questions[:FOCUS_QUESTIONS]]
    focused(EncodedSplit.encode(Split([Context("", text[:MAX_CONTEXT_CHARACTERS])], asked), tokenizer), FOCUS_LENGTH)
    return time.process_time() - started, _peak_gigabytes()


def _peak_gigabytes() -> float:
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def write_copies(data: str, folder: Path) -> None:
    """Writes the data with ten copies of train.

    Each copy's contexts end in a word of their own, or reading would merge them.
    """
    folder.mkdir()
    for name, split in find_source(data).read().items():
        articles = [_article(split, copy) for copy in range(COPIES if name == "train" else 1)]
        (folder / f"{name}.json").write_text(json.dumps({"data": articles}))


def _article(split: Split, copy: int) -> dict[str, object]:
    questions: list[list[object]] = [[] for _ in split.contexts]
    for each in split.questions:
        text = split.contexts[each.context].text[each.start : each.end]
        answers = [{"text": text, "answer_start": each.start}] if text else []
        questions[each.context].append({"id": f"{each.id}/{copy}", "question": each.text, "answers": answers})
    contexts = (f"{context.text} copy{copy}" for context in split.contexts)
    return {
        "title": str(copy),
        "paragraphs": [{"context": c, "qas": q} for c, q in zip(contexts, questions, strict=True)],
    }


def main() -> None:
    """Measures each case, and prints its time and memory."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=os.environ.get("SPANTUNE_DATA") or SQUAD, help=DATA_HELP)
    options = parser.parse_args()
    # Each step has a process of its own, so that each has its own peak and nothing is left in memory.
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        cache, copies = Path(scratch) / "cache", Path(scratch) / "copies"

        def show(case: str, measured: Future[tuple[float, float]]) -> None:
            seconds, gigabytes = measured.result()
            print(f"{case:<56}{seconds:>8.2f} s{gigabytes:>6.1f} GB", flush=True)

        print(f"CPU time and peak memory, on {cpu_description()}")
        for case in ("From an empty cache", "From a full cache"):
            show(case, pool.submit(prepare, options.data, cache))
        for with_stops, kind in ((True, "prose"), (False, "lower case, no stops")):
            case = f"Focus on one long context ({kind})"
            show(case, pool.submit(focus_on_one_context, options.data, cache, with_stops))
        pool.submit(write_copies, options.data, copies).result()
        show("Ten times the data", pool.submit(prepare, str(copies), cache))


if __name__ == "__main__":
    main()

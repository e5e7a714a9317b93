"""How long do reading, BPE and encoding take: from an empty cache, from a full one, and on ten times the data?"""

import argparse
import json
import os
import re
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.table import cpu_description, print_rows, row
from pipeline.cli.options import DATA_HELP
from trainables.batching.corpus import learn_tokenizer, load_corpus, load_tokenizer
from trainables.batching.encoded import EncodedSplit
from trainables.batching.focus import focused
from trainables.core.limits import MAX_CONTEXT_CHARACTERS
from trainables.datasets.dataset import prepare_dataset
from trainables.datasets.examples import Context, Question, Split
from trainables.datasets.sources import SQUAD, find_source
from trainables.tokenization.config import TokenizerConfig

COPIES = 10
COLD_SECONDS, CACHED_SECONDS, PEAK_GB = 60, 2, 2
FOCUS_QUESTIONS, FOCUS_LENGTH, FOCUS_GB = 10_000, 64, 1.5


def prepare(data: str, cache: Path) -> tuple[float, float]:
    """CPU seconds, of all threads together, and peak gigabytes."""
    started = time.process_time()
    dataset = prepare_dataset(find_source(data), None, cache)
    load_corpus(learn_tokenizer(TokenizerConfig(), dataset, cache), dataset, cache)
    return time.process_time() - started, _peak_gigabytes()


def focus_on_one_context(data: str, cache: Path, with_stops: bool) -> tuple[float, float]:
    """CPU seconds and peak gigabytes to encode the longest context allowed, and cut it down for each question."""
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
    """Each copy's contexts end in a word of their own, or reading would merge them."""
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=os.environ.get("SPANTUNE_DATA") or SQUAD, help=DATA_HELP)
    parser.add_argument("--quick", action="store_true", help="leave out the tenfold data")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    # A process for each step, so that each has its own peak and nothing is left in memory.
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        cache, copies = Path(scratch) / "cache", Path(scratch) / "copies"
        (cold, peak), (cached, _) = (pool.submit(prepare, options.data, cache).result() for _ in range(2))
        rows = [
            row("From an empty cache, against the limit", cold, COLD_SECONDS, "s", 1),
            row("Its peak memory, against the limit", peak, PEAK_GB, "GB", 1),
            row("From a full cache, against the limit", cached, CACHED_SECONDS, "s", 1),
        ]
        for with_stops, kind in ((True, "prose"), (False, "lower case, no stops")):
            seconds, most = pool.submit(focus_on_one_context, options.data, cache, with_stops).result()
            rows.append(row(f"Focus on one long context ({kind})", most, FOCUS_GB, "GB", 1, seconds=seconds))
        if not options.quick:
            pool.submit(write_copies, options.data, copies).result()
            seconds, large_peak = pool.submit(prepare, str(copies), cache).result()
            rows.append(row("Ten times the data, against ten times the time", seconds, COPIES * cold, "s", 1))
            rows.append(row("Ten times the data, against ten times the memory", large_peak, COPIES * peak, "GB", 1))
    print_rows([each | {"hardware": cpu_description()} for each in rows], options.json, ("seconds",))


if __name__ == "__main__":
    main()

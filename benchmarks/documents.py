"""Measures answering from a folder: its F1 in each format, its pages, its search, and its cost at 10,000 documents."""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.rendering import FORMATS, file_stem, pages_of, render
from benchmarks.table import Row, cpu_description
from pipeline.cli.options import DATA_HELP
from spantune import Answer, Answerer
from trainables.batching.ranking import Passage, PassageIndex
from trainables.core.checksums import SETTLED_SECONDS
from trainables.datasets.examples import Split
from trainables.datasets.sources import SQUAD, find_source
from trainables.inference.folder_index import FolderIndex
from trainables.scoring.metrics import judge

PARTS = ("formats", "search", "scale")
LETTERS_AROUND = 15
PARAGRAPHS_A_DOCUMENT = 6
TIMED_PROCESSES = 5


def articles_of(dev: Split) -> dict[str, list[str]]:
    """Returns the paragraphs of each article."""
    articles: dict[str, list[str]] = {}
    for context in dev.contexts:
        articles.setdefault(context.article, []).append(context.text)
    return articles


def formats(model: str, dev: Split, questions: int, scratch: Path) -> Iterator[Row]:
    """Asks the same questions of the articles in each format, and checks the page of each right answer in a PDF."""
    render(articles_of(dev), scratch)
    answerer, asked = Answerer(model), dev.cut(questions).questions
    scores = {}
    for kind in FORMATS:
        found = answerer.ask_many([(each.text, scratch / kind) for each in asked], top_k=1)
        texts = [answers[0].answer if answers else "" for answers in found]
        f1 = scores[kind] = np.array([judge(text, each.answers).f1 for text, each in zip(texts, asked, strict=True)])
        lost = 100 * (f1 - scores["txt"])
        row = {"case": kind, "F1": 100 * f1.mean(), "against text": lost.mean()}
        yield row | {"95% interval": 1.96 * lost.std() / np.sqrt(len(asked))}
        if kind == "pdf":
            right = [answers[0] for answers, score in zip(found, f1, strict=True) if answers and score >= 0.5]
            on_page = sum(is_on_its_page(each, scratch / kind) for each in right)
            yield {"case": "pages in the PDFs", "right answers": len(right), "on the page named": on_page}


def is_on_its_page(answer: Answer, folder: Path) -> bool:
    """Tells whether the page that is named holds the answer's start, with the letters before it or those after it."""
    at = answer.sentence.index(answer.answer)
    before, after = _letters(answer.sentence[:at])[-LETTERS_AROUND:], _letters(answer.sentence[at:])
    page = _letters_by_page(folder / str(answer.document))[(answer.page or 0) - 1]
    return after[: 2 * LETTERS_AROUND] in page or (len(before) == LETTERS_AROUND and before + after[:2] in page)


@cache
def _letters_by_page(pdf: Path) -> list[str]:
    return list(map(_letters, pages_of(pdf)))


def _letters(text: str) -> str:
    return "".join(each for each in text if each.isascii() and each.isalnum())


def search(dev: Split, scratch: Path) -> Iterator[Row]:
    """Measures how often the best passages hold the labelled answer, for texts in memory and for a folder's index."""
    articles = {title: "\n\n".join(paragraphs) for title, paragraphs in articles_of(dev).items()}
    (folder := scratch / "articles").mkdir()
    for number, text in enumerate(articles.values()):
        (folder / f"{file_stem(number)}.txt").write_text(text, encoding="utf-8")
    texts, counts = list(articles.values()), (1, 8, 32)
    in_memory, on_disk = PassageIndex(texts), FolderIndex(folder)
    on_disk.refresh()

    def from_memory(question: str) -> list[tuple[str, Passage]]:
        return [(texts[each.document], each) for each in in_memory.best(question, max(counts))]

    def from_disk(question: str) -> list[tuple[str, Passage]]:
        passages, documents = on_disk.search(question, max(counts))
        return [(documents[each.document].text, each) for each in passages]

    for case, best in (("texts in memory", from_memory), ("a folder's index", from_disk)):
        holds, began = [], time.process_time()
        for question in (each for each in dev.questions if each.answers):
            context = dev.contexts[question.context]
            offset = (article := articles[context.article]).index(context.text)
            holding = [
                text == article and each.start <= offset + question.start and offset + question.end <= each.end
                for text, each in best(question.text)
            ]
            holds.append([any(holding[:count]) for count in counts])
        shares = {f"in the best {count}": share for count, share in zip(counts, np.mean(holds, axis=0), strict=True)}
        yield {"case": case, **shares, "ms": 1000 * (time.process_time() - began) / len(holds)}


def scale(model: str, dev: Split, documents: int, scratch: Path) -> Row:
    """Times `predict` on a folder of that many documents: the first time, and then with the saved index."""
    (folder := scratch / f"{documents}-documents").mkdir()
    chosen, paragraphs = random.Random(0), [context.text for context in dev.contexts]
    for number in range(documents):
        text = "\n\n".join(chosen.choices(paragraphs, k=PARAGRAPHS_A_DOCUMENT))
        (folder / f"{number}.txt").write_text(text, encoding="utf-8")
    time.sleep(SETTLED_SECONDS)
    first, *later = (_predict(model, folder, question.text) for question in dev.cut(1 + TIMED_PROCESSES).questions)
    return {
        "case": f"{documents:,} documents",
        "MB of text": sum(file.stat().st_size for file in folder.iterdir()) / 1e6,
        "first s": first[0],
        "first MB": first[1],
        "later s": statistics.median(seconds for seconds, _ in later),
        "slowest s": max(seconds for seconds, _ in later),
        "later MB": max(megabytes for _, megabytes in later),
    }


def _predict(model: str, folder: Path, question: str) -> tuple[float, float]:
    """Runs `predict` as a new process, and returns its seconds and its peak memory in MB."""
    command = [sys.executable, "-m", "spantune", "predict", model, "--documents", str(folder), "--question", question]
    began, process = time.perf_counter(), subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6


def main(arguments: Sequence[str] | None = None) -> None:
    """Measures the chosen parts, and prints their rows as JSON Lines."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an int8 export")
    parser.add_argument("--data", default=SQUAD, help=DATA_HELP)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--questions", type=int, default=1000, help="for the F1 in each format")
    parser.add_argument("--documents", type=int, nargs="+", default=[3, 1000, 10_000], help="a row each")
    options = parser.parse_args(arguments)
    dev = find_source(options.data).read_one("dev")
    assert dev is not None
    print(f"On {cpu_description()}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ["SPANTUNE_CACHE"] = str(scratch / "cache")
        parts = {
            # This goes first, because a child's peak memory is counted from that of its parent.
            "scale": (scale(options.model, dev, count, scratch) for count in options.documents),
            "search": search(dev, scratch),
            "formats": formats(options.model, dev, options.questions, scratch),
        }
        for row in (row for part, rows in parts.items() if part in options.only for row in rows):
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()

"""Measures how much of a model's F1 is left when the same contexts are lists, tables, cited or in lower case."""

import argparse
import os
import re
import textwrap
from collections.abc import Callable

from pipeline.cli.options import DATA_HELP
from spantune import Answerer
from trainables.datasets.sources import SQUAD, find_source
from trainables.scoring.metrics import judge, summarise

# Sentences are split by a rule of this file's own, so that the layouts do not follow the splitter that is measured.
BETWEEN_SENTENCES = re.compile(r"(?<=[a-z0-9)\"]{2}[.?!]) +(?=[A-Z])")
PAGE_WIDTH = 80

Layout = Callable[[list[str]], str]

LAYOUTS: dict[str, Layout] = {
    "Prose": " ".join,
    "A list": lambda sentences: "\n".join(f"- {each}" for each in sentences),
    "A numbered list without stops": lambda sentences: "\n".join(
        f"{number}. {each.rstrip('.')}" for number, each in enumerate(sentences, start=1)
    ),
    "Table rows": lambda sentences: "\n".join(f"| {number} | {each} |" for number, each in enumerate(sentences, 1)),
    "With citations": lambda sentences: " ".join(f"{each}[{number}]" for number, each in enumerate(sentences, 1)),
    "Wrapped at 80 columns": lambda sentences: textwrap.fill(
        " ".join(sentences), PAGE_WIDTH, break_long_words=False, break_on_hyphens=False
    ),
    "Contexts in lower case": lambda sentences: " ".join(sentences).lower(),
}


def main() -> None:
    """Answers the answerable dev questions in each layout, and prints the F1."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an export")
    parser.add_argument("--data", default=os.environ.get("SPANTUNE_DATA") or SQUAD, help=DATA_HELP)
    options = parser.parse_args()
    dev, answerer = find_source(options.data).read_one("dev"), Answerer(options.model)
    assert dev is not None
    asked = [question for question in dev.questions if question.answers]
    sentences = [BETWEEN_SENTENCES.split(context.text) for context in dev.contexts]

    def f1_in(layout: Layout, worded: Callable[[str], str] = str) -> float:
        contexts = list(map(layout, sentences))
        pairs = [(worded(question.text), contexts[question.context]) for question in asked]
        found = answerer.answer_many(pairs, progress=False)
        outcomes = [judge(each.answer, q.answers, contexts[q.context]) for each, q in zip(found, asked, strict=True)]
        return summarise(outcomes)["f1"]

    scores = {name: f1_in(layout) for name, layout in LAYOUTS.items()}
    scores["Contexts and questions in lower case"] = f1_in(LAYOUTS["Contexts in lower case"], str.lower)
    print(f"F1 on {len(asked):,} answerable dev questions, at the model's own threshold, and as a share of prose")
    for name, f1 in scores.items():
        print(f"{name:<40}{f1:>6.1f}{f1 / (scores['Prose'] or 1):>7.0%}")


if __name__ == "__main__":
    main()

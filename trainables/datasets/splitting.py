"""Dividing questions into splits by article, and finding what splits have in common."""

import random
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from trainables.core.errors import InputError
from trainables.datasets.examples import Context, Split

HELD_OUT_SHARE = 0.1


def divide_by_article(whole: Split, held_out: tuple[str, ...], place: object) -> dict[str, Split]:
    """Train, and as many of the held-out splits as there are articles for."""
    if len(whole.contexts) < 2:
        raise InputError(
            f"{place}: holds one context, and dev needs one that is not trained on. "
            "Divide it into several, or name a folder with a train and a dev file."
        )
    if len(articles_of(whole)) == 1:
        untitled = [Context(context.text, context.text) for context in whole.contexts]
        whole = replace(whole, contexts=untitled, notes={**whole.notes, "one_article": 1})
    articles = sorted(articles_of(whole))
    random.Random(0).shuffle(articles)
    sizes = Counter(whole.contexts[question.context].article for question in whole.questions)
    room = HELD_OUT_SHARE * len(whole.questions)
    parts = {name: _take_articles(articles, sizes, room) for name in held_out[: len(articles) - 1]}
    # What was noted of the whole file is said once.
    rest = replace(whole, notes={})
    return {
        "train": of_articles(whole, frozenset(articles)),
        **{name: of_articles(rest, frozenset(part)) for name, part in parts.items()},
    }


def _take_articles(articles: list[str], sizes: Counter[str], room: float) -> list[str]:
    """Removes and returns the articles that fit into `room` questions, or else the smallest."""
    taken = []
    for article in articles:
        if sizes[article] <= room:
            taken.append(article)
            room -= sizes[article]
    taken = taken or [min(articles, key=sizes.__getitem__)]
    gone = set(taken)
    articles[:] = [article for article in articles if article not in gone]
    return taken


def articles_of(split: Split) -> frozenset[str]:
    return frozenset(context.article for context in split.contexts)


def of_articles(split: Split, articles: frozenset[str]) -> Split:
    return split.select(q for q in split.questions if split.contexts[q.context].article in articles)


def noting_shared_contexts(splits: Mapping[str, Split]) -> dict[str, Split]:
    """Each split notes how many of its contexts an earlier one has too, whatever their spacing and letter case."""
    texts = {name: {"".join(c.text.lower().split()) for c in split.contexts} for name, split in splits.items()}
    noted: dict[str, Split] = {}
    for name, split in splits.items():
        shared = {f"shared_with_{earlier}": len(texts[name] & texts[earlier]) for earlier in noted}
        noted[name] = replace(split, notes={**split.notes, **{key: count for key, count in shared.items() if count}})
    return noted

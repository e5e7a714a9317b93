"""Dividing questions into splits by article, and finding what splits have in common."""

import random
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace

from trainables.core.errors import InputError
from trainables.datasets.examples import Context, Split

HELD_OUT_SHARE = 0.1

Ties = Callable[[Context], Iterable[Hashable]]
"""What a context has in common with those that must stay in its split."""


def divide_by_article(whole: Split, shares: Mapping[str, float], place: object) -> dict[str, Split]:
    """Train, and as many of the held-out splits in `shares` as there are articles for."""
    whole, article_of = _in_articles(whole)
    articles = sorted(set(article_of))
    if len(articles) < 2:
        raise InputError(
            f"{place}: holds one context, and dev needs one that is not trained on. "
            "Divide it into several, or name a folder with a train and a dev file."
        )
    random.Random(0).shuffle(articles)
    sizes = Counter(article_of[question.context] for question in whole.questions)
    part_of: dict[str, str] = {}
    held_out = [name for name, share in shares.items() if share][: len(articles) - 1]
    for number, name in enumerate(held_out):
        # One article stays for train, and one for each split that is still to come.
        most = len(articles) - (len(held_out) - number)
        room = round(shares[name] * len(whole.questions), 6)
        part_of |= dict.fromkeys(_take_articles(articles, sizes, room, most), name)

    def part(name: str) -> Split:
        return whole.select(q for q in whole.questions if part_of.get(article_of[q.context], "train") == name)

    # What was noted of the whole file is said once.
    return {"train": part("train"), **{name: replace(part(name), notes={}) for name in held_out}}


def _in_articles(whole: Split) -> tuple[Split, list[str]]:
    """Each context's article. Equal contexts are in one, and so are those of one title or one document."""
    is_basic = whole.segmentation == "basic"  # an older run was divided by titles alone

    def text(context: Context) -> list[Hashable]:
        return [context.text if is_basic else _plain(context.text)]

    def title(context: Context) -> list[Hashable]:
        return [("title", context.article)]

    def documents(context: Context) -> list[Hashable]:
        return [("document", name) for name in whole.documents.get(context, ())]

    choices: dict[str, list[Ties]] = {"": [title] if is_basic else [text, title, documents]}
    if whole.documents and not is_basic:
        choices |= {"by_document": [text, documents], "by_title": [text, title]}
    for note, ties in choices.items():
        article_of = _joined(whole.contexts, ties, by_text=note == "by_document")
        if len(set(article_of)) > 1:
            return replace(whole, notes={**whole.notes, note: 1}) if note else whole, article_of
    untitled = [Context(context.text, context.text) for context in whole.contexts]
    return replace(whole, contexts=untitled, notes={**whole.notes, "one_article": 1}), _joined(untitled, [text])


def _joined(contexts: list[Context], ties: list[Ties], by_text: bool = False) -> list[str]:
    """For each context, the first name among all that it is tied to, also by way of others."""
    names = [context.text if by_text else context.article for context in contexts]
    leader = list(range(len(contexts)))

    def find(index: int) -> int:
        while leader[index] != index:
            leader[index] = leader[leader[index]]
            index = leader[index]
        return index

    first_with: dict[Hashable, int] = {}
    for index, context in enumerate(contexts):
        for key in (key for tie in ties for key in tie(context)):
            first, second = sorted((find(index), find(first_with.setdefault(key, index))), key=names.__getitem__)
            leader[second] = first
    return [names[find(index)] for index in range(len(contexts))]


def _plain(text: str) -> str:
    return "".join(unicodedata.normalize("NFC", text).lower().split())


def _take_articles(articles: list[str], sizes: Counter[str], room: float, most: int) -> list[str]:
    """Removes and returns the articles that fit into `room` questions, or else the smallest."""
    taken: list[str] = []
    for article in articles:
        if sizes[article] <= room and len(taken) < most:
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
    texts = {name: {_plain(c.text) for c in split.contexts} for name, split in splits.items()}
    noted: dict[str, Split] = {}
    for name, split in splits.items():
        shared = {f"shared_with_{earlier}": len(texts[name] & texts[earlier]) for earlier in noted}
        noted[name] = replace(split, notes={**split.notes, **{key: count for key, count in shared.items() if count}})
    return noted

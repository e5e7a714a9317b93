"""Dividing questions into splits by article, and keeping each question in one split."""

import random
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace

from trainables.core.errors import InputError
from trainables.datasets.examples import Context, Question, Split

HELD_OUT_SHARE = 0.1

Ties = Callable[[Context], Iterable[Hashable]]
"""What a context has in common with those that must stay in its split."""


def divide_by_article(whole: Split, shares: Mapping[str, float], place: object) -> dict[str, Split]:
    """Train, and as many of the held-out splits in `shares` as there are articles for."""
    whole, article_of = _in_articles(whole)
    whole = _renamed(whole, article_of)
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


def named_by_article(splits: Mapping[str, Split]) -> dict[str, Split]:
    """Splits that came divided, with each context named after the article that dividing would have put it in."""
    contexts = [context for split in splits.values() for context in split.contexts]
    documents = {context: names for split in splits.values() for context, names in split.documents.items()}
    articles = iter(_in_articles(replace(next(iter(splits.values())), contexts=contexts, documents=documents))[1])
    return {name: _renamed(split, [next(articles) for _ in split.contexts]) for name, split in splits.items()}


def _renamed(split: Split, articles: list[str]) -> Split:
    """Intervals go by these names, and the documents behind them are not stored."""
    contexts = [Context(name, context.text) for name, context in zip(articles, split.contexts, strict=True)]
    return split if split.segmentation == "basic" else replace(split, contexts=contexts)


def _in_articles(whole: Split) -> tuple[Split, list[str]]:
    """Each context's article. Equal contexts are in one, and so are those of one title or one document."""
    is_basic = whole.segmentation == "basic"  # an older run was divided by titles alone

    def text(context: Context) -> list[Hashable]:
        return [context.text if is_basic else plain(context.text)]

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


def plain(text: str) -> str:
    """The text without spacing and letter case, which make no other text of it."""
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


def kept_apart(splits: Mapping[str, Split], place: object) -> dict[str, Split]:
    """Leaves a question that stands in several splits in the last of them, so that no score is on what was learned.

    Where test holds all of dev, those questions stay in dev, which a run needs to choose by.
    """
    apart = dict(splits)
    if "test" in apart:
        if (dev := without_questions_of(apart["test"], apart["dev"])).questions:
            apart["dev"] = dev
        elif (test := without_questions_of(apart["dev"], apart.pop("test"))).questions:
            apart["test"] = test
        else:
            apart["dev"] = replace(apart["dev"], notes={**apart["dev"].notes, "same_as_test": 1})
    for name in [name for name in ("test", "dev") if name in apart]:
        apart["train"] = without_questions_of(apart[name], apart["train"])
    if not apart["train"].questions:
        raise InputError(
            f"{place}: every training question is in dev or test too, so nothing is left to learn from. "
            "Name one file alone, and it is divided."
        )
    return apart


def without_questions_of(held_out: Split, split: Split) -> Split:
    """The split without the questions that `held_out` asks of the same contexts. It notes how many those are."""
    texts = [plain(context.text) for context in held_out.contexts]
    asked = {(texts[question.context], _wording(question)) for question in held_out.questions}
    known, own = set(texts), [plain(context.text) for context in split.contexts]
    kept = [q for q in split.questions if own[q.context] not in known or (own[q.context], _wording(q)) not in asked]
    if not (dropped := len(split.questions) - len(kept)):
        return split
    return replace(split.select(kept), notes={**split.notes, "repeats": split.notes.get("repeats", 0) + dropped})


def _wording(question: Question) -> str:
    return "".join(each for each in plain(question.text) if not unicodedata.category(each).startswith("P"))


def noting_shared_contexts(splits: Mapping[str, Split]) -> dict[str, Split]:
    """Each split notes how many of its contexts an earlier one has too, whatever their spacing and letter case."""
    texts = {name: {plain(c.text) for c in split.contexts} for name, split in splits.items()}
    noted: dict[str, Split] = {}
    for name, split in splits.items():
        shared = {f"shared_with_{earlier}": len(texts[name] & texts[earlier]) for earlier in noted}
        noted[name] = replace(split, notes={**split.notes, **{key: count for key, count in shared.items() if count}})
    return noted

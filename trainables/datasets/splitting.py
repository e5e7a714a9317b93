"""Divides questions into splits by article, and keeps each question in only one split."""

import random
import unicodedata
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import replace

from trainables.core.errors import InputError
from trainables.datasets.examples import Context, Question, Split

HELD_OUT_SHARE = 0.1
FEWEST_FOR_A_TEST_SPLIT = 1000
"""A smaller file gives the share of test to dev, as a test split of under 100 questions could show nothing."""

Ties = list[tuple[int, Hashable]]
"""Pairs of a context's index and a key, such as its title. Contexts that share a key must stay in one split."""


def divide_by_article(whole: Split, shares: Mapping[str, float], place: object) -> dict[str, Split]:
    """Divides a split into train and as many of the held-out splits in `shares` as there are articles for."""
    whole, article_of = _find_articles(whole)
    whole = _with_articles(whole, article_of)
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

    # The notes on the whole file stay with train, so that the user hears them once.
    return {"train": part("train"), **{name: replace(part(name), notes={}) for name in held_out}}


def named_by_article(splits: Mapping[str, Split]) -> dict[str, Split]:
    """Names the article of each context, for splits that came divided, as `divide_by_article` would have."""
    contexts = [context for split in splits.values() for context in split.contexts]
    documents = {context: names for split in splits.values() for context, names in split.documents.items()}
    articles = iter(_find_articles(replace(next(iter(splits.values())), contexts=contexts, documents=documents))[1])
    return {name: _with_articles(split, [next(articles) for _ in split.contexts]) for name, split in splits.items()}


def _with_articles(split: Split, articles: list[str]) -> Split:
    """Gives each context the name of its article. Confidence intervals resample by these names."""
    contexts = [Context(name, context.text) for name, context in zip(articles, split.contexts, strict=True)]
    return split if split.segmentation == "basic" else replace(split, contexts=contexts)


def _find_articles(whole: Split) -> tuple[Split, list[str]]:
    """Finds each context's article, and notes in the split if the usual rule had to be relaxed.

    Equal contexts are in one article, and so are those of one title or one document.
    """
    is_basic = whole.segmentation == "basic"  # An older run was divided by titles alone.
    contexts = list(enumerate(whole.contexts))
    text: Ties = [(index, context.text if is_basic else plain(context.text)) for index, context in contexts]
    title: Ties = [(index, ("title", context.article)) for index, context in contexts]
    documents: Ties = [
        (index, ("document", name)) for index, each in contexts for name in whole.documents.get(each, ())
    ]
    choices = {"": title if is_basic else text + title + documents}
    if whole.documents and not is_basic:
        choices |= {"by_document": text + documents, "by_title": text + title}
    for note, ties in choices.items():
        article_of = _group_names(whole.contexts, ties, by_text=note == "by_document")
        if len(set(article_of)) > 1:
            return replace(whole, notes={**whole.notes, note: 1}) if note else whole, article_of
    untitled = [Context(context.text, context.text) for context in whole.contexts]
    return replace(whole, contexts=untitled, notes={**whole.notes, "one_article": 1}), _group_names(untitled, text)


def _group_names(contexts: list[Context], ties: Ties, by_text: bool = False) -> list[str]:
    """Groups the contexts that are tied, also by way of others, and gives each the first name in its group."""
    names = [context.text if by_text else context.article for context in contexts]
    leader = list(range(len(contexts)))

    def find(index: int) -> int:
        while leader[index] != index:
            leader[index] = leader[leader[index]]
            index = leader[index]
        return index

    first_with: dict[Hashable, int] = {}
    for index, key in ties:
        first, second = sorted((find(index), find(first_with.setdefault(key, index))), key=names.__getitem__)
        leader[second] = first
    return [names[find(index)] for index in range(len(contexts))]


def plain(text: str) -> str:
    """Removes spacing and letter case from a text, so that texts which differ only in those compare equal."""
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
    """Returns the names of a split's articles."""
    return frozenset(context.article for context in split.contexts)


def deduplicate_splits(splits: Mapping[str, Split], place: object) -> dict[str, Split]:
    """Keeps a question that stands in several splits only in the last, so that no score is on what was learned.

    Where test holds all of dev, those questions stay in dev, which a run needs to choose its winner.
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
    """Returns `split` without the questions that `held_out` asks of the same contexts, and notes their number."""
    texts = [plain(context.text) for context in held_out.contexts]
    asked = {(texts[question.context], _wording(question)) for question in held_out.questions}
    known, own = set(texts), [plain(context.text) for context in split.contexts]
    kept = [q for q in split.questions if own[q.context] not in known or (own[q.context], _wording(q)) not in asked]
    if not (dropped := len(split.questions) - len(kept)):
        return split
    return replace(split.select(kept), notes={**split.notes, "repeats": split.notes.get("repeats", 0) + dropped})


def _wording(question: Question) -> str:
    return "".join(each for each in plain(question.text) if not unicodedata.category(each).startswith("P"))


def note_shared_contexts(splits: Mapping[str, Split]) -> dict[str, Split]:
    """Notes in each split how many of its contexts an earlier split has too, ignoring spacing and letter case."""
    texts = {name: {plain(c.text) for c in split.contexts} for name, split in splits.items()}
    noted: dict[str, Split] = {}
    for name, split in splits.items():
        shared = {f"shared_with_{earlier}": len(texts[name] & texts[earlier]) for earlier in noted}
        noted[name] = replace(split, notes={**split.notes, **{key: count for key, count in shared.items() if count}})
    return noted

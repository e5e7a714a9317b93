"""The reference of the built-in searches, and of what a search file may hold."""

import inspect
from collections.abc import Iterator
from copy import deepcopy
from itertools import pairwise

from manual.docstrings import attribute_docstrings, constant_docstrings, details
from manual.markdown import join, table
from manual.values import listed, written
from pipeline.scheduling.rules import SCHEDULERS  # That module imports every rule.
from search_spaces import schema
from search_spaces.document import FROM_HOURS, Document
from search_spaces.loading import built_in_searches
from search_spaces.overrides import apply_hours, apply_scale
from search_spaces.schema import Origin, Phase, Range, Search
from trainables.core.settings import Settings

INTRODUCTION = """\
A search is a YAML file of phases. Each phase runs the trials of one [stage](settings.md).
[Search files](../guides/search-files.md) shows how to change a search or write your own."""
BUILT_IN_INTRODUCTION = """\
The table shows the `cpu` scale. `spantune list NAME` prints a search's whole file, with its ranges and its other
scales."""
HOURS_INTRODUCTION = """\
At the `cpu` scale, these searches grow with `--hours`. The table shows the main changes. `--hours` only limits the
other searches. With up to 1,000 questions in train and dev, `adapt` runs at most 8 trials, as so few dev questions
cannot rank more."""
RULES_INTRODUCTION = """\
A rung is a point in training at which trials are scored on a part of dev and compared. A phase's `pruner` decides which
trials go on from there."""

SIZES = ("layers", "width", "focus_length", "cpu_bf16")
"""The settings whose changes with `--hours` are shown."""


def page() -> str:
    """Returns the page."""
    documents = {name: Document.read(path, name) for name, path in built_in_searches().items()}
    for document in documents.values():
        apply_scale(document, "cpu")
    searches = (_search_row(name, _sized(document, None)) for name, document in documents.items())
    hours = (row for name, document in documents.items() for row in _hours_rows(name, document))
    return join(
        "# Searches",
        INTRODUCTION,
        "## Built-in searches",
        BUILT_IN_INTRODUCTION,
        table(["Search", "What it does", "Phases, with their stages and what they search"], searches),
        HOURS_INTRODUCTION,
        table(["Search", "From hours", "What changes"], hours),
        "## Scales",
        details(constant_docstrings(schema)["SCALES"]),
        "## Keys of a search file",
        _keys(Search),
        details(apply_scale.__doc__),
        details(apply_hours.__doc__),
        "### Phases",
        _keys(Phase),
        "### Ranges",
        details(Range.__doc__),
        _keys(Range),
        "### Inputs",
        details(Origin.__doc__),
        "## Pruning rules",
        RULES_INTRODUCTION,
        *(join(f"### `{name}`", inspect.getdoc(SCHEDULERS[name]) or "") for name in sorted(SCHEDULERS)),
    )


def _sized(document: Document, hours: float | None) -> Search:
    """Returns the search as it is written for these hours. Its configs lack the stages' defaults."""
    sized = deepcopy(document)
    apply_hours(sized, hours)
    return Search.model_validate(sized.values)


def _search_row(name: str, search: Search) -> list[str]:
    sentences = [f"{search.description}."]
    if search.max_questions:
        sentences.append(f"It takes {search.max_questions} questions a split.")
    if search.hours:
        sentences.append(f"It plans for {60 * search.hours:g} minutes.")
    return [f"`{name}`", " ".join(sentences), "; ".join(_phase(*each) for each in search.phases.items())]


def _phase(name: str, phase: Phase) -> str:
    title = f"**{name}**" if name == phase.stage else f"**{name}** (`{phase.stage}`)"
    searched = [f"`{key}`" for key, dimension in phase.space.items() if dimension is not None]
    return f"{title}: {', '.join(searched)}" if searched else title


def _hours_rows(name: str, document: Document) -> Iterator[list[str]]:
    starts = sorted(map(float, document.mapping((FROM_HOURS,))))
    # No hours at all mean the usual sizes, so an entry for 0 is looked at a moment later.
    sizes = [_sizes(_sized(document, hours)) for hours in (None, *(start + 1e-9 for start in starts))]
    for start, (before, after) in zip(starts, pairwise(sizes), strict=True):
        changes = [f"`{key}={value}`" for key, value in after.items() if before.get(key) != value]
        yield [f"`{name}`", f"{start:g}", ", ".join(changes)]


def _sizes(search: Search) -> dict[str, str]:
    """Returns what sets the size of a search, with keys and values as `--set` takes them."""
    sizes: dict[str, object] = {"max_questions": search.max_questions}
    for name, phase in search.phases.items():
        shown = {key: phase.config[key] for key in SIZES if key in phase.config}
        shown |= {"pruner": phase.pruner, "trials": phase.trials, "first_rung": phase.first_rung}
        sizes |= {f"{name}.{key}": value for key, value in (shown | {"time_share": phase.time_share}).items()}
    return {key: written(value) for key, value in sizes.items()}


def _keys(kind: type[Settings]) -> str:
    def default(key: str) -> str:
        field = kind.model_fields[key]
        return "Required" if field.is_required() else "" if field.default in ("", {}) else listed([field.default])

    texts = attribute_docstrings(kind)
    return table(["Key", "Meaning", "Default"], ([f"`{key}`", texts[key], default(key)] for key in kind.model_fields))

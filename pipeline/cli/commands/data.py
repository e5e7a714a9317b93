"""The command `data`, which reads a data set and says what was found, repaired and left out."""

import argparse
from dataclasses import asdict

from pipeline.cli.options import ANY_DATA, add_data_options, add_ignored_home, reading_from
from pipeline.cli.terminal import print_json, say
from pipeline.formatting import describe_counts
from pipeline.notices import warn
from trainables.core.errors import InputError, printable, quoted
from trainables.datasets.examples import describe_notes
from trainables.datasets.readers.reading import why_left_out
from trainables.datasets.sources import find_source, unread_files

TOTALS = ("questions", "unanswerable", "repaired", "left_out")
MOST_LISTED = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `data`."""
    parser.add_argument("data", metavar="DATA", help=ANY_DATA)
    add_data_options(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add_ignored_home(parser)


def run(options: argparse.Namespace) -> None:
    """Prints a data set's counts and the questions that reading changed, as text or JSON."""
    from pipeline.plan.advice import DEFAULT_SEARCH, audit_with_defaults

    source = find_source(options.data, reading_from(options))
    if unread := unread_files(source):
        say(f"note: not read, as each split takes one file, chosen by its name: {', '.join(map(repr, unread))}")
    given = source.read_as_given()
    try:
        splits = source.divide(given)
    except InputError as error:  # `evaluate` and `predict` can still use the data.
        warn(f"a search could not use this. {error}")
        splits = given
    counts = {name: split.counts() for name, split in splits.items()}
    totals = {key: sum(each[key] for each in counts.values()) for key in TOTALS}
    left_out = [
        {"id": q.id, "answer": q.answers[0], "cause": why_left_out(q, split.contexts[q.context].text)}
        for split in given.values()
        for q in split.questions
        if not q.trainable
    ]
    skipped = [asdict(row) for split in given.values() for row in split.skipped]
    repaired = [q.id for split in given.values() for q in split.questions if q.id in split.repaired]
    audit, audit_lines = audit_with_defaults(splits["train"]) if "train" in splits else (None, [])
    if options.json:
        for line in audit_lines[1:]:
            say(line)
        for name, each in counts.items():
            for note in describe_notes(each):
                say(f"{note} ({name})")
        shared = sum(each.get("shared_with_train", 0) + each.get("shared_with_dev", 0) for each in counts.values())
        by_split = {name: {key: each[key] for key in TOTALS} for name, each in counts.items()}
        ids = {"repaired_ids": repaired, "left_out_ids": [each["id"] for each in left_out]}
        lists = {**ids, "left_out_answers": left_out, "skipped": skipped}
        print_json(
            {**totals, "shared_contexts": shared, "splits": by_split, "labels": audit and asdict(audit), **lists}
        )
        return
    for name, each in ({"all": totals} | counts).items():
        print(f"{name}: {describe_counts(each)}")
    if audit_lines:
        heading = f"For a small model from scratch, as in `train {DEFAULT_SEARCH}` (`adapt` reads more of a context):"
        print("\n    ".join([heading, *audit_lines]))
    _print_some("Repaired", list(map(repr, repaired)), " ", ", ")
    causes = [f"{each['id']!r}: {quoted(each['answer'])} {each['cause']}" for each in left_out]
    _print_some("Left out of training, and still scored", causes)
    _print_some("Skipped", [printable(f"{each['place']}: {each['cause']}") for each in skipped])


def _print_some(heading: str, items: list[str], opening: str = "\n    ", separator: str = "\n    ") -> None:
    if items:
        more = [f"and {len(items) - MOST_LISTED:,} more, which --json lists"] if len(items) > MOST_LISTED else []
        print(f"{heading}:{opening}{separator.join(items[:MOST_LISTED] + more)}")

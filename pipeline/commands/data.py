"""Read a data set, and say what was found, repaired and left out."""

import argparse
import json

from pipeline.commands.options import DATA_HELP


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    parser.add_argument("--json", action="store_true", help="print the counts as JSON")


def run(options: argparse.Namespace) -> None:
    from pipeline.display.messages import describe_counts
    from trainables.data.sources import find_source

    splits = find_source(options.data).read_as_given()
    counts = {name: split.counts() for name, split in splits.items()}
    left_out = [q.id for split in splits.values() for q in split.questions if not q.trainable]
    if options.json:
        totals = {key: sum(each[key] for each in counts.values()) for key in next(iter(counts.values()))}
        print(json.dumps({**totals, "splits": counts, "left_out_ids": left_out}, indent=1))
        return
    for name, each in counts.items():
        print(f"{name}: {describe_counts(each)}")
    if left_out:
        print(f"Left out of training, and still scored: {', '.join(map(repr, left_out))}")

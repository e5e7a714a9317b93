"""The command `evaluate`, which scores a predictions file as the official SQuAD 2.0 script does."""

import argparse
from pathlib import Path

from pipeline.cli.options import ANY_DATA, add_data_options, add_ignored_home, add_split_option, reading_from
from pipeline.cli.terminal import print_json, say
from pipeline.notices import warn
from trainables.core.errors import InputError, printable, quoted
from trainables.datasets.examples import describe_notes
from trainables.datasets.readers.reading import read_predictions
from trainables.datasets.sources import find_source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `evaluate`."""
    parser.add_argument("data", metavar="DATA", help=ANY_DATA)
    parser.add_argument("predictions", metavar="PREDICTIONS", type=Path, help='a JSON file of `{"id": "answer"}`')
    add_split_option(parser)
    add_data_options(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add_ignored_home(parser)


def run(options: argparse.Namespace) -> None:
    """Scores the predictions against the data, and prints the metrics."""
    reading = reading_from(options)
    predictions = read_predictions(options.predictions, reading.encoding)
    source = find_source(options.data, reading)
    split = source.read_one(options.split)
    if split is None:
        raise InputError(f"{printable(options.data)}: has no {options.split} split. Choose another with --split.")
    from trainables.scoring.metrics import judge_predictions, summarise  # An input error is spared numpy's import.

    questions = split.questions
    missing = [q.id for q in questions if q.id not in predictions]
    extra = len(predictions) - (len(questions) - len(missing))
    for note in describe_notes(split.counts()):
        say(note)
    if missing:
        lacking = "questions have no prediction and score" if missing[1:] else "question has no prediction and scores"
        warn(f"{len(missing):,} {lacking} zero{', such as' if missing[1:] else ':'} {quoted(missing[0])}.")
    metrics = summarise(judge_predictions(split, predictions))
    counts = {"questions": len(questions), "missing": len(missing), "extra": extra}
    if options.json:
        print_json({**metrics, **counts, "data": source.label})
        return
    print(f"{'data':<14}{printable(source.label)}")
    for name, value in metrics.items():
        print(f"{name:<14}{value:.2f}")
    for name, count in counts.items():
        print(f"{name:<14}{count}")

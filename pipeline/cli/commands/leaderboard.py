"""Show a run's trials, best first, also while it runs."""

import argparse
import json
import sys

from pipeline.cli.options import add_run_choice
from pipeline.cli.terminal import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_choice(parser)
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print a list of rows")
    formats.add_argument("--csv", action="store_true", help="print one line a trial")


def run(options: argparse.Namespace) -> None:
    from pipeline.store.runs import Home

    chosen = Home(options.home).find_run(options.run)

    from pipeline.cli.tables import print_leaderboard
    from pipeline.store.study import read_phases
    from pipeline.views.leaderboard import leaderboard_rows, write_csv

    phases = read_phases(chosen)
    if any(trial.state == "running" for trials in phases.values() for trial in trials) and not chosen.has_driver():
        say("This run was interrupted. Its running trials go on when its command is repeated.")
    if options.json:
        print(json.dumps(leaderboard_rows(chosen, phases), indent=1))
    elif options.csv:
        write_csv(leaderboard_rows(chosen, phases), sys.stdout)
    else:
        print_leaderboard(chosen, phases)

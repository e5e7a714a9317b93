"""Catch MLflow up with the home's runs, and open its UI on one's leaderboard."""

import argparse
import sys
import webbrowser

from pipeline.cli.options import add_run_choice, add_tracking_uri, whole_number
from pipeline.cli.terminal import say, show_clock


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_choice(parser)
    add_tracking_uri(parser)
    parser.add_argument("--port", type=whole_number(1, 65535), default=5000, help="on 127.0.0.1 (default: 5000)")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")


def run(options: argparse.Namespace) -> None:
    from pipeline.store.runs import Home
    from pipeline.store.tracker import Tracker
    from pipeline.tracking.server import check_port, serve

    chosen = Home(options.home).find_run(options.run)
    tracker = Tracker.of(chosen, Tracker.parse(options.tracking_uri) if options.tracking_uri else None)
    if tracker.is_local:
        check_port(options.port)

    with show_clock("Catching MLflow up"):
        from pipeline.tracking.mirror import catch_up, catch_up_others
        from pipeline.tracking.view import leaderboard_page

        experiment = catch_up(chosen, tracker)
        catch_up_others(chosen, tracker)

    def show(server: str) -> None:
        address = f"{server}/{leaderboard_page(experiment.id)}"
        print(address, flush=True)
        if not options.no_browser and sys.stdout.isatty():
            webbrowser.open(address)

    if tracker.is_local:
        serve(tracker.uri, chosen.home.path / "artifacts", options.port, show)
    elif tracker.is_server:
        show(str(tracker))
        say('Click "Override saved view" there once, and this browser keeps the columns.')
    else:
        say(f"{tracker} has a UI of its own. Open the experiment '{experiment.name}' there.")

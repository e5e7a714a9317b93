"""Catch MLflow up with a run, and open its UI on the leaderboard."""

import argparse
import sys
import webbrowser

from pipeline.cli.options import add_run_choice, add_tracking_uri, whole_number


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
    if not tracker.is_server:
        check_port(options.port)

    from pipeline.tracking.mirror import catch_up

    page = catch_up(chosen, tracker)

    def show(server: str) -> None:
        print(server + page, flush=True)
        if not options.no_browser and sys.stdout.isatty():
            webbrowser.open(server + page)

    if tracker.is_server:
        show(str(tracker))
    else:
        serve(tracker.uri, options.port, show)

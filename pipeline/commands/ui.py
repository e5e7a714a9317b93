"""Serve MLflow's UI on this home, opening on the leaderboard."""

import argparse

from pipeline.commands.options import add_run_choice, whole_number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_choice(parser)
    parser.add_argument("--port", type=whole_number(1, 65535), default=5000, help="on 127.0.0.1 (default: 5000)")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")


def run(options: argparse.Namespace) -> None:
    from pipeline.store.runs import Home
    from pipeline.tracking.server import check_port, serve

    chosen = Home(options.home).find_run(options.run)
    check_port(options.port)

    from pipeline.tracking.mirror import catch_up

    serve(chosen.home.tracking_uri, options.port, catch_up(chosen), open_browser=not options.no_browser)

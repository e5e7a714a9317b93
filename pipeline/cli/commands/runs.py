"""The commands that show or delete stored runs: `leaderboard`, `ui`, `report`, `best` and `remove`."""

import argparse
import sys
import webbrowser

from pipeline.cli.options import add_options, whole_number
from pipeline.cli.terminal import print_json, say, show_clock
from pipeline.formatting import counted, visible
from pipeline.outputs import check_writable, write_text
from pipeline.plan.request import default_storage
from pipeline.store.runs import Home, Run
from pipeline.store.tracker import HOME, Tracker
from search_spaces.schema import SCALES
from trainables.core.errors import InputError
from trainables.core.files import user_path


def _add_run_choice(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", nargs="?", metavar="RUN", help="the run's name (default: the latest)")
    add_options(parser, "home")


def _chosen_run(options: argparse.Namespace) -> Run:
    return Home(options.home).find_run(options.run)


def add_leaderboard_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `leaderboard`."""
    _add_run_choice(parser)
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print a list of rows")
    formats.add_argument("--csv", action="store_true", help="print one line a trial")


def run_leaderboard(options: argparse.Namespace) -> None:
    """Prints a run's trials as tables, JSON or CSV."""
    chosen = _chosen_run(options)

    from pipeline.cli.tables import print_leaderboard
    from pipeline.store.study import read_phases
    from pipeline.views.leaderboard import leaderboard_rows, write_csv

    phases = read_phases(chosen)
    if any(trial.state == "running" for trials in phases.values() for trial in trials) and not chosen.has_driver():
        say("This run was interrupted. Its running trials go on when its command is repeated.")
    if options.json:
        print_json(leaderboard_rows(chosen, phases))
    elif options.csv:
        write_csv(leaderboard_rows(chosen, phases), sys.stdout)
    else:
        print_leaderboard(chosen, phases)


def add_ui_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `ui`."""
    _add_run_choice(parser)
    add_options(parser, "tracking_uri")
    parser.add_argument("--port", type=whole_number(1, 65535), default=5000, help="on 127.0.0.1 (default: 5000)")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")


def run_ui(options: argparse.Namespace) -> None:
    """Copies to MLflow what it lacks of the home's runs, and opens its UI on the chosen run."""
    from pipeline.tracking.app import check_port, serve

    chosen = _chosen_run(options)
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


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `report`."""
    _add_run_choice(parser)
    parser.add_argument("-o", "--output", type=user_path, metavar="FILE", help="default: RUN-report.html")
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")


def run_report(options: argparse.Namespace) -> None:
    """Writes a run's HTML report, and prints the file's path."""
    chosen = _chosen_run(options)
    path = options.output or user_path(".") / f"{chosen.name}-report.html"
    check_writable(path, options.overwrite)

    from pipeline.report.page import render_report

    write_text(path, render_report(chosen))
    print(visible(str(path)))


def add_best_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `best`."""
    _add_run_choice(parser)
    parser.add_argument("--scale", choices=SCALES, help="carry them over to this size of a built-in search")


def run_best(options: argparse.Namespace) -> None:
    """Prints a run's winning settings as a search file."""
    from pipeline.engine.best_settings import best_search_file

    print(best_search_file(_chosen_run(options), options.scale), end="")


def add_remove_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `remove`."""
    parser.add_argument("runs", nargs="*", metavar="RUN", help="the runs' names")
    parser.add_argument("--cache", action="store_true", help="free the storage's cache, which is made again as needed")
    parser.add_argument(
        "--force", action="store_true", help="also if another run needs it, or its storage or tracker is out of reach"
    )
    add_options(parser, "home", "storage", "tracking_uri")


def run_remove(options: argparse.Namespace) -> None:
    """Deletes the named runs or empties the cache, and prints how much disk that freed."""
    from rich.filesize import decimal

    from pipeline.removal import remove_cache, remove_runs

    if not (options.runs or options.cache):
        raise InputError("name a run to remove, or pass --cache. `spantune compare` lists the runs.")
    home = Home(options.home)
    storage = options.storage or default_storage() or home.default_storage
    if options.cache and not storage.is_dir():
        raise InputError(f"{storage}: no such folder. Name the storage with --storage, or its home with --home.")
    given = Tracker.parse(options.tracking_uri) if options.tracking_uri not in (None, "", HOME) else None
    for name, freed in remove_runs(home, options.runs, given, options.force):
        print(f"Removed run '{name}', which freed {decimal(freed)}.")
    if options.cache:
        freed, kept = remove_cache(home, storage, options.force)
        stays = f" Kept {counted(kept, 'starting model')} that runs may need, and no hub holds." if kept else ""
        print(f"Freed {decimal(freed)} in {visible(str(storage / 'cache'))}.{stays}")

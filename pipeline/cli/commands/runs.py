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
    parser.add_argument(
        "run", nargs="?", metavar="RUN", help="the run's name (default: the run that was worked on last)"
    )
    add_options(parser, "home")


def _chosen_run(options: argparse.Namespace) -> Run:
    return Home(options.home).find_run(options.run)


def add_leaderboard_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `leaderboard`."""
    _add_run_choice(parser)
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument(
        "--json", action="store_true", help="print a JSON list with one object a trial, instead of tables"
    )
    formats.add_argument("--csv", action="store_true", help="print CSV with one line a trial, instead of tables")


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
    parser.add_argument(
        "run", nargs="?", metavar="RUN", help="open this run's trials (default: open the winners of all runs)"
    )
    add_options(parser, "home", "tracking_uri")
    parser.add_argument(
        "--port", type=whole_number(1, 65535), default=5000, help="the port to serve on, at 127.0.0.1 (default: 5000)"
    )
    parser.add_argument("--no-browser", action="store_true", help="print the address, and do not open a browser")


def run_ui(options: argparse.Namespace) -> None:
    """Copies to MLflow what it lacks of the home's runs, and opens the winners of all runs or one run's trials."""
    from pipeline.tracking.app import WINNERS, check_port, serve

    chosen = _chosen_run(options) if options.run else _latest_readable_run(Home(options.home))
    tracker = Tracker.of(chosen, Tracker.parse(options.tracking_uri) if options.tracking_uri else None)
    if tracker.is_local:
        check_port(options.port)

    with show_clock("Catching MLflow up"):
        from pipeline.tracking.mirror import catch_up, catch_up_others
        from pipeline.tracking.view import leaderboard_page

        experiment = catch_up(chosen, tracker)
        catch_up_others(chosen, tracker)

    def show(server: str) -> None:
        page = WINNERS if tracker.is_local and not options.run else leaderboard_page(experiment.id)
        print(address := f"{server}/{page}", flush=True)
        if not options.no_browser and sys.stdout.isatty():
            webbrowser.open(address)

    if tracker.is_local:
        serve(tracker.uri, chosen.home.path, options.port, show)
        return
    if tracker.is_server:
        show(str(tracker))
        say(f"These are the trials of '{chosen.name}'. Click \"Override saved view\" there once to keep the columns.")
        if experiment.report_page:
            say(f"Its report: {tracker}/{experiment.report_page}")
    else:
        say(f"{tracker} has a UI of its own. Open the experiment '{experiment.name}' there.")
    if not options.run:
        say("`spantune compare` lists the winners of all runs.")


def _latest_readable_run(home: Home) -> Run:
    """Returns the run whose tracker `ui` opens. If no run can be read, it raises the latest one's error."""
    if home.run_names():
        from pipeline.compare.listing import readable_runs

        if run := next(readable_runs(home), None):
            return run
    return home.find_run(None)


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `report`."""
    _add_run_choice(parser)
    parser.add_argument(
        "-o", "--output", type=user_path, metavar="FILE", help="the HTML file to write (default: RUN-report.html)"
    )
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
    parser.add_argument(
        "--scale",
        choices=SCALES,
        help="carry the winning settings over to this scale of the run's built-in search (default: its own)",
    )


def run_best(options: argparse.Namespace) -> None:
    """Prints a run's winning settings as a search file."""
    from pipeline.engine.best_settings import best_search_file

    print(best_search_file(_chosen_run(options), options.scale), end="")


def add_remove_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `remove`."""
    parser.add_argument("runs", nargs="*", metavar="RUN", help="the names of the runs to delete")
    parser.add_argument(
        "--cache",
        action="store_true",
        help="empty the storage's cache of data sets, downloads and tokens, which are made again as needed",
    )
    parser.add_argument(
        "--force",
        action="store_true",
        help="delete a run even if another run needs it, or its storage or its tracker is out of reach",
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

"""Delete runs with their data, their models and their MLflow records, or free the cache."""

import argparse

from pipeline.cli.options import add_home, add_storage, add_tracking_uri
from pipeline.formatting import counted, visible
from pipeline.plan.request import default_storage
from trainables.core.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="*", metavar="RUN", help="the runs' names")
    parser.add_argument("--cache", action="store_true", help="free the storage's cache, which is made again as needed")
    parser.add_argument(
        "--force", action="store_true", help="also if another run needs it, or its storage or tracker is out of reach"
    )
    add_home(parser)
    add_storage(parser)
    add_tracking_uri(parser)


def run(options: argparse.Namespace) -> None:
    from rich.filesize import decimal

    from pipeline.removal import remove_cache, remove_runs
    from pipeline.store.runs import Home
    from pipeline.store.tracker import HOME, Tracker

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

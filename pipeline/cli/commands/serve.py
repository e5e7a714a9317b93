"""The command `serve`, which answers questions over HTTP and on a small page."""

import argparse

from pipeline.cli.options import add_encoding_option, add_ignored_home, whole_number
from pipeline.cli.terminal import say
from trainables.core.files import check_encoding, user_path
from trainables.documents.listing import list_documents
from trainables.documents.reading import KNOWN
from trainables.inference.model_folders import MODELS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `serve`."""
    parser.add_argument("model", metavar="MODEL", help=MODELS)
    parser.add_argument(
        "--documents",
        metavar="FOLDER",
        type=user_path,
        help=f"{KNOWN} files to answer from; changes are noticed within seconds, or a minute in a very large folder",
    )
    parser.add_argument(
        "--port",
        metavar="N",
        type=whole_number(0, 65535),
        default=8000,
        help="the port; 0 takes a free one (default: 8000)",
    )
    parser.add_argument(
        "--host",
        metavar="ADDRESS",
        default="127.0.0.1",
        help="the address to listen on; use 0.0.0.0 in a container or behind a proxy (default: 127.0.0.1)",
    )
    add_encoding_option(parser)
    add_ignored_home(parser)


def run(options: argparse.Namespace) -> None:
    """Checks the options, and serves until the process is told to stop."""
    encoding = options.encoding and check_encoding(options.encoding)
    if options.documents:
        list_documents(options.documents)

    from pipeline.serving.server import serve

    # An empty host, as from a variable that is not set, would mean every address.
    serve(options.model, options.documents, encoding, options.host or "127.0.0.1", options.port, _announce)


def _announce(address: str) -> None:
    print(address, flush=True)
    say("Ready. Ask at that address, or see the requests at /docs. Ctrl-C stops it.")

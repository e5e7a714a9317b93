"""Check a running cluster, and run searches on it as Ray jobs."""

import argparse

from pipeline.commands import search
from pipeline.commands.options import add_address, add_home, add_storage, add_tracking_uri

JOB_SERVER = "the head's job server (default: $RAY_ADDRESS, else http://127.0.0.1:8265)"
ON_THE_HEAD = {
    "--home": "on the head (default: its $SPANTUNE_HOME, else ~/spantune-runs)",
    "--storage": "on the cluster (default: the head's $SPANTUNE_STORAGE, else HOME/storage)",
    "--tracking-uri": "as the head reaches it (default: its $MLFLOW_TRACKING_URI, else HOME/mlflow.db)",
}
ACTIONS = {
    "check": "Test each node's versions, GPUs and storage, and the tracker.",
    "submit": "Start a search that outlives this machine.",
    "status": "List the searches that were submitted.",
    "logs": "Print a search's output.",
    "stop": "Stop a search. Submitting it again resumes it.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    choices = parser.add_subparsers(required=True, dest="action", metavar="ACTION")
    actions = {
        name: choices.add_parser(name, help=text, description=text, allow_abbrev=False, conflict_handler="resolve")
        for name, text in ACTIONS.items()
    }
    search.add_arguments(actions["submit"])
    for name, action in actions.items():
        add_address(action, JOB_SERVER + (", or HOST:6379 or auto on a node" if name == "check" else ""))
    for name in ("check", "submit"):
        for option, meaning in ON_THE_HEAD.items():
            actions[name].add_argument(option, help=meaning)
    for name in ("status", "logs", "stop"):
        actions[name].add_argument("job", nargs="?", metavar="JOB", help="a job's id, or a run's name")
    for name in ("submit", "logs"):
        actions[name].add_argument("--follow", action="store_true", help="print its output until it ends")
    actions["status"].add_argument("--json", action="store_true", help="print a list of jobs")


def run(options: argparse.Namespace) -> None:
    from pipeline.cluster import jobs
    from pipeline.cluster.bundle import head_arguments

    if options.action == "check" and options.address and "://" not in options.address:
        from pipeline.cluster.inspection import inspect_cluster

        here = argparse.ArgumentParser()
        for add in (add_home, add_storage, add_tracking_uri):
            add(here)
        inspect_cluster(options.address, here.parse_args(head_arguments(options, is_remote=False)))
    else:
        getattr(jobs, options.action)(options)

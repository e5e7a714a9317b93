"""The command `cluster`, which checks a running cluster and runs searches on it as Ray jobs."""

import argparse
import tempfile
from collections.abc import Iterable
from pathlib import Path

from pipeline.cli.help_layout import command_help
from pipeline.cli.options import add_ignored_home, add_search_options, request_from
from pipeline.cli.terminal import print_json, say
from pipeline.cluster.bundle import HeadPlaces, pack_search, write_command
from pipeline.cluster.inspection import inspect_cluster
from pipeline.errors import SearchFailed
from pipeline.execution.connection import RUN_KEY, find_searches, follow_job, job_client, job_row, start_job, stop_job
from pipeline.formatting import counted, duration
from pipeline.plan.request import OPTIONS
from trainables.core.errors import InputError

JOB_SERVER = "the head's job server{} (default: $RAY_ADDRESS, else http://127.0.0.1:8265)"
ON_THE_HEAD = {
    "--home": "the home on the head (default: its $SPANTUNE_HOME, else ~/spantune-runs)",
    "--storage": "the storage on the cluster (default: the head's $SPANTUNE_STORAGE, else HOME/storage)",
    "--tracking-uri": "the tracker as the head reaches it (default: its $MLFLOW_TRACKING_URI, else HOME/mlflow.db)",
}
ACTIONS = ("check", "submit", "status", "logs", "stop")
JOB_IF_NONE = {"status": "all", "logs": "the latest", "stop": "the only one running"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the actions of `cluster`, each with its arguments."""
    choices = parser.add_subparsers(required=True, dest="action", metavar="ACTION")
    actions = {
        name: choices.add_parser(
            name, allow_abbrev=False, conflict_handler="resolve", **command_help(f"cluster {name}")
        )
        for name in ACTIONS
    }
    add_search_options(actions["submit"])
    for name, action in actions.items():
        meaning = JOB_SERVER.format(", or on a node `HOST:6379` or `auto`" if name == "check" else "")
        action.add_argument("--address", default=OPTIONS["address"].current_default(), help=meaning)
    for name in ("check", "submit"):
        for option, meaning in ON_THE_HEAD.items():
            actions[name].add_argument(option, help=meaning)
    for name, default in JOB_IF_NONE.items():
        actions[name].add_argument(
            "job", nargs="?", metavar="JOB", help=f"a job's id or a run's name (default: {default})"
        )
        add_ignored_home(actions[name])
    for name in ("submit", "logs"):
        actions[name].add_argument("--follow", action="store_true", help="print the job's output until it ends")
    actions["status"].add_argument("--json", action="store_true", help="print the result as JSON")


def run(options: argparse.Namespace) -> None:
    """Runs the chosen action."""
    {"check": _check, "submit": _submit, "status": _status, "logs": _logs, "stop": _stop}[options.action](options)


def _places(options: argparse.Namespace) -> HeadPlaces:
    return HeadPlaces(options.home, options.storage, options.tracking_uri)


def _check(options: argparse.Namespace) -> None:
    if options.address and "://" not in options.address:
        _check_from_a_node(options)
        return
    with tempfile.TemporaryDirectory() as folder:
        write_command(["cluster", "check", *_places(options).arguments()], Path(folder))
        with job_client(options.address) as client:
            _print_output(follow_job(client, start_job(client, "check", folder, {})))


def _check_from_a_node(options: argparse.Namespace) -> None:
    findings, storage = inspect_cluster(options.address, _places(options))
    for finding in findings:
        print(f"{finding.level:<8} {finding.text}")
    if problems := sum(finding.level == "problem" for finding in findings):
        raise SearchFailed(f"the check found {counted(problems, 'problem')}.")
    print(f"Every node reads and writes {storage}, and has the driver's versions.")


def _submit(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_command(pack_search(request_from(options), _places(options), Path(folder)), Path(folder))
        name = options.name or Path(options.search).stem
        with job_client(options.address) as client:
            job = start_job(client, name, folder, {RUN_KEY: name})
            print(job, flush=True)
            say("The search runs on the cluster. See `spantune cluster status`, `logs` and `stop`.")
            if options.follow:
                _print_output(follow_job(client, job))


def _status(options: argparse.Namespace) -> None:
    with job_client(options.address) as client:
        rows = [job_row(job) for job in find_searches(client, options.job)]
    if options.json:
        print_json(rows)
        return
    for row in rows:
        print(f"{row['job']}  {row['state']:<9}  {duration(row['seconds']):>8}  run '{row['run']}'")
    if not rows:
        say("No search has been submitted to this cluster.")


def _logs(options: argparse.Namespace) -> None:
    with job_client(options.address) as client:
        if not (found := find_searches(client, options.job)):
            raise InputError("no search has been submitted to this cluster. See `spantune cluster submit`.")
        job = found[-1].submission_id
        _print_output(follow_job(client, job) if options.follow else [client.get_job_logs(job)])


def _stop(options: argparse.Namespace) -> None:
    with job_client(options.address) as client:
        running = [job.submission_id for job in find_searches(client, options.job) if not job.status.is_terminal()]
        if len(running) > 1 and not options.job:
            raise InputError(f"several searches are running. Name one: {', '.join(running)}.")
        for job in running:
            stop_job(client, job)
            print(f"Stopped {job}. Submit the same search again to resume it.")
        if not running:
            say("No such search is running.")


def _print_output(pieces: Iterable[str]) -> None:
    for piece in pieces:
        print(piece, end="", flush=True)

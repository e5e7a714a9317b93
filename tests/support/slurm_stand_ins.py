"""Stand-ins for the programs that slurm_search.sh calls. Each writes its arguments and environment into $CALLS."""

import os
import subprocess
import sys
from types import SimpleNamespace

from tests.support.helpers import ROOT

PREAMBLE = """#!/usr/bin/env bash
call=$CALLS/$(basename "$0")-$$
env -0 >"$call.env"
printf '%s\\0' "$@" >"$call.draft" && mv "$call.draft" "$call.arguments"
"""
PROGRAMS = {
    # As srun does, it runs a task on each node, with that node's grant, and gives them all its input and output.
    "srun": """
while [[ $1 == --* ]]; do shift; done
for node in $(seq "${REACHED:-$SLURM_JOB_NUM_NODES}"); do
  grant=GRANT_$node
  env SLURMD_NODENAME="n$node" ${!grant} "$@" <&0 &
done
wait
""",
    "ray": """
for word; do case $word in --temp-dir=*) temp=${word#*=} ;; --head) SLURMD_NODENAME=head ;; esac; done
if [ "$SLURMD_NODENAME" = "${BROKEN-}" ]; then echo "no space left"; exit 1; fi
[ ! -f ~/ray_bootstrap_config.yaml ] || touch "$call.asks-no-metadata"
[ "$SLURMD_NODENAME" != "${SLOW-}" ] || sleep 1
trap 'touch "$CALLS/down-$SLURMD_NODENAME"; exit' TERM
touch "$CALLS/up-$SLURMD_NODENAME"
mkdir "$temp" && echo -n 127.0.0.1:4321 >"$temp/ray_current_cluster"
while :; do sleep 0.05; done
""",
    "spantune": """
trap 'sleep 0.3; ls "$CALLS" >"$CALLS/at-the-end"; exit 143' TERM
ls "$CALLS" >"$call.draft" && mv "$call.draft" "$CALLS/at-the-start"
while [ "${RUNS_ON-}" ]; do sleep 0.05; done
exit "${STATUS:-0}"
""",
    "python": "echo 5432",
}
# Only srun is a stand-in here.
REAL = {
    "python": f'exec "{sys.executable}" "$@"',
    "ray": f'exec "{sys.executable}" -m tests.support.loopback_ray "$@"',
    "spantune": f'exec "{sys.executable}" -m pipeline "$@"',
}


def submit(folder, *arguments, nodes=3, programs=None, **env):
    """Starts the script as sbatch would on the node n1, in `folder`."""
    for name in ("bin", "calls"):
        (folder / name).mkdir()
    for name, text in (PROGRAMS | (programs or {})).items():
        (folder / "bin" / name).write_text(PREAMBLE + text)
        (folder / "bin" / name).chmod(0o755)
    job = {"SLURM_JOB_NUM_NODES": nodes, "SLURMD_NODENAME": "n1", "SLURM_CPUS_ON_NODE": 4}
    env = job | {"PATH": f"{folder / 'bin'}:{os.defpath}", "HOME": folder, "CALLS": folder / "calls"} | env
    return subprocess.Popen(
        [ROOT / "slurm_search.sh", *arguments],
        cwd=folder,
        env={name: str(value) for name, value in env.items()},
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def calls_of(folder, program):
    return [_call(file) for file in (folder / "calls").glob(f"{program}-*.arguments")]


def _call(file):
    arguments = file.read_text().split("\0")[:-1]
    return SimpleNamespace(
        arguments=arguments,
        options=dict(word.partition("=")[::2] for word in arguments if word.startswith("--")),
        env=dict(line.partition("=")[::2] for line in file.with_suffix(".env").read_text().split("\0")),
        pid=int(file.stem.rpartition("-")[2]),
        asks_metadata=not file.with_suffix(".asks-no-metadata").exists(),
    )

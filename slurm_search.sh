#!/usr/bin/env bash
# Runs `spantune search` with these arguments on all nodes of a Slurm job. See docs/guides/cluster.md.
#   sbatch --nodes=4 --gpus-per-node=1 --cpus-per-task=8 --mem=32G --time=9:00:00 slurm_search.sh electra --hours 8
#SBATCH --job-name=spantune
#SBATCH --ntasks-per-node=1
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:TERM@90
#
# It ends only the processes that it started. `ray stop`, which `ray symmetric-run` also calls, would end the Ray of
# the user's other jobs on a node.
set -euo pipefail

fail() {
  echo "error: $2" >&2
  exit "$1"
}

# Makes a private folder on this node. Its path is short, as Ray's sockets lie in it.
make_scratch() {
  scratch=$(mktemp -d /tmp/spantune-XXXXXX)
  trap stop_ray EXIT
}

# Starts Ray on this node, and returns once it is up. A port of 0 is any free one, so that jobs can share a node.
start_ray() {
  # Detecting TPUs would ask the cloud metadata addresses. Only reports pass through the object store.
  ray start "$@" --block --temp-dir="$scratch/ray" --resources='{"TPU": 0}' --object-store-memory=$((100 << 20)) \
    --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0 </dev/null >"$scratch/log" 2>&1 &
  ray=$!
  until [ -s "$scratch/ray/ray_current_cluster" ]; do
    if ! kill -0 "$ray" 2>/dev/null; then
      cat "$scratch/log" >&2
      return 1
    fi
    sleep 0.2
  done
}

stop_ray() {
  trap '' TERM
  if [ "${ray-}" ] && kill "$ray" 2>/dev/null; then wait "$ray" || true; fi
  rm -rf "$scratch"
}

# Offers to the head at $1 what Slurm has granted on this node, until the input ends. Ray would count the whole host.
work() {
  local cpus=$SLURM_CPUS_ON_NODE gpus=${SLURM_GPUS_ON_NODE:-0} options
  local megabytes=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * cpus + ${SLURM_MEM_PER_GPU:-0} * gpus))}
  options=(--address="$1" --num-cpus="$cpus" --num-gpus="$gpus")
  # Ray and the driver keep 3 GB. With no figure, the job has the node's whole memory.
  if ((megabytes)); then options+=(--memory=$(((megabytes > 4096 ? megabytes - 3072 : 1024) << 20))); fi
  make_scratch
  if start_ray "${options[@]}"; then echo "joined $SLURMD_NODENAME"; else echo "failed $SLURMD_NODENAME"; fi
  while read -r; do :; done
}

start_head() {
  local packages=${PYTHONUSERBASE:-$HOME/.local} port
  # With grpc, the server for Ray Client can neither be left out nor be given port 0. Without, Ray refuses its port.
  port=$(python -c 'import grpc, socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])' 2>/dev/null) ||
    port=
  # With this file in its home, a head asks no cloud metadata address which provider it is on.
  echo 'provider: {type: local}' >"$scratch/ray_bootstrap_config.yaml"
  HOME=$scratch PYTHONUSERBASE=$packages DASHBOARD_METRIC_PORT=0 start_ray --head --port=0 \
    ${port:+--ray-client-server-port="$port"} --num-cpus=0 --num-gpus=0 --include-dashboard=false --no-monitor ||
    fail 1 "Ray's head did not start on $SLURMD_NODENAME."
  address=$(<"$scratch/ray/ray_current_cluster")
}

# Starts a worker on every node, this one too, and waits for them all. The step outlives the loss of a node.
start_workers() {
  local joined=0 line
  mkfifo "$scratch/to-workers" "$scratch/from-workers"
  # This is the job's only step. With --overlap, Slurm 22.05 gives it only some of the GPUs of --gpus=N.
  srun --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --cpu-bind=none \
    --export=ALL --no-kill --kill-on-bad-exit=0 --wait=0 \
    bash -c "set -eu; $(declare -f make_scratch start_ray stop_ray work); work \"\$1\"" spantune "$address" \
    <"$scratch/to-workers" >"$scratch/from-workers" &
  exec 3>"$scratch/to-workers" 4<"$scratch/from-workers"
  trap 'stop_workers; stop_ray' EXIT
  while ((joined < SLURM_JOB_NUM_NODES)); do
    read -r -t 600 line <&4 || fail 1 "only $joined of $SLURM_JOB_NUM_NODES nodes have joined Ray at $address."
    case $line in
      *"joined "*) joined=$((joined + 1)) ;;
      *"failed "*) fail 1 "Ray did not start on ${line##* }. Its output is above." ;;
    esac
  done
}

# Ends the workers' input, at which each cleans up. Signalled, srun would kill them outright.
stop_workers() {
  trap '' TERM
  exec 3>&-
  timeout 30 cat <&4 >/dev/null || true
}

# Runs the search, passes Slurm's signal on to it, and returns its status.
search() {
  local driver
  spantune search "$@" --address "$address" 3>&- 4<&- &
  driver=$!
  trap 'kill "$driver" 2>/dev/null || true' TERM
  # A signal also ends a wait.
  while kill -0 "$driver" 2>/dev/null; do wait "$driver" || true; done
  wait "$driver"
}

if [ $# = 0 ] || [ -z "${SLURM_JOB_NUM_NODES-}" ]; then
  fail 2 "run this as: sbatch [OPTIONS] slurm_search.sh NAME|FILE [the options of spantune search]"
fi
hash spantune ray python 2>/dev/null || fail 2 "spantune is not on the PATH. Activate its environment before sbatch."

if [ "$SLURM_JOB_NUM_NODES" = 1 ]; then
  # One node needs only Spantune's private Ray. Not every site hides the cores and GPUs that a job was not granted.
  export LOKY_MAX_CPU_COUNT=$SLURM_CPUS_ON_NODE CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES-}
  exec spantune search "$@" --address local
fi

# Other users can reach Ray's ports. They cannot read the environment, in which the job's own token travels.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
# Ray would end trials when other jobs fill the host's memory.
export RAY_memory_monitor_refresh_ms=0
# At Ray's low priority, trials would starve beside other jobs.
export RAY_worker_niceness=0
# Ray would take 30 seconds to stop, which is all the time that Slurm gives a cancelled job to clean up.
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0

make_scratch
start_head
start_workers
search "$@"

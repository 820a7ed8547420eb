#!/usr/bin/env bash
# Trains one job on a cluster that lasts for the allocation: a server on the first node, and a worker
# for each task, with TLS. From a folder that all nodes share, with `tandem` on the PATH:
#
#   sbatch --nodes 2 --ntasks 4 tandem.sbatch JOB.txtpb [--set PATH=VALUE]...
#
# Data paths start at that folder. The model and the logs go to tandem-JOB-HASH/. A preemption or the
# time limit ends in a checkpoint, from which a requeue or the same command goes on.
#
#SBATCH --job-name=tandem
#SBATCH --ntasks=2
#SBATCH --requeue
#SBATCH --signal=B:TERM@120
set -euo pipefail

hash=$({ cat "${1:?name the job file}" && printf '%s\0' "${@:2}" "$SLURM_NTASKS"; } | sha256sum | cut -c 1-8)
dir=$PWD/tandem-$(basename "$1" .txtpb)-$hash
cluster=$dir/cluster-$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}
umask 077
host=${SLURMD_NODENAME:?}
address=$(scontrol show node "$host" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
threads=${SLURM_CPUS_PER_TASK:-1}
port=$((20000 + SLURM_JOB_ID % 10000))
tandem init --hosts "$address" --port "$port" --cluster "$cluster" >/dev/null
export TANDEM_COORDINATOR=$address:$port TANDEM_CREDENTIALS=$cluster/admin
tandem issue --cluster "$cluster" --role worker "$cluster/worker" >/dev/null
rm -r "$cluster/authority"

tandem-server --config "$cluster/hosts/$address/server/server.txtpb" \
  --set state_dir="$dir/state" --set 'http=""' 2>>"$dir/server.log" &
server=$!
srun --cpus-per-task="$threads" --kill-on-bad-exit=0 --error="$dir/worker-%t.log" --open-mode=append \
  tandem-worker --config "$cluster/worker/worker.txtpb" \
  --set data_root="$PWD" --set threads="$threads" &
workers=$!
# The server stays until the job has a checkpoint. Its workers go after it, since srun kills them.
stop() {
  trap '' TERM
  if [[ -n ${watch:-} ]]; then kill "$watch" 2>/dev/null || true; fi
  kill "$server" 2>/dev/null || true
  wait "$server" || true
  kill "$workers" 2>/dev/null || true
  wait
}
trap stop EXIT
trap 'exit 143' TERM

until tandem ping 2>/dev/null; do
  kill -0 "$server" 2>/dev/null || { tail -n 1 "$dir/server.log" >&2 && exit 1; }
  sleep 0.5
done
if [[ ! -s $dir/job ]]; then
  tandem submit "$@" --set workers="$SLURM_NTASKS" >"$dir/job"
fi
job=$(<"$dir/job")
if tandem status "$job" --json | grep -E '"state": "(FAILED|CANCELLED)"' >/dev/null; then
  tandem resume "$job" >/dev/null
fi
tandem status "$job" --watch >/dev/null &
watch=$!
# With no worker left, the job would hold the allocation until its time is up.
wait -n "$watch" "$workers" || true
kill "$watch" 2>/dev/null || true
tandem status "$job"
tandem status "$job" --json | grep '"state": "SUCCEEDED"' >/dev/null
tandem export "$job" --out "$dir"

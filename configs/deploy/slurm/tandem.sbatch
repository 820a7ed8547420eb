#!/usr/bin/env bash
# Trains one job on a cluster that lasts for the allocation: a server on the first node, and a worker
# for each task, with TLS. From a folder that all nodes share, with `tandem` on the PATH:
#
#   sbatch --nodes 2 --ntasks 4 tandem.sbatch JOB.txtpb [--set PATH=VALUE]...
#
# Data paths start at that folder. The model and the logs go to tandem-JOBID/, and an allocation that
# is requeued goes on from its checkpoint.
#
#SBATCH --job-name=tandem
#SBATCH --ntasks=2
#SBATCH --requeue
set -euo pipefail

dir=$PWD/tandem-$SLURM_JOB_ID
cluster=$dir/cluster-${SLURM_RESTART_COUNT:-0}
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
trap 'kill "$workers" "$server" 2>/dev/null || true; wait' EXIT

until tandem ping 2>/dev/null; do
  kill -0 "$server" 2>/dev/null || { tail -n 1 "$dir/server.log" >&2 && exit 1; }
  sleep 0.5
done
if [[ ! -s $dir/job ]]; then
  tandem submit "$@" --set workers="$SLURM_NTASKS" >"$dir/job"
fi
job=$(<"$dir/job")
tandem status "$job" --watch >/dev/null &
watch=$!
# With no worker left, the job would hold the allocation until its time is up.
wait -n "$watch" "$workers" || true
kill "$watch" 2>/dev/null || true
tandem status "$job"
tandem status "$job" --json | grep '"state": "SUCCEEDED"' >/dev/null
tandem export "$job" --out "$dir"

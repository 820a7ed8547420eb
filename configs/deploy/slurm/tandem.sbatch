#!/usr/bin/env bash
# Trains one job on a cluster that lasts for the allocation: a server on the first node, and a worker
# for each task, with TLS. From a folder that all nodes share, with `tandem` on the PATH:
#
#   sbatch --nodes 2 --ntasks 4 tandem.sbatch JOB.txtpb [--set PATH=VALUE]...
#
# Data paths start at that folder. The model and the logs go to tandem-JOB-HASH/. At a preemption and
# at the time limit the job stores a checkpoint, is requeued, and goes on. After scancel, or with
# --no-requeue, the same command goes on from the checkpoint.
#
#SBATCH --job-name=tandem
#SBATCH --ntasks=2
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -euo pipefail
warned=false
trap 'warned=true' USR1

# A requeued job finds its folder by a mark, since its job file may have been edited meanwhile.
marks=("$PWD"/tandem-*/"slurm-$SLURM_JOB_ID")
if [[ ${SLURM_RESTART_COUNT:-0} != 0 && -e ${marks[0]} ]]; then
  dir=${marks[0]%/*}
else
  hash=$({ cat "${1:?name the job file}" && printf '%s\0' "${@:2}" "$SLURM_NTASKS"; } | sha256sum | cut -c 1-8)
  dir=$PWD/tandem-$(basename "$1" .txtpb)-$hash
fi
# After a requeue at the time limit, the mark holds the round at which that allocation began.
mark=$dir/slurm-$SLURM_JOB_ID
cluster=$dir/cluster-$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}
umask 077
host=${SLURMD_NODENAME:?}
address=$(scontrol show node "$host" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
threads=${SLURM_CPUS_PER_TASK:-1}
port=$((20000 + SLURM_JOB_ID % 10000))
tandem init --hosts "$address" --port "$port" --cluster "$cluster" >/dev/null
export TANDEM_COORDINATOR=$address:$port TANDEM_CREDENTIALS=$cluster/admin
tandem issue --cluster "$cluster" --role worker "$cluster/worker" >/dev/null
touch "$mark"

tandem-server --config "$cluster/hosts/$address/server/server.txtpb" \
  --set state_dir="$dir/state" --set 'http=""' 2>>"$dir/server.log" &
server=$!
srun --cpus-per-task="$threads" --kill-on-bad-exit=0 --error="$dir/worker-%t.log" --open-mode=append \
  tandem-worker --config "$cluster/worker/worker.txtpb" \
  --set data_root="$PWD" --set threads="$threads" &
workers=$!

slurm_facts() { scontrol show job "$SLURM_JOB_ID" | grep -E '^ *(JobState|Preempt[A-Za-z]*)=' || true; }

# Slurm requeues only a job that it ends for a preemption. One that reaches its time limit, or that
# exits within a partition's GraceTime, has to ask. A job that scancel has ended is not RUNNING.
requeue_if_interrupted() {
  local facts
  facts=$(slurm_facts)
  if [[ $facts == *JobState=RUNNING* && $facts == *PreemptTime=[0-9]* ]]; then
    echo "The job is preempted, and asks to be requeued." >&2
  elif [[ -n ${first_round:-} ]] &&
    [[ $facts == *Reason=TimeLimit* || ($facts == *JobState=RUNNING* && $warned == true) ]]; then
    echo "The job is at its time limit, and asks to be requeued." >&2
    echo "$first_round" >"$mark"
  else
    return 0
  fi
  scontrol requeue "$SLURM_JOB_ID" || echo "To go on, give the same sbatch command again." >&2
}

# The server stays until the job has a checkpoint. Its workers go after it, since srun kills them.
stop() {
  local status=$?
  trap '' TERM USR1
  if [[ -n ${watch:-} ]]; then kill "$watch" 2>/dev/null || true; fi
  # When Slurm ends a job it signals the server itself, and a second signal would lose the checkpoint.
  if [[ $(slurm_facts) != *JobState=COMPLETING* ]]; then kill "$server" 2>/dev/null || true; fi
  wait "$server" || true
  kill "$workers" 2>/dev/null || true
  wait
  rm -rf "$cluster" || true
  if ((status != 0)); then requeue_if_interrupted; fi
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
field() { tandem status "$job" --json | sed -nE "s/^ *\"$1\": \"?([A-Z0-9]+)\"?,?$/\1/p" | sed -n 1p; }
state=$(field state)
round=$(field checkpoint_round)
round=${round:-0}
previous_round=$(<"$mark")
: >"$mark"
if [[ $state != SUCCEEDED && $previous_round == "$round" ]]; then
  echo "The last allocation stored no new checkpoint. Raise --time, or the warning in --signal." >&2
  exit 1
fi
first_round=$round
echo "Job $job starts from round $first_round, in $dir." >&2
if [[ $state == FAILED || $state == CANCELLED ]]; then tandem resume "$job" >/dev/null; fi
tandem status "$job" --watch >/dev/null &
watch=$!
# With no worker left, the job would hold the allocation until its time is up. The warning of the
# time limit ends this wait too.
$warned || wait -n "$watch" "$workers" || true
kill "$watch" 2>/dev/null || true
tandem status "$job"
[[ $(field state) == SUCCEEDED ]]
tandem export "$job" --out "$dir"

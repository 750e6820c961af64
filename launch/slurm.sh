#!/usr/bin/env bash
# A SLURM job that saves before its time is up, requeues itself, and resumes. With GPUs, ask for
# one task for each, which is what JAX assumes under SLURM:
#   sbatch --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 --cpus-per-task=8 --time=4:00:00 \
#     launch/slurm.sh --config default --data SRC --workdir RUN
# SRC and RUN must be on a file system that all nodes share.
#SBATCH --job-name=alexnet
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -uo pipefail

# Pre-emption sends the tasks SIGTERM by itself. For the time limit, this does.
out_of_time=0
trap 'out_of_time=1; scancel --signal=TERM "$SLURM_JOB_ID"' USR1

srun "${PYTHON:-python3}" -m alexnet_jax.main --distributed "$@" &
step=$!
while kill -0 "$step" 2>/dev/null; do wait "$step"; done
wait "$step"
status=$?

if ((out_of_time && status != 0)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"

#!/usr/bin/env bash
# A SLURM job that saves before its time is up, requeues itself, and resumes. Ask for one task for
# each GPU, which is what JAX assumes under SLURM:
#   sbatch --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 --cpus-per-task=8 --time=4:00:00 \
#     launch/slurm.sh --config default --data SRC --workdir RUN
# SRC and RUN must be in a bucket, or on a file system that all nodes share.
# To train without GPUs, submit with JAX_PLATFORMS=cpu.
#SBATCH --job-name=alexnet
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -uo pipefail

# Fail if there is no GPU, where JAX would carry on with the CPU.
export JAX_PLATFORMS=${JAX_PLATFORMS:-cuda}

# The job ends when this script does, so it has to outlast the save. Without --batch or --full,
# scancel signals the tasks alone.
out_of_time=0
trap 'scancel --signal=TERM "$SLURM_JOB_ID"' TERM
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

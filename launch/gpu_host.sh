#!/usr/bin/env bash
# One process for all of this host's GPUs, or for those in CUDA_VISIBLE_DEVICES:
#   launch/gpu_host.sh --config default --data SRC --workdir RUN
# Install with the `cuda` extra first.
set -euo pipefail

# Fail if there is no GPU, where JAX would carry on with the CPU.
export JAX_PLATFORMS=cuda
exec "${PYTHON:-python3}" -m alexnet_jax.main "$@"

#!/usr/bin/env bash
# The same command on every host of a Cloud TPU slice:
#   launch/tpu.sh NAME ZONE --config default --data SRC --workdir RUN
# Each host needs the package with its `tpu` extra. SRC and RUN must be mounted on all of them, RUN
# on a POSIX file system such as Filestore. After a pre-emption, run this again to resume.
set -euo pipefail

name=${1:?usage: launch/tpu.sh NAME ZONE [training arguments]}
zone=${2:?usage: launch/tpu.sh NAME ZONE [training arguments]}
shift 2
# Quoted, so that the remote shell takes each argument as it is.
command=$(printf '%q ' "${PYTHON:-python3}" -m alexnet_jax.main --distributed "$@")
exec gcloud compute tpus tpu-vm ssh "$name" --zone="$zone" --worker=all --command="$command"

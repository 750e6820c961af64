#!/usr/bin/env bash
# Several processes on this machine, over loopback:
#   launch/local.sh 2 --config default --data SRC --workdir RUN
# On a CPU the processes share out the mesh's devices. With GPUS_EACH=N, each takes its own N GPUs.
set -euo pipefail

processes=${1:?usage: launch/local.sh PROCESSES [training arguments]}
shift
python=${PYTHON:-python3}
port=$("$python" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')

pids=()
trap 'kill -TERM "${pids[@]}" 2>/dev/null || true' TERM INT
for ((id = 0; id < processes; id++)); do
  if [[ -n ${GPUS_EACH:-} ]]; then
    JAX_LOCAL_DEVICE_IDS=$(seq -s, $((id * GPUS_EACH)) $((id * GPUS_EACH + GPUS_EACH - 1)))
    export JAX_LOCAL_DEVICE_IDS
  fi
  "$python" -m alexnet_jax.main "$@" \
    --coordinator "127.0.0.1:$port" --processes "$processes" --process-id "$id" &
  pids+=($!)
done

status=0
for pid in "${pids[@]}"; do
  # A signal ends `wait` early, while the process is still saving.
  while kill -0 "$pid" 2>/dev/null; do wait "$pid" || true; done
  wait "$pid" || status=$?
done
exit "$status"

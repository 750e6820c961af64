#!/usr/bin/env bash
# The correctness tests, then the training benchmark beside PyTorch, sized for ten minutes on a GPU
# host that has JAX and PyTorch but no network. From the checkout:
#   python3 -m pip list --format=freeze >has.txt     # On the host. Optional.
#   benchmarks/gpu.sh download wheels 3.12 has.txt   # With a network: what that Python lacks.
#   benchmarks/gpu.sh run wheels                     # On the host. Without a GPU it runs on the CPU.
set -euo pipefail

python=${PYTHON:-python3}
wheels=${2:?usage: benchmarks/gpu.sh download WHEELS PYTHON_VERSION [HOST_LIST] | run WHEELS}

if [[ $1 == download ]]; then exec "$python" benchmarks/wheels.py "${@:2}"; fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
if compgen -G "$wheels/*.whl" >/dev/null; then
  "$python" -m pip install --quiet --no-index --no-deps --target "$scratch/site" "$wheels"/*.whl
fi
export PYTHONPATH="$PWD:$scratch/site" XLA_PYTHON_CLIENT_PREALLOCATE=false

if "$python" -c 'import jax, sys; print(jax.devices()); sys.exit(jax.default_backend() == "cpu")'; then
  size=(--precisions bfloat16 --batch-sizes 128 --images 128000) images=2000
else
  size=(--precisions float32 --batch-sizes 16 --images 160) images=150
fi

status=0 # With XLA_FLAGS set, even to nothing, the tests compile as users' programs do.
XLA_FLAGS=${XLA_FLAGS:-} "$python" -m pytest -q tests/ops tests/model tests/training/test_train.py \
  -k 'not test_train.py or loss_falls or dispatch or bfloat16 or every_mesh' || status=$?

"$python" -c 'import pathlib, sys; from alexnet_jax.data.sources.shapes import write_shapes
write_shapes(pathlib.Path(sys.argv[1]), int(sys.argv[2]), 4)' "$scratch/shapes" "$images"
"$python" -m alexnet_jax.main prepare --data "$scratch/shapes" --out "$scratch/raw" --format raw
"$python" -m benchmarks --only training --data "$scratch/raw" --rounds 1 "${size[@]}"
"$python" -m benchmarks.feeding "$scratch/raw"
exit "$status"

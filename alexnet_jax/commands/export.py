"""`alexnet export`"""

import argparse
import logging

from alexnet_jax import files
from alexnet_jax.errors import UserError
from alexnet_jax.interop import to_onnx, to_safetensors, to_torch
from alexnet_jax.run.weights import read_weights

_log = logging.getLogger(__name__)

_WRITERS = {"onnx": to_onnx.write, "safetensors": to_safetensors.write, "torch": to_torch.write}


def run(args: argparse.Namespace) -> int:
    if args.out.exists():
        raise UserError(f"{args.out} exists: export to another name")
    description, params, _ = read_weights(args.checkpoint, args.step)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    with files.replacing(args.out) as partial:
        _WRITERS[args.format](description, params, partial)
    _log.info("Wrote %s.", args.out)
    return 0

"""`alexnet import`"""

import argparse
import logging

from alexnet_jax.errors import UserError
from alexnet_jax.run.importing import from_onnx, from_safetensors, from_torchvision
from alexnet_jax.run.weights import write_run

_log = logging.getLogger(__name__)

_READERS = {
    "onnx": from_onnx.read,
    "safetensors": from_safetensors.read,
    "torchvision": from_torchvision.read,
}


def run(args: argparse.Namespace) -> int:
    (kind,) = (kind for kind in _READERS if getattr(args, kind))
    if not (source := getattr(args, kind)).is_file():
        raise UserError(f"there is no file {source}")
    write_run(args.out, *_READERS[kind](source, args.classes))
    _log.info("Ready: use it with --checkpoint %s", args.out)
    return 0

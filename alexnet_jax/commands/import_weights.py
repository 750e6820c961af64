"""`alexnet import`"""

import argparse
import logging

from alexnet_jax.errors import UserError
from alexnet_jax.interop import from_torchvision, safetensors_file
from alexnet_jax.run.weights import write_run

_log = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> int:
    if not (source := args.torchvision or args.safetensors).is_file():
        raise UserError(f"there is no file {source}")
    if args.safetensors and args.classes:
        raise UserError("--classes goes with --torchvision: an exported net has its own")
    if args.torchvision:
        description, params = from_torchvision.read(source, args.classes)
    else:
        description, params = safetensors_file.read(source)
    write_run(args.out, description, params)
    _log.info("Ready: use it with --checkpoint %s", args.out)
    return 0

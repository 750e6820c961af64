"""`alexnet prepare`"""

import argparse
import logging

from alexnet_jax.data.sources.opening import open_dataset
from alexnet_jax.data.sources.preparing import prepare
from alexnet_jax.errors import UserError
from alexnet_jax.locations import location

_log = logging.getLogger(__name__)

_MAX_SIZE = 1024


def run(args: argparse.Namespace) -> int:
    if args.size > _MAX_SIZE:
        raise UserError(f"--size must be at most {_MAX_SIZE}")
    out = location(args.out)
    prepare(open_dataset(args.data, args.size), out, args.size, args.format, args.fit)
    _log.info("Ready: train with --data %s", args.out)
    return 0

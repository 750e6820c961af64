"""`alexnet features`"""

import argparse
import logging

from alexnet_jax.data.sources.listing import expand
from alexnet_jax.inference.feature_files import write_features
from alexnet_jax.inference.net import load
from alexnet_jax.inference.readout import Readout

_log = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> int:
    paths, layers = expand(args.images), tuple(name.strip() for name in args.layers.split(","))
    readout = Readout(layers, args.before_activation, args.tower, args.pool)
    net = load(args.checkpoint, args.step, args.precision)
    rows, problems = write_features(net, paths, readout, args.out, args.fit, args.lesion)
    for problem in problems:
        _log.error("error: %s", problem)
    _log.info("Wrote %d rows into %s.", rows, args.out)
    return 1 if problems else 0

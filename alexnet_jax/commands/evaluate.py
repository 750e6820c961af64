"""`alexnet evaluate`"""

import argparse
import json
import logging

from alexnet_jax.errors import UserError
from alexnet_jax.inference.ensemble import Ensemble
from alexnet_jax.inference.net import load
from alexnet_jax.model.scores import Scores

_log = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> int:
    ensemble = Ensemble([load(run, args.step) for run in args.checkpoint], args.ten_crop)
    examples = ensemble.validation_set(args.data)
    scores, problems = ensemble.evaluate(examples)
    for problem in problems:
        _log.warning("Cannot read %s", problem)
    if scores.images and args.json:
        errors = {name: value for name, value in scores.means().items() if name != "loss"}
        print(json.dumps({"images": scores.images, **errors}))
    elif scores.images:
        print_scores(scores)
    if problems:
        raise UserError(
            f"{len(problems)} of {len(examples)} images could not be read, and were not scored"
        )
    return 0


def print_scores(scores: Scores) -> None:
    means = scores.means()
    print(
        f"{scores.images:,} images: top-1 error {means['top1_error']:.2%}, "
        f"top-5 error {means['top5_error']:.2%}"
    )

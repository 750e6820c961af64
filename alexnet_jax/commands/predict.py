"""`alexnet predict`"""

import argparse
import json
import logging

from alexnet_jax.data.sources.listing import expand
from alexnet_jax.inference.ensemble import Ensemble
from alexnet_jax.inference.net import Prediction, load

_log = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> int:
    paths, status = expand(args.images), 0
    ensemble = Ensemble(
        [load(run, args.step, args.precision) for run in args.checkpoint],
        args.ten_crop,
        args.lesion,
    )
    for path, result in ensemble.predict(paths, args.top):
        if isinstance(result, str):
            _log.error("error: %s", result)
            status = 1
        elif args.json:
            rows = [{k: v for k, v in row._asdict().items() if v is not None} for row in result]
            print(json.dumps({"path": path, "predictions": rows}))
        else:
            print_predictions(path, result)
    return status


def print_predictions(title: str, predictions: list[Prediction]) -> None:
    print(title)
    for label, probability, name in predictions:
        print(f"  {probability:6.1%}  {label}" + (f" ({name})" if name else ""))

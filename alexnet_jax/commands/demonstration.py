"""`alexnet` without --data: train on generated shapes, then restore, evaluate and predict."""

import argparse
import logging
import shlex
import tempfile
from pathlib import Path

from alexnet_jax.commands import evaluate, predict
from alexnet_jax.config import load_config
from alexnet_jax.data.sources.shapes import write_shapes
from alexnet_jax.inference.ensemble import Ensemble
from alexnet_jax.inference.net import load
from alexnet_jax.training.train import train

_log = logging.getLogger(__name__)

# So short a run has to start gently and end at a low rate.
_SHORT = {
    "batch_size": 32,
    "epochs": 3,
    "log_every": 5,
    "keep_checkpoints": 1,
    "optimizer.learning_rate": 0.002,
    "schedule.kind": "cosine",
    "schedule.warmup": 0.2,
}


def demonstrate(args: argparse.Namespace) -> int:
    _log.info("No --data was given, so this is a demonstration, on generated pictures of shapes.")
    run = args.workdir or Path("runs", f"demonstration-{Path(args.config).stem}")
    with tempfile.TemporaryDirectory() as folder:
        write_shapes(Path(folder), train=160, validation=16)
        train(load_config(args.config, _SHORT | args.overrides), folder, run, profile=args.profile)
        ensemble = Ensemble([load(run)])
        chosen = ensemble.choose(folder)
        evaluate.print_scores(chosen, ensemble.evaluate(chosen.examples))
        examples = sorted(map(str, Path(folder, "val").glob("*/0.bmp")))
        for path, predictions in ensemble.predict(examples, top=2):
            assert not isinstance(predictions, str)
            predict.print_predictions(
                f"A {Path(path).parent.name} that it has not seen", predictions
            )
    print("\nTo train on your own photos, with a folder for each class:")
    config = shlex.quote(args.config)
    print(f"  python -m alexnet_jax.main --config {config} --data PHOTOS --workdir RUN")
    return 0

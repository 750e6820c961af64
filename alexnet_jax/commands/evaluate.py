"""`alexnet evaluate`"""

import argparse
import csv
import json
import logging
from pathlib import Path
from typing import Any

from alexnet_jax import files
from alexnet_jax.errors import UserError
from alexnet_jax.inference.choosing import Chosen
from alexnet_jax.inference.ensemble import Ensemble
from alexnet_jax.inference.evaluation import Evaluation
from alexnet_jax.inference.net import load

_log = logging.getLogger(__name__)

_MOST_CLASSES_SHOWN = 10


def run(args: argparse.Namespace) -> int:
    if args.per_image and args.per_image.exists():
        raise UserError(f"{args.per_image} exists already: choose another name")
    ensemble = Ensemble(
        [load(run, args.step, args.precision) for run in args.checkpoint],
        args.ten_crop,
        args.lesion,
    )
    chosen = ensemble.choose(args.data, args.split)
    if args.json:
        _log.info("%s", _which(chosen))
    found = ensemble.evaluate(chosen.examples)
    for problem in found.problems:
        _log.warning("Cannot read %s", problem)
    if found.images and args.json:
        print(json.dumps(_summary(chosen, found)))
    elif found.images:
        print_scores(chosen, found)
        _print_classes(found, ensemble.names)
    if args.per_image:
        _write_per_image(args.per_image, chosen, found)
    if found.problems:
        raise UserError(
            f"{len(found.problems)} of {len(chosen.examples)} images could not be read, "
            "and were not scored"
        )
    return 0


def print_scores(chosen: Chosen, found: Evaluation) -> None:
    low, high = found.top1_interval()
    top5 = f", top-5 error {found.error(5):.2%}" if len(found.classes) > 5 else ""
    print(
        f"{found.images:,} images: top-1 error {found.error(1):.2%}{top5}\n"
        f"The top-1 error's 95% interval is {low:.2%} to {high:.2%}. "
        f"With each class counting equally, it is {found.balanced_error():.2%}.\n"
        f"{_which(chosen)}"
    )


def _which(chosen: Chosen) -> str:
    return f"Scored ({chosen.split}): {chosen.account}."


def _summary(chosen: Chosen, found: Evaluation) -> dict[str, Any]:
    return {
        "images": found.images,
        "top1_error": found.error(1),
        "top5_error": found.error(5),
        "split": chosen.split,
        "top1_interval": found.top1_interval(),
        "balanced_error": found.balanced_error(),
        "per_class": found.per_class(),
    }


def _print_classes(found: Evaluation, names: dict[str, str]) -> None:
    worst = (present := found.worst_classes())[:_MOST_CLASSES_SHOWN]
    print("\nimages  recall  precision  class")
    for label, row in worst:
        name = f"{label} ({names[label]})" if label in names else label
        precision = "-" if row["precision"] is None else f"{row['precision']:.1%}"
        shown = name if name.isprintable() else ascii(name)
        print(f"{row['images']:>6}  {row['recall']:>6.1%}  {precision:>9}  {shown}")
    if len(worst) < len(present):
        print(f"These are the worst {len(worst)} of {len(present):,} classes; --json has all.")


def _write_per_image(path: Path, chosen: Chosen, found: Evaluation) -> None:
    """A row for each image that was scored. The byte-order mark tells Excel that it is UTF-8."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "x", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        table = csv.writer(file)
        table.writerow(("path", "label", "prediction", "probability", "correct"))
        for index in found.read.nonzero()[0].tolist():
            label, guess = found.classes[found.labels[index]], found.classes[found.guesses[index]]
            texts = map(files.as_text_cell, (chosen.examples.name(index), label, guess))
            table.writerow((*texts, f"{found.probabilities[index]:.6f}", int(label == guess)))

"""The paper's Figure 1: how soon a four-layer net gets its training error down to 25%.

As there, the net starts from small weights, reads unscaled pixels and has no regularisation. It is
trained here on the product's core, since the trainer never scores its own training images.
"""

import functools
import json
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

import alexnet_jax as ax
from alexnet_jax import files
from alexnet_jax.data.images.decode import Framing
from alexnet_jax.data.pipeline import EpochOrder
from alexnet_jax.data.preprocessing import centre_crop
from alexnet_jax.data.sources.opening import open_dataset
from experiments.runs import Setting

GOAL, MOST_EPOCHS = 0.25, 40
_FIRST_RATE = 0.002
_SIZE, _CROP, _BATCH = 32, 24, 128
_SAMPLE, _SCORES_AN_EPOCH = 2048, 4  # Always the same training images, so the curve does not dip.

Curve = list[tuple[float, float]]  # Epochs, and the training error by then.


def at_best_rate(
    setting: Setting, activation: str, seeds: Sequence[int]
) -> tuple[float, list[Curve]]:
    """The rate that is best for the first seed, and each seed's curve at that rate."""
    rate = best_rate(lambda rate, most: curve(setting, activation, rate, seeds[0], most))
    return rate, [curve(setting, activation, rate, seed, MOST_EPOCHS) for seed in seeds]


def best_rate(trial: Callable[[float, float], Curve]) -> float:
    """Doubles or halves the rate while that helps. A trial ends once it is behind the best."""
    rate, best = _FIRST_RATE, trial(_FIRST_RATE, MOST_EPOCHS)
    for factor in (2, 0.5):
        while _rank(other := trial(rate * factor, epochs_to_goal(best))) < _rank(best):
            rate, best = rate * factor, other
        if rate != _FIRST_RATE:
            break
    return rate


def epochs_to_goal(points: Curve) -> float:
    """`MOST_EPOCHS` if it never got there."""
    return next((epochs for epochs, error in points if error <= GOAL), MOST_EPOCHS)


def _rank(points: Curve) -> tuple[float, float]:
    return epochs_to_goal(points), min(error for _, error in points)


def curve(setting: Setting, activation: str, rate: float, seed: int, most: float) -> Curve:
    """Until the goal, `most` epochs or a loss that is not finite. It is computed only once."""
    kept = setting.out / "activations" / f"{activation}-{rate}-seed{seed}.json"
    found: dict[str, Any] = {"data": setting.data, "most": 0}
    if kept.exists():
        found = json.loads(kept.read_text())
    if found["data"] != setting.data:
        raise ax.UserError(f"{kept} is from other data: choose another --out")
    if found["most"] < most and not (found["most"] and found["curve"][-1][1] <= GOAL):
        found |= {"most": most, "curve": _train(setting.data, activation, rate, seed, most)}
        kept.parent.mkdir(parents=True, exist_ok=True)
        files.write_json(kept, found, indent=None)
    return [(epochs, error) for epochs, error in found["curve"]]


def _train(data: str, activation: str, rate: float, seed: int, most: float) -> Curve:
    images, labels = _training_set(data)
    net = ax.Architecture.from_table(
        "cifar", int(labels.max()) + 1, use_lrn=False, crop=_CROP, activation=activation
    )
    model, key = (
        ax.AlexNet(net, initializer=ax.Initializer(middle_std=0.01, bias=0.0)),
        jax.random.key(seed),
    )
    state = ax.create_state(model, ax.paper_sgd(rate, weight_decay=0.0), ax.make_mesh(), key)
    order = EpochOrder(len(images), _BATCH, seed)
    sample = np.resize(np.random.default_rng(0).permutation(len(images))[:_SAMPLE], _SAMPLE)
    points: Curve = []
    step = 0
    for scores in range(round(most * _SCORES_AN_EPOCH) + 1):
        while step < scores * order.steps_per_epoch // _SCORES_AN_EPOCH:
            rows = order.indices(step)
            state, _ = ax.train_step(state, images[rows], np.where(rows < 0, -1, labels[rows]), key)
            step += 1
        metrics: Any = [
            ax.eval_step(state, images[r], labels[r]) for r in sample.reshape(-1, _BATCH)
        ]
        loss, error = np.mean([(m["loss"], m["top1_error"]) for m in metrics], 0).tolist()
        points.append((scores / _SCORES_AN_EPOCH, error))
        if error <= GOAL or not math.isfinite(loss):
            break
    return points


@functools.cache
def _training_set(data: str) -> tuple[np.ndarray, np.ndarray]:
    """Central crops, less their mean, and the labels."""
    examples = open_dataset(data, _SIZE).train
    if not examples:
        raise ax.UserError(f"{data} has no training split")
    batch = examples.load(np.arange(len(examples)), Framing(_SIZE))
    crops = centre_crop(batch.images, _CROP)
    return crops - crops.mean((0, 1, 2)).astype(np.float32), batch.labels


def plot(curves: Mapping[str, Sequence[Curve]], path: Path) -> None:
    figure = Figure(figsize=(5.5, 3.5), layout="constrained")
    axes = figure.add_subplot(xlabel="Epochs", ylabel="Training error", ylim=(0, 0.92))
    for number, (name, seeds) in enumerate(curves.items()):
        for points in seeds:
            (line,) = axes.plot(*np.transpose(points), color=f"C{number}", linewidth=1)
        line.set_label(name)
    axes.axhline(GOAL, color="grey", linestyle=":")
    axes.legend()
    figure.savefig(path, dpi=110)

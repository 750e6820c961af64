"""What the paper claims, and the two variants that put each claim to the test."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from experiments import activations
from experiments.runs import Setting

# The paper's recipe at a size that two cores can repeat. A quarter of the inputs to a unit takes
# twice the deviation; a short run needs a rate that ends at zero.
SMALL = {
    "model.width": 0.25,
    "input.size": 110,
    "input.crop": 96,
    "init.std": 0.02,
    "init.middle_std": 0.06,
    "init.bias_classes": 0,  # The paper's biases of 1, which the warm-up makes safe.
    "epochs": 24,
    "schedule.kind": "cosine",
    "schedule.warmup": 0.05,
}
CIFAR = {"epochs": 6}

# Dropout is a cure for overfitting, which takes a longer run and, at this size, plain images.
_OVERFITTING = {"epochs": 32, "augment.crop": False, "augment.flip": False}


class Measured(NamedTuple):
    variant: str
    values: list[float]  # One for each seed; lower is better.
    curves: Sequence[activations.Curve] = ()


Measure = Callable[[Setting, Sequence[int]], Measured]


@dataclasses.dataclass(frozen=True)
class Claim:
    """That the paper's `choice` does better than the `alternative`."""

    title: str
    published: str
    choice: Measure
    alternative: Measure
    on_cifar: bool = False
    unit: str = "top-1 error, %"


def error(variant: str, changes: dict[str, Any] | None = None, ten_crop: bool = False) -> Measure:
    def measure(setting: Setting, seeds: Sequence[int]) -> Measured:
        runs = [setting.train(changes or {}, seed) for seed in seeds]
        return Measured(variant, [setting.error([run], ten_crop) for run in runs])

    return measure


def error_of_pairs(setting: Setting, seeds: Sequence[int]) -> Measured:
    """Each seed's net with the next one's."""
    runs = [setting.train({}, seed) for seed in seeds]
    pairs = zip(runs, runs[1:] + runs[:1], strict=True)
    return Measured("two nets", [setting.error(pair) for pair in pairs])


def epochs_at_best_rate(activation: str) -> Measure:
    def measure(setting: Setting, seeds: Sequence[int]) -> Measured:
        rate, curves = activations.at_best_rate(setting, activation, seeds)
        epochs = [activations.epochs_to_goal(curve) for curve in curves]
        return Measured(f"{activation} at rate {rate}", epochs, curves)

    return measure


CLAIMS = {
    "relu": Claim(
        "ReLU, §3.1",
        "6 times sooner",
        epochs_at_best_rate("relu"),
        epochs_at_best_rate("tanh"),
        on_cifar=True,
        unit="epochs to 25% training error",
    ),
    "lrn": Claim(
        "LRN, §3.3", "2 points", error("with"), error("without", {"model.lrn": False}), True
    ),
    "pooling": Claim(
        "Overlapping pooling, §3.4",
        "0.4 points",
        error("3×3"),
        error("2×2", {"model.pool_window": 2}),
    ),
    "half": Claim(
        "Two GPUs, §3.2", "1.7 points", error("two towers"), error("half", {"model.table": "half"})
    ),
    "merged": Claim(
        "Restricted connections, §3.2",
        "no figure",
        error("two towers"),
        error("merged", {"model.table": "merged"}),
    ),
    "crops": Claim(
        "Crops and flips, §4.1",
        "much less overfitting",
        error("with"),
        error("without", {"augment.crop": False, "augment.flip": False}),
    ),
    "lighting": Claim(
        "Lighting, §4.1", "over 1 point", error("with"), error("without", {"augment.lighting": 0.0})
    ),
    "dropout": Claim(
        "Dropout, §4.2",
        "much less overfitting",
        error("with", _OVERFITTING),
        error("without", _OVERFITTING | {"model.dropout": 0.0}),
    ),
    "ten-crop": Claim(
        "Ten crops, §6", "1.5 points", error("ten crops", ten_crop=True), error("one crop")
    ),
    "ensemble": Claim("Ensemble, §6", "2.6 points for five nets", error_of_pairs, error("one net")),
}

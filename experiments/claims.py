"""What the paper claims, and the two variants that put each claim to the test."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from experiments.runs import Setting, steps_to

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

# As in the paper's Figure 1, no regularisation. Scaled input keeps tanh from starting saturated.
_BARE = {
    "model.lrn": False,
    "augment.crop": False,
    "augment.flip": False,
    "optimizer.weight_decay": 0.0,
    "input.scale": True,
    "init.scheme": "he",
    "schedule.kind": "steps",
    "schedule.warmup": 0.0,
    "epochs": 25,
}
_RATES = (0.02, 0.01, 0.04, 0.005)  # Likeliest first: a rate is given up once it is behind.
_TRAINING_ERROR, _STEPS_AT_A_TIME, _MOST_STEPS = 0.25, 1000, 9000


class Measured(NamedTuple):
    variant: str
    values: list[float]  # One for each seed; lower is better.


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


def steps_at_best_rate(activation: str) -> Measure:
    """The first seed chooses the rate."""

    def measure(setting: Setting, seeds: Sequence[int]) -> Measured:
        bare = dataclasses.replace(setting, fields={**setting.fields, **_BARE})

        def steps(rate: float, seed: int, most: int = _MOST_STEPS) -> int:
            changes = {"model.activation": activation, "optimizer.learning_rate": rate}
            for until in (*range(_STEPS_AT_A_TIME, most, _STEPS_AT_A_TIME), most):
                if found := steps_to(bare.train(changes, seed, until), _TRAINING_ERROR):
                    return found
            return _MOST_STEPS

        found: dict[float, int] = {}
        for rate in _RATES:
            found[rate] = steps(rate, seeds[0], min(found.values(), default=_MOST_STEPS))
        best = min(found, key=found.__getitem__)
        return Measured(f"{activation} at rate {best}", [steps(best, seed) for seed in seeds])

    return measure


CLAIMS = {
    "relu": Claim(
        "ReLU, §3.1",
        "6 times sooner",
        steps_at_best_rate("relu"),
        steps_at_best_rate("tanh"),
        on_cifar=True,
        unit="steps to 25% training error",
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
        error("with"),
        error("without", {"model.dropout": 0.0}),
    ),
    "ten-crop": Claim(
        "Ten crops, §6", "1.5 points", error("ten crops", ten_crop=True), error("one crop")
    ),
    "ensemble": Claim("Ensemble, §6", "2.6 points for five nets", error_of_pairs, error("one net")),
}

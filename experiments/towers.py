"""Whether one tower is for colour and the other is not (paper §6.1), in each of some runs."""

import argparse
import sys
from typing import NamedTuple

import numpy as np

import alexnet_jax
from alexnet_jax.figures.of_run import colour_selectivity

_SPLITS = 9999


class Specialisation(NamedTuple):
    towers: tuple[float, float]  # Each one's mean colour selectivity.
    chance: float  # Their difference is at most this in 95% of random splits of the same kernels.
    p: float  # The share of those splits that differ as much as the towers do.


def specialisation(kernels: np.ndarray) -> Specialisation:
    """For the first layer's [size, size, 3, kernels], of which each tower has half."""
    each = colour_selectivity(np.asarray(kernels, np.float64))
    shuffled = np.random.default_rng(0).permuted(np.tile(each, (_SPLITS, 1)), axis=1)
    means = np.vstack([each, shuffled]).reshape(1 + _SPLITS, 2, -1).mean(2)
    gaps = abs(means[:, 0] - means[:, 1])
    return Specialisation(tuple(means[0]), float(np.quantile(gaps, 0.95)), np.mean(gaps >= gaps[0]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.towers", description=__doc__)
    parser.add_argument("runs", metavar="RUN", nargs="+")
    runs = parser.parse_args().runs
    print("| Run | The towers | Their difference | By chance | p |\n|---|---|---|---|---|")
    for run in runs:
        net = alexnet_jax.load(run, "latest")
        if (layers := net.description.architecture).towers != 2:
            raise alexnet_jax.UserError(f"{run} does not have two towers")
        (one, other), chance, p = specialisation(net.params[layers.convs[0].name]["kernel"])
        print(
            f"| {run} | {one:.2f}, {other:.2f} | {abs(one - other):.2f} | {chance:.2f} | {p:.4f} |"
        )


if __name__ == "__main__":
    try:
        main()
    except alexnet_jax.UserError as error:
        sys.exit(f"error: {error}")

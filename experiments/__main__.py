"""Tests the paper's claims over seeds, and writes table.md and plots. It can be resumed."""

import argparse
import sys
from pathlib import Path

from alexnet_jax import UserError
from experiments import activations, results
from experiments.claims import CIFAR, CLAIMS, SMALL
from experiments.runs import Setting

_ONE_DEVICE = {"mesh.data": 1, "mesh.model": 1}  # Nets this small gain nothing from a second.


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments", description=__doc__)
    parser.add_argument("--cifar", metavar="SRC", help="CIFAR-10, for the claims on ReLU and LRN")
    photos = parser.add_mutually_exclusive_group()
    photos.add_argument("--small", metavar="SRC", help="Imagenette, for the others, scaled down")
    photos.add_argument("--data", metavar="SRC", help="ImageNet, for the others at full size")
    parser.add_argument("--only", nargs="+", choices=CLAIMS, help="default: all that have data")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("runs/experiments"))
    args = parser.parse_args()

    cifar = args.cifar and Setting(args.cifar, "cifar", CIFAR | _ONE_DEVICE, args.out / "cifar")
    imagenet = args.data and Setting(args.data, "default", {}, args.out / "full")
    small = args.small and Setting(args.small, "default", SMALL | _ONE_DEVICE, args.out / "small")
    settings = {name: cifar if c.on_cifar else imagenet or small for name, c in CLAIMS.items()}
    names = args.only or [name for name in CLAIMS if settings[name]] or list(CLAIMS)
    for name in names:
        if not settings[name]:
            parser.error(
                f"{name} needs {'--cifar' if CLAIMS[name].on_cifar else '--small or --data'}"
            )

    found = {}
    for name in names:
        claim, given = CLAIMS[name], (settings[name], args.seeds)
        found[name] = results.Result(claim, claim.choice(*given), claim.alternative(*given))
        (args.out / "table.md").write_text(results.table(found), encoding="utf-8")
        results.plot(found, args.out / "plot.png")
    if "relu" in found:
        curves = {each.variant: each.curves for each in found["relu"][1:]}
        activations.plot(curves, args.out / "relu.png")
    print(results.table(found), end="")


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"error: {error}")

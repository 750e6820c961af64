"""Batches of uint8 256x256 images, through the trainer's own feed, beside PyTorch's DataLoader."""

import argparse
import functools
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import Finished, alexnet, compare, module

_BATCH, _SIZE, _SECONDS, _IMAGES = 128, 256, 4.0, 4096


def run(args: argparse.Namespace, scratch: Path) -> None:
    """Links to the photos make a set larger than the processor's cache, however few they are."""
    photos = sorted(
        p.resolve() for p in args.originals.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg")
    )
    for number in range(_IMAGES):
        split = "train" if number > 1 else "val"
        link = scratch / f"originals/{split}/{number % 2}/{number}.jpg"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(photos[number % len(photos)])
    for kind in ("jpeg", "raw"):
        alexnet(
            "prepare", "--data", scratch / "originals", "--out", scratch / kind, "--format", kind
        )

    def contender(reader: str, source: str) -> tuple[dict[str, float], Finished]:
        finished = module("benchmarks.loading", reader, scratch / source)
        return finished.result(), finished

    contenders = {
        f"ours, {kind}": functools.partial(contender, "ours", kind)
        for kind in ("originals", "jpeg", "raw")
    }
    contenders |= {
        f"DataLoader, {d}": functools.partial(contender, d, "originals")
        for d in ("pillow", "torchvision")
    }
    compare("Input", contenders, args.rounds)


def _batches(reader: str, source: Path) -> Iterator:
    if reader != "ours":
        from benchmarks.peer_loader import loader

        return iter(loader(source / "train", _SIZE, _BATCH, [], reader, repeats=200))
    from alexnet_jax import load_config, make_mesh
    from alexnet_jax.data.feed import Feed
    from alexnet_jax.data.images.decode import Framing
    from alexnet_jax.data.sources.opening import open_dataset
    from alexnet_jax.training.settings import Settings

    settings = Settings.of(
        load_config("default", {"batch_size": _BATCH, "data_on_device": "never"})
    )
    return Feed(settings, open_dataset(source), Framing(_SIZE), make_mesh()).training(range(10**6))


def _rate(batches: Iterator) -> float:
    for seconds in (_SECONDS / 2, _SECONDS):  # The first pass warms up.
        start, images = time.perf_counter(), 0
        while time.perf_counter() - start < seconds:
            images += len(next(batches)[0])
    return images / (time.perf_counter() - start)


if __name__ == "__main__":
    print(json.dumps({"loading": _rate(_batches(sys.argv[1], Path(sys.argv[2])))}))

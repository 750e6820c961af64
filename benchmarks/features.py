"""The `features` command over a folder, start-up included, beside PyTorch with hooks."""

import argparse
import functools
import shutil
import sys
from pathlib import Path

import numpy as np

from benchmarks.measuring import Finished, alexnet, compare, module

_LAYERS = {"pool5": "pool5", "fc7": "relu7"}  # Our names, and the exported modules'.


def run(args: argparse.Namespace, scratch: Path) -> None:
    alexnet(
        "export", "--checkpoint", args.checkpoint, "--format", "torch", "--out", scratch / "net.pt"
    )

    def contender(mode: str) -> tuple[dict[str, float], Finished]:
        shutil.rmtree(out := scratch / "out", ignore_errors=True)
        if mode == "ours":
            flags = "--checkpoint", args.checkpoint, "--layers", ",".join(_LAYERS), "--out", out
            finished = alexnet("features", *flags, args.data)
        else:
            finished = module("benchmarks.features", mode, scratch / "net.pt", args.data, out)
        images = len(np.load(out / "fc7.npy", "r"))
        return {f"{images:,} images": images / finished.seconds}, finished

    modes = ("ours", "PyTorch eager", "PyTorch compiled")
    compare("Features", {mode: functools.partial(contender, mode) for mode in modes}, args.rounds)


def _with_hooks(mode: str, path: Path, data: Path, out: Path) -> None:
    import torch
    from torchvision.transforms import v2

    from benchmarks.peer_loader import loader
    from benchmarks.peer_net import load_net, normalise

    (net, preprocessing), seen = load_net(path, fused="compiled" in mode), {}
    for layer, name in _LAYERS.items():
        getattr(net, name).register_forward_hook(
            lambda _, __, y, layer=layer: seen.update({layer: y})
        )

    def forward(images: torch.Tensor) -> torch.Tensor:
        return net(normalise(images, preprocessing))

    if "compiled" in mode:
        forward = torch.compile(forward, dynamic=False, options={"freezing": True})
    blocks: dict[str, list[np.ndarray]] = {layer: [] for layer in _LAYERS}
    with torch.no_grad():
        for images, _ in loader(
            data, preprocessing["size"], 64, [v2.CenterCrop(preprocessing["crop"])]
        ):
            forward(images[torch.arange(64) % len(images)])  # One shape to compile.
            for layer in _LAYERS:
                blocks[layer].append(seen[layer][: len(images)].numpy().copy())
    out.mkdir()
    for layer, parts in blocks.items():
        np.save(out / f"{layer}.npy", np.concatenate(parts))


if __name__ == "__main__":
    _with_hooks(sys.argv[1], *map(Path, sys.argv[2:]))

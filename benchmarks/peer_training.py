"""Trains the net in PyTorch, and prints its images a second after a warm-up."""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks.peer_net import load_net, normalise


def _decoded(root: Path, batch_size: int, size: int, crop: int) -> Iterator:
    from torchvision.transforms import v2

    from benchmarks.peer_loader import loader

    augment = [v2.RandomCrop(crop), v2.RandomHorizontalFlip()]
    return iter(loader(root / "train", size, batch_size, augment, repeats=100))


def _resident(root: Path, batch_size: int, crop: int, device: str) -> Iterator:
    """Raw prepared data, held on the device and barely augmented: no loader could do better."""
    images = torch.tensor(np.load(root / "train-00000.npy")[:, :crop, :crop], device=device)
    labels = torch.tensor(
        json.loads((root / "train-00000.json").read_text())["labels"], device=device
    )
    while True:
        rows = torch.randint(len(images), (batch_size,), device=device)
        yield images[rows], labels[rows]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("net", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("mode", choices=("eager", "compiled"))
    for name in ("batch_size", "warm_up", "steps"):
        parser.add_argument(name, type=int)
    args, gpu = parser.parse_args(), torch.cuda.is_available()
    device, torch.backends.cudnn.benchmark = "cuda" if gpu else "cpu", True
    net, preprocessing = load_net(args.net, fused=args.mode == "compiled")
    net.to(device).train()
    optimizer = torch.optim.SGD(net.parameters(), 1e-4, 0.9, weight_decay=5e-4, fused=True)

    def loss(images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        light = torch.randn(len(images), 1, 1, 3, device=device)
        with torch.autocast("cuda", torch.bfloat16, enabled=gpu):
            return torch.nn.functional.cross_entropy(
                net(normalise(images + light, preprocessing)), labels
            )

    if args.mode == "compiled":
        loss = torch.compile(loss, mode="reduce-overhead" if gpu else None)  # With CUDA graphs.
    if (args.data / "prepared.json").exists():
        batches = _resident(args.data, args.batch_size, preprocessing["crop"], device)
    else:
        batches = _decoded(args.data, args.batch_size, preprocessing["size"], preprocessing["crop"])
    for count in (args.warm_up, args.steps):
        start = time.perf_counter()
        for _ in range(count):
            optimizer.zero_grad()
            last = loss(*(part.to(device, non_blocking=True) for part in next(batches)))
            last.backward()
            optimizer.step()
        assert last.isfinite()
    print(json.dumps({"training": args.steps * args.batch_size / (time.perf_counter() - start)}))


if __name__ == "__main__":
    main()

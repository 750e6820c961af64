"""Trains the net in PyTorch on synthetic images, and prints its rate at each batch size."""

import argparse
import json
import time
from pathlib import Path

import torch

from benchmarks.peer_net import load_net, normalise

_WARM_UP = 2


def _rate(args: argparse.Namespace, size: int) -> float:
    gpu, compiled = torch.cuda.is_available(), "compiled" in args.mode
    device, torch.backends.cudnn.benchmark = "cuda" if gpu else "cpu", True
    net, preprocessing = load_net(args.net, fused="fused" in args.mode)
    net.to(device).train()
    optimizer = torch.optim.SGD(net.parameters(), 1e-4, 0.9, weight_decay=5e-4, fused=True)
    shape = size, preprocessing["crop"], preprocessing["crop"], 3
    images = normalise(torch.randint(256, shape, device=device), preprocessing)
    labels = torch.randint(2, (size,), device=device)

    def loss(images: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=args.precision == "bfloat16"):
            return torch.nn.functional.cross_entropy(net(images), labels)

    if compiled:  # On a GPU, with CUDA graphs.
        loss = torch.compile(loss, dynamic=False, mode="reduce-overhead" if gpu else None)
    for steps in (_WARM_UP + 8 * gpu, -(-args.images // size)):
        start = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            (last := loss(images)).backward()
            optimizer.step()
        assert last.isfinite()
    return steps * size / (time.perf_counter() - start)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("net", type=Path)
    parser.add_argument("mode")
    parser.add_argument("precision")
    parser.add_argument("images", type=int)
    parser.add_argument("batch_sizes", type=int, nargs="+")
    args = parser.parse_args()
    print(json.dumps({size: _rate(args, size) for size in args.batch_sizes}))

"""The same net in PyTorch: our own export, with LRN rewritten the way that each mode runs best."""

import json
from pathlib import Path

import torch
from torch import nn


class FastLRN(nn.Module):
    """`nn.LocalResponseNorm` pools in three dimensions and calls pow, which is far slower."""

    def __init__(self, exported: nn.Sequential, fused: bool) -> None:
        super().__init__()
        self.towers, self.channels = exported[0].unflattened_size
        self.lrn, self.fused = exported[2], fused
        assert self.lrn.beta == 0.75
        channel = torch.arange(self.channels)
        near = (channel[:, None] - channel).abs() <= self.lrn.size // 2
        band = near * self.lrn.alpha / self.lrn.size
        self.register_buffer("band", band.repeat(self.towers, 1)[..., None, None])
        self.register_buffer("k", torch.full((self.towers * self.channels,), self.lrn.k))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not self.fused:  # One 1x1 convolution.
            root = nn.functional.conv2d(x * x, self.band, self.k, groups=self.towers).rsqrt()
            return x * root * root.sqrt()
        # Shifted sums, for a compiler to fuse.
        n, y = self.lrn.size, x.permute(0, 2, 3, 1).unflatten(3, (self.towers, self.channels))
        squares = nn.functional.pad(y * y, (n // 2, n // 2))
        sums = sum(squares[..., i : i + self.channels] for i in range(n))
        root = (self.lrn.k + self.lrn.alpha / n * sums).rsqrt()
        return (y * root * root.sqrt()).flatten(3).permute(0, 3, 1, 2)


def load_net(path: Path, fused: bool) -> tuple[nn.Sequential, dict]:
    """Returns the net, channels-last, and its preprocessing."""
    with torch.serialization.safe_globals([c for c in vars(nn).values() if isinstance(c, type)]):
        net = torch.load(path, weights_only=True)
    for name, layer in list(net.named_children()):
        if name.startswith("lrn"):
            setattr(net, name, FastLRN(layer, fused))
        elif name.startswith("relu"):
            layer.inplace = True
    return net.to(memory_format=torch.channels_last), json.loads(net.metadata["preprocessing"])


def normalise(images: torch.Tensor, preprocessing: dict) -> torch.Tensor:
    """From uint8 [N, H, W, 3] to the net's input, channels-last."""
    mean, std = (
        torch.tensor(preprocessing[name], device=images.device) for name in ("mean", "std")
    )
    return ((images - mean) / std).permute(0, 3, 1, 2)

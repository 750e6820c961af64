"""A net as a `torch.nn.Sequential` of PyTorch's own modules, which loads without ours."""

import collections
import math
from pathlib import Path
from typing import Any

from alexnet_jax.errors import require
from alexnet_jax.interop.metadata import metadata
from alexnet_jax.model.alexnet import Params
from alexnet_jax.model.tables import Conv
from alexnet_jax.ops.pool import STRIDE
from alexnet_jax.run.description import Description
from alexnet_jax.run.importing.layout import groups, to_channels_first


def build(description: Description, params: Params) -> Any:
    """Its modules are conv1, relu1, lrn1, pool1, ... fc8; it takes [N, 3, crop, crop]."""
    torch, net = require("torch", "torch"), description.architecture
    nn, weights = torch.nn, to_channels_first(net, params)
    layers: dict[str, Any] = collections.OrderedDict()

    def add(name: str, layer: Any) -> None:
        layer.weight, layer.bias = (
            nn.Parameter(torch.from_numpy(weights[name][w])) for w in ("kernel", "bias")
        )
        layers[name] = layer
        if name != net.layer_names[-1]:
            activation = nn.ReLU() if net.activation == "relu" else nn.Tanh()
            layers[f"{net.activation}{net.layer_names.index(name) + 1}"] = activation

    def lrn(conv: Conv) -> Any:
        """PyTorch divides alpha by n. To stop at a tower's edge, each passes as its own image."""
        whole = nn.LocalResponseNorm(net.lrn.n, net.lrn.alpha * net.lrn.n, net.lrn.beta, net.lrn.k)
        if net.lrn_across_towers:
            return whole
        return nn.Sequential(
            nn.Unflatten(1, (net.towers, conv.kernels // net.towers)),
            nn.Flatten(0, 1),
            whole,
            nn.Unflatten(0, (-1, net.towers)),
            nn.Flatten(1, 2),
        )

    def pool(conv: Conv) -> Any:
        plain = nn.MaxPool2d(net.pool_window, STRIDE)
        if any(conv.pool_padding):
            return nn.Sequential(nn.ConstantPad2d(conv.pool_padding * 2, -math.inf), plain)
        return plain

    for number, conv in enumerate(net.convs, 1):
        (before, after) = conv.padding
        reads = weights[conv.name]["kernel"].shape[1] * groups(net, conv)
        if before != after:
            layers[f"pad{number}"] = nn.ZeroPad2d((before, after, before, after))
        padding = before if before == after else 0
        add(
            conv.name,
            nn.Conv2d(
                reads,
                conv.kernels,
                conv.size,
                conv.stride,
                padding,
                groups=groups(net, conv),
                device="meta",
            ),
        )
        for stage in conv.stages:
            layers[f"{stage}{number}"] = lrn(conv) if stage == "lrn" else pool(conv)
    layers["flatten"] = nn.Flatten()
    for number, dense in enumerate(net.denses, len(net.convs) + 1):
        if dense.drops_input:
            layers[f"dropout{number}"] = nn.Dropout(net.dropout)
        add(dense.name, nn.Linear(*weights[dense.name]["kernel"].shape[::-1], device="meta"))
    model = nn.Sequential(layers).eval()
    model.metadata = metadata(description)
    return model


def write(description: Description, params: Params, path: Path) -> None:
    model = build(description, params)
    with open(path, "wb") as file:
        require("torch", "torch").save(model, file)

"""Grad-CAM (Selvaraju et al., 2017): where the last convolution found evidence for a class."""

import functools
from typing import Any

import jax
import numpy as np
from scipy.ndimage import map_coordinates

from alexnet_jax.inference.net import Net
from alexnet_jax.model.alexnet import Params
from alexnet_jax.model.layers import LocalResponseNorm, MaxPool
from alexnet_jax.ops import compiling


def grad_cam(net: Net, image: np.ndarray, label: int) -> np.ndarray:
    """Each tower's evidence [towers, H, W], for the module's input [crop, crop, 3].

    Evidence against the class is negative. The usual map is the towers' sum, cut off at zero.
    """
    return np.asarray(_by_tower(net.module, net.params, image, label))


def over_pixels(net: Net, evidence: np.ndarray) -> np.ndarray:
    """From [H, W] to [crop, crop], with each unit at the centre of the pixels that it sees."""
    architecture = net.description.architecture
    size, stride, offset = net.receptive_field(architecture.convs[-1].name)
    units = (np.arange(architecture.crop) - offset - (size - 1) / 2) / stride
    places = np.meshgrid(units, units, indexing="ij")
    return np.asarray(map_coordinates(evidence, places, order=1, mode="nearest"))


@functools.partial(compiling.jit, static_argnums=0)
def _by_tower(model: Any, params: Params, image: jax.Array, label: jax.Array) -> jax.Array:
    net, last = model.architecture, model.architecture.convs[-1]

    def logit(x: Any) -> Any:
        for stage in last.stages:
            x = (LocalResponseNorm(net) if stage == "lrn" else MaxPool(net, last)).apply({}, x)
        logits, _ = model.apply({"params": params}, x, method="fully_connected")
        return logits[0, label].astype("float32")

    _, seen = model.apply({"params": params}, image[None], method="convolutions")
    maps, weights = seen[last.name], jax.grad(logit)(seen[last.name]).mean((1, 2), keepdims=True)
    weighted = (maps * weights).astype("float32").reshape(*maps.shape[1:3], net.towers, -1)
    return weighted.sum(-1).transpose(2, 0, 1)  # type: ignore[no-any-return]

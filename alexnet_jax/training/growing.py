"""Early steps on smaller crops, which teach the net nearly as much for far less work."""

import contextlib
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from alexnet_jax.errors import UserError
from alexnet_jax.model.alexnet import AlexNet
from alexnet_jax.model.tables import Architecture
from alexnet_jax.ops.backend import precision
from alexnet_jax.training.schedule import Schedule

_SHARES = (0.5, 0.75)  # Of the crop's side.


class OnSmallerCrops(AlexNet):
    """As if the last convolution's output were stretched to the `side` that the next layer expects.

    Stretching is linear, so that layer's kernel is shrunk instead, and its product is smaller too.
    """

    side: int = 0

    def apply(self, variables: Any, *args: Any, **kwargs: Any) -> Any:
        net, params = self.architecture, variables["params"]
        name, small = net.denses[0].name, _last_side(net)
        stretch = jax.image.resize(jnp.eye(small), (small, self.side), "linear")
        kernel = params[name]["kernel"]
        by_place = kernel.reshape(self.side**2, -1)
        shrunk = jnp.matmul(jnp.kron(stretch, stretch), by_place, precision=precision(kernel))
        layer = params[name] | {"kernel": shrunk.reshape(-1, kernel.shape[1])}
        return super().apply({"params": params | {name: layer}}, *args, **kwargs)


def _last_side(net: Architecture) -> int:
    return list(net.shapes())[len(net.convs) - 1].output[0]


def on_crops(model: AlexNet, crop: int) -> AlexNet:
    """A model with the same weights, for crops of this size."""
    net = model.architecture
    if crop == net.crop:
        return model
    return OnSmallerCrops(replace(net, crop=crop), model.dtype, model.initializer, _last_side(net))


def crops_until(net: Architecture, schedule: Schedule) -> dict[int, int]:
    """Each crop's size, in order, by the step at which its stage ends."""
    crops = {}
    for stage, share in enumerate(_SHARES, 1):
        end = int(schedule.small_crops * schedule.steps * stage / len(_SHARES))
        with contextlib.suppress(UserError):  # The layers leave nothing of so small a crop.
            crops[end] = replace(net, crop=int(share * net.crop)).crop
    return crops | {schedule.steps: net.crop}

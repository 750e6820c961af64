"""Early steps on smaller crops, which teach the net nearly as much for far less work."""

import contextlib
from dataclasses import replace

import jax

from alexnet_jax.errors import UserError
from alexnet_jax.model.alexnet import Activations, AlexNet
from alexnet_jax.model.tables import Architecture
from alexnet_jax.training.schedule import Schedule

_SHARES = (0.5, 0.75)  # Of the crop's side.


class OnSmallerCrops(AlexNet):
    """Stretches the last convolution's output to the `side` that the weights after it expect."""

    side: int = 0

    def fully_connected(self, x: jax.Array, train: bool = False) -> tuple[jax.Array, Activations]:
        x = jax.image.resize(x, (len(x), self.side, self.side, x.shape[-1]), "linear")
        return super().fully_connected(x, train)


def on_crops(model: AlexNet, crop: int) -> AlexNet:
    """A model with the same weights, for crops of this size."""
    net = model.architecture
    if crop == net.crop:
        return model
    side = list(net.shapes())[len(net.convs) - 1].output[0]
    return OnSmallerCrops(replace(net, crop=crop), model.dtype, model.initializer, side)


def crops_until(net: Architecture, schedule: Schedule) -> dict[int, int]:
    """Each crop's size, in order, by the step at which its stage ends."""
    crops = {}
    for stage, share in enumerate(_SHARES, 1):
        end = int(schedule.small_crops * schedule.steps * stage / len(_SHARES))
        with contextlib.suppress(UserError):  # The layers leave nothing of so small a crop.
            crops[end] = replace(net, crop=int(share * net.crop)).crop
    return crops | {schedule.steps: net.crop}

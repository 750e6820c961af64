"""The forward pass as pure functions: with lesions, on any size, and only as far as it is read."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from alexnet_jax.data.preprocessing import Preprocessing
from alexnet_jax.errors import UserError
from alexnet_jax.inference.lesions import Masks
from alexnet_jax.inference.readout import Readout
from alexnet_jax.model.alexnet import Activations, AlexNet, Params
from alexnet_jax.model.tables import PRE, Architecture
from alexnet_jax.ops.backend import tuned_for

StandIns = Mapping[str, Callable[[jax.Array], jax.Array]]


def apply(
    model: Any, method: str, params: Params, x: jax.Array, masks: Masks, stand_ins: StandIns
) -> tuple[jax.Array, Activations]:
    """`model.convolutions` or `model.fully_connected`, with functions in place of some layers."""
    intact = {}

    def intercept(call: Any, args: Any, kwargs: Any, context: Any) -> Any:
        name = context.module.name
        y = stand_ins.get(name, call)(*args, **kwargs)
        if name not in masks:
            return y
        intact[name + PRE] = y  # Every activation function keeps zero, so it may come after.
        return jnp.where(jnp.broadcast_to(masks[name], y.shape), 0, y)

    with nn.intercept_methods(intercept):
        x, seen = model.apply({"params": params}, x, method=method)
    return x, seen | intact


def net_input(preprocessing: Preprocessing, images: Any) -> Any:
    """From images [N, H, W, 3]: uint8, or floats from 0 to 1."""
    return preprocessing.normalise(images if images.dtype == "uint8" else 255 * images)


def depth(net: Architecture, feature: str) -> int:
    """The place in `net.layers` of the layer that is this feature, or whose LRN or pooling is."""
    return len(set(_up_to(net, feature)) & set(net.layer_names)) - 1


def _up_to(net: Architecture, feature: str) -> list[str]:
    return net.feature_names[: net.feature_names.index(feature) + 1]


def reads_denses(net: Architecture, readout: Readout) -> bool:
    return any(dense.name in readout.layers for dense in net.denses)


def shortened(model: AlexNet, readout: Readout) -> AlexNet:
    """Without the convolutions and pooling that come after all that is read."""
    net = model.architecture
    if reads_denses(net, readout):
        return model
    deepest = max(readout.layers, key=net.feature_names.index)
    *convs, last = net.convs[: depth(net, deepest) + 1]
    pools = f"pool{len(convs) + 1}" in _up_to(net, deepest)
    convs.append(dataclasses.replace(last, pool=pools))
    return model.clone(architecture=dataclasses.replace(net, convs=tuple(convs)))


def check_size(model: AlexNet, readout: Readout, size: tuple[int, ...]) -> None:
    """Refuses a height and width that the layers read cannot take."""
    net = shortened(model, readout).architecture
    given = "a stimulus of {}×{} pixels".format(*size)

    def outputs(side: int) -> list[tuple[int, ...]]:
        return [shapes.output for shapes in dataclasses.replace(net, crop=side).shapes()]

    for side in set(size) - {net.crop}:
        try:
            found = outputs(side)
        except UserError as error:
            last = max(readout.layers, key=model.architecture.feature_names.index)
            raise UserError(f"{given} is too small to reach {last}") from error
        last_conv = len(net.convs) - 1
        if reads_denses(net, readout) and found[last_conv] != outputs(net.crop)[last_conv]:
            raise UserError(
                f"{given} does not fit {net.denses[0].name}, which needs {net.crop}×{net.crop}: "
                "only the layers before it take any size"
            )


def activations(
    model: AlexNet,
    preprocessing: Preprocessing,
    readout: Readout,
    params: Params,
    masks: Masks,
    images: Any,
) -> Activations:
    """For float images [N, H, W, 3] or [N, H, W, 1], from 0 to 1."""
    images, net = jnp.asarray(images), model.architecture
    if images.shape[3:] not in ((1,), (3,)) or not jnp.issubdtype(images.dtype, jnp.floating):
        raise UserError(
            "the images must be floats [N, H, W, 3] or [N, H, W, 1], "
            f"not {images.dtype} {list(images.shape)}"
        )
    check_size(model, readout, images.shape[1:3])
    x = net_input(preprocessing, jnp.broadcast_to(images.astype("float32"), (*images.shape[:3], 3)))
    # Fourier's and Winograd's convolutions spread rounding errors over space. Those would leak
    # gradient out of a receptive field, and break pooling's ties on a plain background at random.
    with tuned_for("plain"):
        x, seen = apply(shortened(model, readout), "convolutions", params, x, masks, {})
    if reads_denses(net, readout):
        seen |= apply(model, "fully_connected", params, x, masks, {})[1]
    return readout.reduce(net, seen)

"""Between our weights and the channels-first layout of PyTorch and ONNX."""

import numpy as np

from alexnet_jax.model.alexnet import Params
from alexnet_jax.model.tables import Architecture, Conv


def groups(net: Architecture, conv: Conv) -> int:
    """A layer that reads only its own tower is a grouped convolution."""
    return 1 if conv.cross_connected or conv is net.convs[0] else net.towers


def to_channels_first(net: Architecture, params: Params) -> Params:
    """Kernels become [out, in, size, size] and [units, inputs], and take in dropout's scale."""
    converted, scales = {}, {dense.name: net.input_scale(dense) for dense in net.denses}
    for name, (view, order) in _orders(net).items():
        kernel = np.asarray(params[name]["kernel"]) * scales.get(name, 1)
        moved = kernel.reshape(view).transpose(order)
        moved = moved.reshape(len(moved), -1) if kernel.ndim == 2 else moved
        converted[name] = {
            "kernel": np.array(moved, order="C"),
            "bias": np.array(params[name]["bias"]),
        }
    return converted


def from_channels_first(net: Architecture, params: Params) -> Params:
    """Undoes `to_channels_first`."""
    converted, shapes = {}, net.weight_shapes()
    scales = {dense.name: net.input_scale(dense) for dense in net.denses}
    for name, (view, order) in _orders(net).items():
        moved = (
            params[name]["kernel"]
            .reshape([view[axis] for axis in order])
            .transpose(np.argsort(order))
        )
        kernel = np.ascontiguousarray(moved).reshape(shapes[name]["kernel"].shape)
        converted[name] = {"kernel": kernel / scales.get(name, 1), "bias": params[name]["bias"]}
    return converted


def _orders(net: Architecture) -> dict[str, tuple[tuple[int, ...], tuple[int, ...]]]:
    """For each layer, a view of our kernel and the order in which they keep its axes."""
    orders: dict[str, tuple[tuple[int, ...], tuple[int, ...]]] = {}
    before: tuple[int, ...] = ()
    for layer, kernel, _, output in net.shapes():
        # The first dense layer's inputs are (height, width, channel) here, channel first there.
        view = kernel if isinstance(layer, Conv) else (*before, layer.units)
        orders[layer.name], before = (view, (3, 2, 0, 1) if len(view) == 4 else (1, 0)), output
    return orders

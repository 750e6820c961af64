"""The compiled forward pass, for any number of crops, on every local core or accelerator."""

import concurrent.futures
import functools
import math
import threading
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax.tree_util import Partial

from alexnet_jax.data.pipeline import cores
from alexnet_jax.data.preprocessing import Preprocessing
from alexnet_jax.inference.readout import Readout
from alexnet_jax.model.alexnet import Activations, AlexNet, Params
from alexnet_jax.ops import compiling, pieces
from alexnet_jax.ops.conv import prepare_conv

Arrays = dict[str, np.ndarray]


class Engine:
    """Holds a net's weights, prepared once, and runs a batch in pieces on several threads.

    Every device has the whole net, so no piece waits for another.
    """

    def __init__(self, model: AlexNet, preprocessing: Preprocessing, params: Params) -> None:
        self.model, self._preprocessing, self.params = model, preprocessing, params
        self._devices = pieces.devices()
        largest = max(math.prod(shapes.before_pool) for shapes in model.architecture.shapes())
        self._pieces = pieces.for_net(largest, cores())
        self._lock = threading.Lock()

    def read(self, crops: np.ndarray, readout: Readout) -> Arrays:
        """For uint8 [N, crop, crop, 3]."""
        with self._lock:
            weights = self._weights
        convolve = functools.partial(_convolutions, self.model, self._preprocessing, readout)
        x, found = _in_pieces(convolve, [w[0] for w in weights], crops, self._pieces[0])
        if x is not None:
            connect = functools.partial(_fully_connected, self.model, readout)
            found |= _in_pieces(connect, [w[1] for w in weights], x, self._pieces[1])
        return found

    @functools.cached_property
    def _weights(self) -> list[tuple[dict[str, Partial], Params]]:
        """On each device: the convolutions as functions, and the other layers' weights."""
        net, placed = self.model.architecture, []
        for device in self._devices:
            params = jax.device_put(self.params, device)
            convs = {layer.name: params.pop(layer.name) for layer in net.convs}
            denses = jax.tree.map(lambda w: w.astype(self.model.dtype), params)
            placed.append((_prepared(self.model, self._pieces[0].most, convs), denses))
        return placed


def _in_pieces(
    function: Callable[[Any, np.ndarray], Any],
    weights: list[Any],
    x: np.ndarray,
    how: pieces.Pieces,
) -> Any:
    """Applies the function to runs of x's rows, with each device's weights in turn."""

    def run(number: int, part: np.ndarray) -> Any:
        padded = np.zeros((how.padded(len(part)), *x.shape[1:]), x.dtype)
        padded[: len(part)] = part
        results = function(weights[number % len(weights)], padded)
        return jax.tree.map(lambda result: np.asarray(result)[: len(part)], results)

    parts = np.array_split(x, how.count(len(x)))
    results = (_threads().map if len(parts) > 1 else map)(run, range(len(parts)), parts)
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *results)


@functools.cache
def _threads() -> concurrent.futures.ThreadPoolExecutor:
    return concurrent.futures.ThreadPoolExecutor(max(cores(), len(pieces.devices())))


@functools.partial(compiling.jit, static_argnums=(0, 1))
def _prepared(model: AlexNet, images: int, params: Params) -> dict[str, Partial]:
    net, layers = model.architecture, {}
    read: tuple[int, ...] = (net.crop, net.crop, 3)
    for layer, shapes in zip(net.convs, net.shapes(), strict=False):
        x, weights = jax.ShapeDtypeStruct((images, *read), model.dtype), params[layer.name]
        convolve = prepare_conv(x, weights["kernel"], layer.stride, layer.padding)
        layers[layer.name], read = Partial(_biased, convolve, weights["bias"]), shapes.output
    return layers


def _biased(convolve: Partial, bias: jax.Array, x: jax.Array) -> jax.Array:
    return convolve(x) + bias.astype(x.dtype)[None, None, None]  # type: ignore[no-any-return]


@functools.partial(compiling.jit, static_argnums=(0, 1, 2))
def _convolutions(
    model: Any,
    preprocessing: Preprocessing,
    readout: Readout,
    prepared: dict[str, Partial],
    crops: jax.Array,
) -> tuple[jax.Array | None, Activations]:
    """What the fully connected layers read, if they are needed, and the activations asked for."""

    def use_prepared(call: Any, args: Any, kwargs: Any, context: Any) -> Any:
        return prepared.get(context.module.name, call)(*args, **kwargs)

    with nn.intercept_methods(use_prepared):
        x, seen = model.apply({}, preprocessing.normalise(crops), method="convolutions")
    found = readout.reduce(model.architecture, seen)
    return None if found.keys() >= set(readout.layers) else x, found


@functools.partial(compiling.jit, static_argnums=(0, 1))
def _fully_connected(model: Any, readout: Readout, params: Params, x: jax.Array) -> Activations:
    _, seen = model.apply({"params": params}, x, method="fully_connected")
    return readout.reduce(model.architecture, seen)

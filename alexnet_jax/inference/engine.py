"""The compiled forward pass, for any number of images, on every local core or accelerator."""

import concurrent.futures
import dataclasses
import functools
import math
import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from alexnet_jax.data.pipeline import cores
from alexnet_jax.data.preprocessing import Preprocessing
from alexnet_jax.inference import editing, forward
from alexnet_jax.inference.lesions import Masks
from alexnet_jax.inference.readout import Readout
from alexnet_jax.model.alexnet import Activations, AlexNet, Params
from alexnet_jax.ops import compiling, pieces
from alexnet_jax.ops.conv import prepare_conv
from alexnet_jax.ops.dense import dense, prepare_dense, transposes

Arrays = dict[str, np.ndarray]
Layers = dict[str, Partial]  # Each holds its weights, and maps its input to its sums.
Size = tuple[int, ...]  # Height and width.

_SIZES_KEPT = 3  # Of images for which kernels stay prepared.
_SPARES = compiling.Spares()


class Engine:
    """Holds a net's weights, prepared once, and runs a batch in pieces on several threads.

    Every device has the whole net, so no piece waits for another. Images are [N, H, W, 3]: uint8,
    or floats from 0 to 1.
    """

    def __init__(self, model: AlexNet, preprocessing: Preprocessing, params: Params) -> None:
        self.model, self._preprocessing = model, preprocessing
        with jax.ensure_compile_time_eval():  # This may be inside the caller's jit.
            self.params: Params = jax.device_put(params)
        self._leaves = jax.tree.leaves(self.params)
        self._devices, self._lock = pieces.devices(), threading.Lock()
        self._convs: dict[tuple[AlexNet, int, int, Size], list[Layers]] = {}
        self._denses: dict[bool, list[Layers]] = {}

    def current_params(self) -> Params:
        """Takes up any edit of `params`. Arrays cannot change, so it has put others there."""
        with self._lock:
            leaves = jax.tree.leaves(self.params)
            if len(leaves) != len(self._leaves) or any(map(operator.is_not, leaves, self._leaves)):
                edited = editing.checked(self.model.architecture, self.params, self._leaves)
                for name, layer in edited.items():
                    self.params[name] |= layer
                self._leaves, self._convs, self._denses = jax.tree.leaves(self.params), {}, {}
            return self.params

    def read(self, images: np.ndarray, readout: Readout, masks: Masks | None = None) -> Arrays:
        self.current_params()
        x, found = self._convolve(images.shape[1:3], readout, masks or {}, images)
        return found if x is None else found | self._connect(readout, masks or {}, x)

    def sweep(
        self, images: np.ndarray, readout: Readout, lesions: Sequence[Masks]
    ) -> Iterator[Arrays]:
        """`read` under each lesion in turn. What comes before all of them is computed once."""
        self.current_params()
        net, size = self.model.architecture, images.shape[1:3]
        hurt = [name for name in net.layer_names if any(masks[name].any() for masks in lesions)]
        first_read = min(forward.depth(net, name) for name in readout.layers)
        start = min([first_read, *map(net.layer_names.index, hurt)])
        last_conv = len(net.convs) - 1
        if start == last_conv < first_read and not net.convs[-1].lrn:
            start += 1  # Pooling keeps channels apart, so theirs can be taken out of the next sums.
        name = net.layer_names[start]
        if start <= last_conv:
            sums = self.read(images, Readout((name,), before_activation=True))[name]
            for masks in lesions:
                x, found = self._convolve(size, readout, masks, sums, name)
                yield found if x is None else found | self._connect(readout, masks, x)
        else:
            before = Readout((name,), before_activation=True)
            x, _ = self._convolve(size, before, {}, images)
            sums = self._connect(before, {}, x)[name]
            resume = functools.partial(_resumed, self.model, readout, name)

            def under_each(weights: tuple[Layers, jax.Array], piece: Any) -> list[Activations]:
                piece = jax.device_put(piece, weights[1].sharding)
                return [resume(*weights, masks, *piece) for masks in lesions]

            kernels = [jax.device_put(self.params[name]["kernel"], d) for d in self._devices]
            weights = list(zip(self._dense_layers(len(x)), kernels, strict=True))
            yield from _in_pieces(under_each, weights, (x, sums), pieces.for_denses())

    def _convolve(
        self, size: Size, readout: Readout, masks: Masks, x: np.ndarray, start: str | None = None
    ) -> tuple[Any, Arrays]:
        """From images of this size, or from the sums of the layer `start`."""
        model = self.model
        if size != (model.architecture.crop,) * 2:
            forward.check_size(model, readout, size)
            model = forward.shortened(model, readout)
        net = model.architecture
        scale, convs = math.prod(size) / net.crop**2, [*net.shapes()][: len(net.convs)]
        outputs = [int(scale * math.prod(shapes.before_pool)) for shapes in convs]
        how = pieces.for_convs(len(x), outputs, jnp.dtype(model.dtype), cores())
        key = model, how.most, how.singly, size
        with self._lock:
            weights = self._convs.pop(key, None) or [
                _prepared(*key, self._placed(net.convs, device)) for device in self._devices
            ]
            self._convs = dict([*self._convs.items(), (key, weights)][-_SIZES_KEPT:])
        convolve = _compiled(how.singly, model, self._preprocessing, readout, size, start)
        return _in_pieces(lambda prepared, x: convolve(prepared, masks, x), weights, x, how)  # type: ignore[no-any-return]

    def _connect(self, readout: Readout, masks: Masks, x: np.ndarray) -> Arrays:
        def connect(prepared: Layers, x: np.ndarray) -> Any:
            return _fully_connected(self.model, readout, prepared, masks, x)

        return _in_pieces(connect, self._dense_layers(len(x)), x, pieces.for_denses())  # type: ignore[no-any-return]

    def _dense_layers(self, images: int) -> list[Layers]:
        """On each device."""
        transpose = transposes(images)

        def prepared(kernel: jax.Array, bias: jax.Array) -> Partial:
            return Partial(_biased, prepare_dense(kernel.astype(self.model.dtype), transpose), bias)

        with self._lock:
            if transpose not in self._denses:
                placed = (self._placed(self.model.architecture.denses, d) for d in self._devices)
                self._denses[transpose] = [
                    {name: prepared(**layer) for name, layer in params.items()} for params in placed
                ]
            return self._denses[transpose]

    def _placed(self, layers: Sequence[Any], device: Any) -> Params:
        return {layer.name: jax.device_put(self.params[layer.name], device) for layer in layers}


def _in_pieces(
    function: Callable[[Any, Any], Any], weights: list[Any], arrays: Any, how: pieces.Pieces
) -> Any:
    """Applies the function to runs of the arrays' rows, with each device's weights in turn."""

    def run(number: int, rows: np.ndarray) -> Any:
        def padded(x: np.ndarray) -> np.ndarray:
            piece = np.zeros((how.padded(len(parts[0])), *x.shape[1:]), x.dtype)
            piece[: len(rows)] = x[rows[0] : rows[-1] + 1] if len(rows) else 0
            return piece

        results = function(weights[number % len(weights)], jax.tree.map(padded, arrays))
        return jax.tree.map(lambda result: np.asarray(result)[: len(rows)], results)

    count = len(jax.tree.leaves(arrays)[0])
    parts = np.array_split(np.arange(count), how.count(count))
    results = (_threads().map if len(parts) > 1 else map)(run, range(len(parts)), parts)
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *results)


@functools.cache
def _threads() -> concurrent.futures.ThreadPoolExecutor:
    return concurrent.futures.ThreadPoolExecutor(max(cores(), len(pieces.devices())))


@functools.partial(compiling.jit, static_argnums=(0, 1, 2, 3))
def _prepared(model: AlexNet, most: int, singly: int, size: Size, params: Params) -> Layers:
    net, layers = model.architecture, {}
    read = (*size, 3)
    heights, widths = (dataclasses.replace(net, crop=side).shapes() for side in size)
    for number, (layer, high, wide) in enumerate(zip(net.convs, heights, widths, strict=False)):
        images = 1 if number < singly else most
        x, weights = jax.ShapeDtypeStruct((images, *read), model.dtype), params[layer.name]
        convolve = prepare_conv(x, weights["kernel"], layer.stride, layer.padding)
        layers[layer.name] = Partial(_biased, convolve, weights["bias"])
        read = (high.output[0], *wide.output[1:])
    return layers


def _biased(layer: Partial, bias: jax.Array, x: jax.Array) -> jax.Array:
    """In float32, in which all that lies between two products is quicker."""
    y = layer(x)
    return y + jnp.broadcast_to(bias, y.shape)  # type: ignore[no-any-return]


@functools.lru_cache
def _compiled(singly: int, model: AlexNet, *statics: Any) -> compiling.jit:
    def convolutions(*arrays: Any) -> Any:
        return _convolutions(singly, model, *statics, *arrays)

    onednn = jnp.dtype(model.dtype) == jnp.bfloat16
    return compiling.jit_step(convolutions, spares=_SPARES, onednn=onednn)


def _convolutions(
    singly: int,
    model: AlexNet,
    preprocessing: Preprocessing,
    readout: Readout,
    size: Size,
    start: str | None,
    prepared: dict[str, Any],
    masks: Masks,
    x: jax.Array,
) -> tuple[jax.Array | None, Activations]:
    """What the fully connected layers read, if they are needed, and the activations asked for."""
    net, short, early = model.architecture, forward.shortened(model, readout), {}

    def up_to(model: AlexNet, x: jax.Array, stand_ins: Any) -> tuple[jax.Array, Activations]:
        x = forward.net_input(preprocessing, x)
        x, seen = forward.apply(model, "convolutions", {}, x, masks, prepared | stand_ins)
        return x, readout.reduce(net, seen)

    singly = min(singly, len(short.architecture.convs) - 1)
    if singly and not start:
        first = model.clone(architecture=dataclasses.replace(net, convs=net.convs[:singly]))
        each = jax.lax.map(lambda image: up_to(first, image[None], {}), x)
        x, early = jax.tree.map(lambda y: y[:, 0], each)
        start = net.convs[singly].name
        x = prepared[start](x)
    if start:  # Nothing then depends on the layers before it, so the compiler drops them.
        sums = x
        x, found = up_to(short, jnp.zeros((len(x), *size, 3)), {start: lambda _: sums})
    else:
        x, found = up_to(short, x, {})
    return x if forward.reads_denses(net, readout) else None, found | early


@functools.partial(compiling.jit, static_argnums=(0, 1))
def _fully_connected(
    model: AlexNet, readout: Readout, prepared: Layers, masks: Masks, x: jax.Array
) -> Activations:
    _, seen = forward.apply(model, "fully_connected", {}, x, masks, prepared)
    return readout.reduce(model.architecture, seen)


@functools.partial(compiling.jit, static_argnums=(0, 1, 2))
def _resumed(
    model: AlexNet,
    readout: Readout,
    start: str,
    prepared: Layers,
    kernel: jax.Array,
    masks: Masks,
    x: jax.Array,
    sums: jax.Array,
) -> Activations:
    """`_fully_connected`, given the intact net's x and the kernel and sums of the layer `start`."""
    net = model.architecture
    lost = masks[net.convs[-1].name]  # No channel, unless `start` is the first of these layers.
    (channels,), inputs = jnp.nonzero(lost, size=len(lost)), math.prod(x.shape[1:3])

    def without_lost(x: jax.Array) -> jax.Array:
        x = x.reshape(len(x), inputs, len(lost))
        by_channel = kernel.reshape(inputs, len(lost), -1)

        def subtract(i: jax.Array, sums: jax.Array) -> jax.Array:
            return sums - dense(x[..., channels[i]], by_channel[:, channels[i]]).astype(sums.dtype)

        return jax.lax.fori_loop(0, lost.sum(), subtract, sums)  # type: ignore[no-any-return]

    layer = without_lost if start == net.denses[0].name else lambda _: sums
    _, seen = forward.apply(model, "fully_connected", {}, x, masks, prepared | {start: layer})
    return readout.reduce(net, seen)

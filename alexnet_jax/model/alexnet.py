"""The network (paper §3), written for one device of the mesh.

Under `jax.shard_map` every array here is one device's block: its own images, its own tower's
channels, its own columns of the fully connected layers. Devices meet only at the `all_gather`
calls below. With the default `Split()` there is one device, which holds everything, and this is
an ordinary Flax module.
"""

import functools
from collections.abc import Callable, Collection
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from alexnet_jax.model.initial import Initial
from alexnet_jax.model.tables import Architecture, Conv
from alexnet_jax.ops.backends import Ops, ops_for
from alexnet_jax.parallel.axes import DATA, EVERY, MODEL, Split

Params = dict[str, dict[str, Any]]  # {"conv1": {"kernel": ..., "bias": ...}, ...}
Activations = dict[str, jax.Array]

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {"relu": jax.nn.relu, "tanh": jnp.tanh}
PRE = "_pre"  # Ends the name of a layer's output before its activation function.


class AlexNet(nn.Module):
    """Maps preprocessed images [N, crop, crop, 3] to logits [N, classes].

    Attributes:
        architecture: The layer table.
        dtype: What the layers compute in. Weights and logits are always float32.
        initial: How `init` draws the weights.
        split: The sizes of the mesh axes, when called under `jax.shard_map`.
        ops: The algorithms to use; by default, the quickest on JAX's default backend.
    """

    architecture: Architecture
    dtype: Any = jnp.float32
    initial: Initial = Initial()
    split: Split = Split()
    ops: Ops | None = None

    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        last = self.architecture.denses[-1].name
        return self.features(images, [last], train)[last].astype(jnp.float32)

    @nn.compact
    def features(
        self, images: jax.Array, layers: Collection[str], train: bool = False
    ) -> Activations:
        """Returns the named activations: [N, H, W, channels] or [N, units].

        On a mesh, a convolution's activations are those of this device's tower.
        """
        # Left alone, accelerators round the factors of a float32 product to fewer bits.
        with jax.default_matmul_precision("highest" if self.dtype == jnp.float32 else "default"):
            x, seen = self._convolutions(images.astype(self.dtype), layers)
            seen |= self._fully_connected(x, train)
        return {name: seen[name] for name in layers}

    def _convolutions(
        self, images: jax.Array, keep: Collection[str]
    ) -> tuple[jax.Array, Activations]:
        net, split, ops = self.architecture, self.split, self._ops()
        here = net.towers // split.model  # One tower on each of two devices, or both on one.
        towers = [images]
        seen: Activations = {}

        for conv in net.convs:
            if conv.cross_connected:
                towers = [split.all_gather(jnp.concatenate(towers, -1), MODEL, -1)]
            shape = (conv.taps, conv.taps, towers[0].shape[-1], conv.kernels // split.model)
            weights = self._weights(conv.name, shape)
            layer = functools.partial(conv_layer, net, conv, ops, here, keep, *weights)
            if conv is net.convs[0]:
                towers, kept = ops.over_images(layer, images, alone=split == Split())
            else:
                towers, kept = layer(*towers)
            seen |= kept
        batch_first = functools.partial(jnp.moveaxis, source=ops.batch_axis, destination=0)
        return jax.tree.map(batch_first, (jnp.concatenate(towers, -1), seen))

    def _fully_connected(self, x: jax.Array, train: bool) -> Activations:
        """These layers hold 96% of the weights, so the weights stay put and the batch moves:
        every device computes its own few units for all images (Krizhevsky, 2014)."""
        net, split, ops = self.architecture, self.split, self._ops()
        x = split.all_gather(x, MODEL, -1)  # Both towers,
        x = split.all_gather(x.reshape(len(x), -1), DATA, 0)  # and the whole batch.
        seen = {}

        for dense in net.denses:
            if dense.drops_input:
                # Every device has the same array and key here, so the mesh cannot change the mask.
                x = nn.Dropout(net.dropout, deterministic=not train)(x) * net.input_scale(dense)
            kernel, bias = self._weights(dense.name, (x.shape[-1], split.share(dense.units, EVERY)))
            x = ops.dense(x, kernel) + bias[None]
            x = split.all_gather(x, EVERY, -1)[:, : dense.units]  # All units, less any padding.
            seen[dense.name + PRE] = split.own_rows(x)
            if dense is not net.denses[-1]:
                x = ACTIVATIONS[net.activation](x)
            seen[dense.name] = split.own_rows(x)
        return seen

    def _weights(self, name: str, shape: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
        weights = self.param(name, lambda key: self.initial.draw(key, name, shape))
        return weights["kernel"].astype(self.dtype), weights["bias"].astype(self.dtype)

    def _ops(self) -> Ops:
        return self.ops or ops_for(jax.default_backend())


def conv_layer(
    net: Architecture,
    conv: Conv,
    ops: Ops,
    towers: int,
    keep: Collection[str],
    kernel: jax.Array,
    bias: jax.Array,
    *inputs: jax.Array,
) -> tuple[list[jax.Array], Activations]:
    """One layer of this device's towers, which have an input each or all read the same one.

    Returns each tower's output, and those of the layer's stages that are named in `keep`.
    """
    xs = []
    for x, kernels in zip(inputs, jnp.split(kernel, len(inputs), -1), strict=True):
        xs += jnp.split(ops.conv(x, kernels, conv.stride, conv.padding), towers // len(inputs), -1)
    seen, biases = {}, jnp.split(bias[None, None, None], towers, -1)
    xs = seen[conv.name + PRE] = [x + b for x, b in zip(xs, biases, strict=True)]
    xs = seen[conv.name] = [ACTIVATIONS[net.activation](x) for x in xs]
    if conv.lrn:
        xs = seen[conv.lrn_name] = [ops.lrn(x, net.lrn) for x in xs]
    if conv.pool:
        xs = seen[conv.pool_name] = [ops.max_pool(x, net.pool_window) for x in xs]
    return xs, {name: jnp.concatenate(parts, -1) for name, parts in seen.items() if name in keep}

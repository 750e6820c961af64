"""Where every array lies on the mesh, and moving arrays between there and the host."""

from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from alexnet_jax.parallel.axes import DATA, MODEL, unit_axes

BATCH = P(DATA)  # Images and labels [batch, ...]: all towers see the same rows.
REPLICATED = P()


def param_specs(params: Any, mesh: Mesh) -> Any:
    """The one table of shardings. A layer's kernel and bias are cut along their last axis."""

    def layer_specs(kernel: Any) -> dict[str, P]:
        if kernel.ndim == 4:  # [size, size, in, kernels]: by tower, and repeated along `data`.
            return {"kernel": P(None, None, None, MODEL), "bias": P(MODEL)}
        axes = unit_axes(kernel.shape[1], mesh.abstract_mesh)  # [inputs, units]: by unit.
        return {"kernel": P(None, axes), "bias": P(axes)}

    return {name: layer_specs(layer["kernel"]) for name, layer in params.items()}


def shardings_like(params: Any, tree: Any, mesh: Mesh) -> Any:
    """For any tree, such as an optimizer's state: what is named and shaped like one of `params`
    lies where that does, and the rest is replicated."""
    specs = param_specs(params, mesh)

    def sharding(path: Any, leaf: Any) -> NamedSharding:
        layer, name = (getattr(entry, "key", None) for entry in (None, None, *path)[-2:])
        alike = name in specs.get(layer, ()) and leaf.shape == params[layer][name].shape
        return NamedSharding(mesh, specs[layer][name] if alike else REPLICATED)

    return jax.tree.map_with_path(sharding, tree)


def place(array: np.ndarray, sharding: Any) -> jax.Array:
    """Shards an array that every host has."""
    # A copy, because a CPU device may adopt the memory, and a step overwrites it.
    return jax.make_array_from_callback(array.shape, sharding, lambda i: np.array(array[i]))


def fetch(array: jax.Array) -> np.ndarray:
    """Undoes `place`, into a new array. All hosts must call it."""
    if not array.is_fully_addressable:
        return np.array(multihost_utils.process_allgather(array, tiled=True))
    whole = np.empty(array.shape, array.dtype)
    for shard in array.addressable_shards:  # np.asarray(array) would stay cached with the array.
        whole[shard.index] = shard.data
    return whole


def host_rows(mesh: Mesh, batch_size: int) -> slice:
    """The rows of a batch that this host's devices hold."""
    blocks = NamedSharding(mesh, BATCH).addressable_devices_indices_map((batch_size,)).values()
    spans = [block[0].indices(batch_size) for block in blocks if block]
    return slice(min(span[0] for span in spans), max(span[1] for span in spans))

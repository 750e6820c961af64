"""Where every array lies on the mesh, and moving arrays between there and the host."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from alexnet_jax.parallel.axes import DATA, EVERY, MODEL
from alexnet_jax.parallel.mesh import split_of

# The one table of shardings. A gradient and a momentum lie where their weight does.
WEIGHTS = {
    # [taps, taps, in, kernels]: a tower's kernels on its own device, repeated along `data`.
    ("conv", "kernel"): P(None, None, None, MODEL),
    ("conv", "bias"): P(MODEL),
    # [inputs, units]: every device of the mesh has its own units.
    ("fc", "kernel"): P(None, EVERY),
    ("fc", "bias"): P(EVERY),
}
BATCH = P(DATA)  # Images and labels [batch, ...]: both towers see the same rows.
EVERYWHERE = P()


def weight_specs(tree: Any) -> Any:
    """The spec of each leaf of a tree whose innermost keys are a layer's name and the weight's."""
    return jax.tree.map_with_path(
        lambda path, _: WEIGHTS[path[-2].key.rstrip("0123456789"), path[-1].key], tree
    )


def weight_shardings(tree: Any, mesh: Mesh) -> Any:
    return jax.tree.map(lambda spec: NamedSharding(mesh, spec), weight_specs(tree))


def place_weights(tree: Any, mesh: Mesh) -> Any:
    """Shards weights that every host has. Units that the mesh does not divide gain zeros."""
    split = split_of(mesh)

    def place(weight: np.ndarray, sharding: NamedSharding) -> jax.Array:
        if spare := -weight.shape[-1] % split.size(sharding.spec[-1]):
            weight = np.pad(weight, [(0, 0)] * (weight.ndim - 1) + [(0, spare)])
        # A copy, because a CPU device may adopt the memory, and the step overwrites it.
        return jax.make_array_from_callback(weight.shape, sharding, lambda i: np.array(weight[i]))

    return jax.tree.map(place, tree, weight_shardings(tree, mesh))


def fetch_weights(tree: Any, shapes: Any) -> Any:
    """Undoes `place_weights`, into new NumPy arrays of `shapes`. All hosts must call it."""

    def fetch(weight: jax.Array, shape: Any) -> np.ndarray:
        if not weight.is_fully_addressable:
            everywhere = NamedSharding(weight.sharding.mesh, EVERYWHERE)  # type: ignore[attr-defined]
            weight = jax.jit(_same, out_shardings=everywhere)(weight)
        whole = np.empty(weight.shape, weight.dtype)
        for shard in weight.addressable_shards:
            whole[shard.index] = shard.data
        return np.ascontiguousarray(whole[..., : shape.shape[-1]])

    return jax.tree.map(fetch, tree, shapes)


def own_rows(mesh: Mesh, batch_size: int) -> slice:
    """The rows of a batch that this host's devices hold."""
    blocks = NamedSharding(mesh, BATCH).addressable_devices_indices_map((batch_size,)).values()
    spans = [block[0].indices(batch_size) for block in blocks if block]
    return slice(min(span[0] for span in spans), max(span[1] for span in spans))


def batch_placer(mesh: Mesh, batch_size: int) -> Callable[[np.ndarray], jax.Array]:
    """A function from this host's `own_rows` of an array to the whole array on the mesh."""
    sharding, first = NamedSharding(mesh, BATCH), own_rows(mesh, batch_size).start

    def place(rows: np.ndarray) -> jax.Array:
        def block(index: Any) -> np.ndarray:
            start, stop, _ = index[0].indices(batch_size)
            return rows[start - first : stop - first]

        return jax.make_array_from_callback((batch_size, *rows.shape[1:]), sharding, block)

    return place


def place_everywhere(array: np.ndarray, mesh: Mesh) -> jax.Array:
    return jax.make_array_from_callback(
        array.shape, NamedSharding(mesh, EVERYWHERE), array.__getitem__
    )


def _same(x: jax.Array) -> jax.Array:
    return x

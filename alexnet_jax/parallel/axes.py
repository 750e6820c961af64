"""The mesh's two axes, and the collectives along them that the model calls.

These run inside `jax.shard_map`, where an array is one device's block of the whole. On an axis
of one device they do nothing, so the same model also runs with no mesh at all.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jax import lax

DATA = "data"  # Divides the batch.
MODEL = "model"  # Divides the towers.
EVERY = (DATA, MODEL)  # Both at once: divides the fully connected layers' units.

Axis = str | tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Split:
    """How many devices lie along each axis of the mesh."""

    data: int = 1
    model: int = 1

    def size(self, axis: Axis) -> int:
        return {DATA: self.data, MODEL: self.model, EVERY: self.data * self.model}[axis]

    def share(self, count: int, axis: Axis) -> int:
        """One device's part of `count` things, rounded up: a remainder is padded with zeros."""
        return -(-count // self.size(axis))

    def all_gather(self, x: jax.Array, axis: Axis, dimension: int) -> jax.Array:
        """Joins the blocks of all devices along `axis`. Its gradient is a reduce-scatter."""
        if self.size(axis) == 1:
            return x
        # Gathering straight into an inner dimension would make XLA turn the layers around it
        # inside out in memory, to bring that dimension outermost.
        return jnp.concatenate(list(lax.all_gather(x, axis)), dimension)

    def own_rows(self, x: jax.Array) -> jax.Array:
        """Cuts this device's images out of a whole batch."""
        if self.data == 1:
            return x
        rows = len(x) // self.data
        return lax.dynamic_slice_in_dim(x, lax.axis_index(DATA) * rows, rows)

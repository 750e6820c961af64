"""The mesh's two axes, and the collectives that the model calls along them.

Inside `jax.shard_map` an array is one device's block of the whole. Outside it there is one device,
which holds everything, so the same model also runs with no mesh at all.
"""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import AbstractMesh

DATA = "data"  # Divides the batch.
MODEL = "model"  # Divides the towers.
BOTH_AXES = (DATA, MODEL)

Axes = str | tuple[str, ...]


def device_count(axes: Axes, mesh: AbstractMesh | None = None) -> int:
    """How many devices lie along the axes of `mesh`, or of the `shard_map` that we are inside."""
    if mesh is None:
        mesh = jax.sharding.get_abstract_mesh()
        if set(mesh.manual_axes) != set(BOTH_AXES):
            return 1
    return math.prod(mesh.shape[axis] for axis in ((axes,) if isinstance(axes, str) else axes))


def unit_axes(units: int, mesh: AbstractMesh | None = None) -> tuple[str, ...]:
    """The axes that share out a fully connected layer's units: both, if they divide them evenly."""
    even = [a for a in (BOTH_AXES, (DATA,), (MODEL,), ()) if units % device_count(a, mesh) == 0]
    return max(even, key=lambda axes: device_count(axes, mesh))


def all_gather(x: jax.Array, axes: Axes, dimension: int) -> jax.Array:
    """Joins the blocks of all devices along `axes`. Its gradient is a reduce-scatter."""
    if device_count(axes) == 1:
        return x
    # With tiled=True, XLA would lay the layers on either side out with `dimension` outermost.
    return jnp.concatenate(jnp.unstack(lax.all_gather(x, axes)), dimension)


def with_halo(x: jax.Array, axis: str, reach: int) -> tuple[jax.Array, slice]:
    """x between the `reach` nearest channels of the devices on either side, and where in that it
    lies. The first and last devices get zeros for the neighbour that they lack."""
    if not (upwards := [(i, i + 1) for i in range(device_count(axis) - 1)]):
        return x, slice(None)
    before = lax.ppermute(x[..., -reach:], axis, upwards)
    after = lax.ppermute(x[..., :reach], axis, [pair[::-1] for pair in upwards])
    return jnp.concatenate([before, x, after], -1), slice(reach, -reach)

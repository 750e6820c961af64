"""Running a layer on a few images at a time, so that its activations stay in a CPU's cache."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

Tree = TypeVar("Tree")

_PIXELS_IN_CACHE = 2 * 224 * 224


def in_slices(layer: Callable[[jax.Array], Tree], images: jax.Array) -> Tree:
    """Applies `layer`, from and to arrays [H, W, N, C], to images [N, H, W, C]."""
    most = max(1, _PIXELS_IN_CACHE // (images.shape[1] * images.shape[2]))
    size = max(size for size in range(1, most + 1) if len(images) % size == 0)
    slices = images.reshape(-1, size, *images.shape[1:])
    results = lax.map(lambda x: layer(jnp.moveaxis(x, 0, 2)), slices)
    return jax.tree.map(
        lambda y: jnp.moveaxis(y, 0, 2).reshape(*y.shape[1:3], len(images), -1), results
    )

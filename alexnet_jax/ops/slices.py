"""Running a layer on a few images at a time, so that its activations stay in a CPU's cache."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

Tree = TypeVar("Tree")

_PIXELS_IN_CACHE = 2 * 224 * 224


def in_slices(layer: Callable[[jax.Array], Tree], images: jax.Array, alone: bool = False) -> Tree:
    """Applies `layer`, from and to arrays [H, W, N, C], to images [N, H, W, C].

    One loop of small operations keeps one core busy, so a device that is `alone` runs two.
    """
    most = max(1, _PIXELS_IN_CACHE // (images.shape[1] * images.shape[2]))
    size = max(size for size in range(1, most + 1) if len(images) % size == 0)
    slices = images.reshape(-1, size, *images.shape[1:])
    loops = [
        lax.map(lambda x: layer(jnp.moveaxis(x, 0, 2)), part)
        for part in jnp.array_split(slices, min(1 + alone, len(slices)))
    ]

    def join(*parts: jax.Array) -> jax.Array:
        whole = jnp.concatenate([jnp.moveaxis(part, 0, 2) for part in parts], 2)
        return whole.reshape(*whole.shape[:2], len(images), -1)

    return jax.tree.map(join, *loops)  # type: ignore[no-any-return]

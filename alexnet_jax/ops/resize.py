"""Cutting a box out of each image, and resizing it."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from alexnet_jax.ops.backend import backend


def resized_boxes(
    images: jax.Array, corners: jax.Array, sides: jax.Array, size: int, longest: float, around: int
) -> jax.Array:
    """From images [N, S, S, 3] to float32 [N, size, size, 3], with linear weights and antialiasing.

    Args:
        corners: [N, 2]: each box's top and left.
        sides: [N, 2]: its height and width, at most `longest`. A negative one runs backwards from
            the corner, which mirrors the box.
        around: The value of what lies outside an image.
    """
    if backend() == "cpu":  # One image's work stays in the cache.
        pixels = max(2, math.ceil(2 * longest / size))
        resize = functools.partial(_from_nearest, pixels, size, around)
        return lax.map(lambda each: resize(*each), (images, corners, sides))  # type: ignore[no-any-return]
    return jax.vmap(functools.partial(_plain, size, around))(images, corners, sides)


def _plain(
    size: int, around: int, image: jax.Array, corner: jax.Array, sides: jax.Array
) -> jax.Array:
    scale, first = size / abs(sides), jnp.minimum(corner, corner + sides)
    box = around + jax.image.scale_and_translate(
        image.astype(jnp.float32) - around, (size, size, 3), (0, 1), scale, -first * scale, "linear"
    )
    box = jnp.where(sides[0] < 0, box[::-1], box)
    return jnp.where(sides[1] < 0, box[:, ::-1], box)


def _from_nearest(
    pixels: int, size: int, around: int, image: jax.Array, corner: jax.Array, sides: jax.Array
) -> jax.Array:
    """`_plain` multiplies by matrices that are nearly all zero. This reads only so many `pixels`
    along each axis, with a row's channels as one axis, which a CPU can vectorise."""
    steps, last = (sides / size)[:, None, None], len(image) - 1
    centres = corner[:, None, None] + (jnp.arange(size)[None, None] + 0.5) * steps - 0.5
    reach = jnp.maximum(abs(steps), 1)
    places = jnp.floor(centres - reach) + 1 + jnp.arange(pixels)[None, :, None]  # [2, pixels, size]
    weights = jnp.maximum(0, 1 - abs(places - centres) / reach) * (places >= 0) * (places <= last)
    inside = (centres >= -0.5) & (centres <= last + 0.5)
    weights = jnp.where(inside, weights / weights.sum(1, keepdims=True), 0)
    rows, columns = places.clip(0, last).astype(jnp.uint32)
    columns = lax.collapse(3 * columns[..., None] + jnp.arange(3, dtype="u4")[None, None], 1)
    rows, columns, down, across = lax.optimization_barrier(
        (rows, columns, weights[0], jnp.repeat(weights[1], 3, 1))
    )

    def read(x: jax.Array, *index: jax.Array | slice) -> jax.Array:
        return x.at[index].get(mode="promise_in_bounds").astype(jnp.float32)

    x = lax.collapse(image, 1)
    cut: Any = sum(down[i, :, None] * (read(x, rows[i]) - around) for i in range(pixels))
    cut = lax.optimization_barrier(cut)
    box = sum(across[i, None] * read(cut, slice(None), columns[i]) for i in range(pixels))
    return jnp.reshape(around + box, (size, size, 3))

"""Max pooling at stride 2 (paper §3.4): windows of 3 overlap, windows of 2 do not."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from alexnet_jax.ops.backend import backend

STRIDE = 2


def pooled_size(size: int, window: int) -> int:
    """How many whole windows fit along a side."""
    return (size - window) // STRIDE + 1


def plain_max_pool(x: jax.Array, window: int) -> jax.Array:
    """The definition, for x [N, H, W, C]."""
    return lax.reduce_window(
        x, -jnp.inf, lax.max, (1, window, window, 1), (1, STRIDE, STRIDE, 1), "VALID"
    )


def max_pool(x: jax.Array, window: int) -> jax.Array:
    """Equals `plain_max_pool`, one axis at a time, keeping only int8 winners for the gradient.

    Pooling the width first gives a tie to the first pixel in reading order, as the definition does.
    """
    if backend() == "plain":
        return plain_max_pool(x, window)
    for axis in (2, 1):
        if backend() == "cpu":  # Fused with the layers before, each input is computed nine times.
            x = lax.optimization_barrier(x)
        x = _pool_axis(x, window, axis)
    return x


def _candidates(x: jax.Array, window: int, axis: int) -> list[jax.Array]:
    """Every window's first pixel, every window's second, and so on.

    They are cut from even and odd pixels, since the gradient of a strided slice is slow.
    """
    count, before, after = pooled_size(x.shape[axis], window), x.shape[:axis], x.shape[axis + 1 :]
    x = jnp.pad(x, [(0, x.shape[axis] % 2 * (i == axis)) for i in range(x.ndim)])
    parities = jnp.unstack(x.reshape(*before, -1, 2, *after), axis=axis + 1)
    return [
        lax.slice_in_dim(parities[i % 2], i // 2, i // 2 + count, axis=axis) for i in range(window)
    ]


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _pool_axis(x: jax.Array, window: int, axis: int) -> jax.Array:
    return functools.reduce(jnp.maximum, _strided(x, window, axis))


def _strided(x: jax.Array, window: int, axis: int) -> list[jax.Array]:
    reach = STRIDE * (pooled_size(x.shape[axis], window) - 1) + 1
    return [lax.slice_in_dim(x, i, i + reach, STRIDE, axis) for i in range(window)]


@_pool_axis.defjvp
def _derivative(window: int, axis: int, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (x,), (dx,) = primals, tangents
    best = _pool_axis(x, window, axis)
    winner = jnp.full(best.shape, window - 1, jnp.int8)
    for i, candidate in reversed(list(enumerate(_strided(x, window, axis)[:-1]))):
        winner = jnp.where(candidate == best, i, winner)
    parts = (jnp.where(winner == i, d, 0) for i, d in enumerate(_candidates(dx, window, axis)))
    return best, functools.reduce(jnp.add, parts)

"""Max pooling at stride 2 (paper §3.4): windows of 3 overlap, windows of 2 do not."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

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
    return _pool_axis(_pool_axis(x, window, 2, x.shape[2]), window, 1, x.shape[1])


def cpu_max_pool(x: jax.Array, window: int) -> jax.Array:
    """Equals `max_pool` for x [H, W, N, C]. Fused, a CPU would compute each input nine times."""
    for axis in (1, 0):
        x = _pool_axis(lax.optimization_barrier(x), window, axis, x.shape[axis])
    return x


def _forward(x: jax.Array, window: int, axis: int, size: int) -> tuple[jax.Array, jax.Array]:
    reach = STRIDE * (pooled_size(size, window) - 1) + 1
    taps = [lax.slice_in_dim(x, i, i + reach, STRIDE, axis) for i in range(window)]
    best = functools.reduce(jnp.maximum, taps)
    winner = jnp.full(best.shape, window - 1, jnp.int8)
    for i in reversed(range(window - 1)):
        winner = jnp.where(taps[i] == best, i, winner)
    return best, winner


def _backward(
    window: int, axis: int, size: int, winner: jax.Array, g: jax.Array
) -> tuple[jax.Array]:
    pairs = -(-size // STRIDE)

    def share(tap: int) -> jax.Array:
        """The gradient that each window sends to its `tap`, by pair of input pixels."""
        widths = [(0, 0)] * g.ndim
        widths[axis] = (tap // STRIDE, pairs - g.shape[axis] - tap // STRIDE)
        return jnp.pad(jnp.where(winner == tap, g, 0), widths)

    even, odd = (functools.reduce(jnp.add, map(share, range(i, window, STRIDE))) for i in (0, 1))
    woven = jnp.stack([even, odd], axis + 1).reshape(*g.shape[:axis], -1, *g.shape[axis + 1 :])
    return (lax.slice_in_dim(woven, 0, size, 1, axis),)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3))
def _pool_axis(x: jax.Array, window: int, axis: int, size: int) -> jax.Array:
    return _forward(x, window, axis, size)[0]


_pool_axis.defvjp(_forward, _backward)

"""A fully connected layer for one image, whose cost is reading the weights."""

import jax
import jax.numpy as jnp
from jax import lax

_ROWS_AT_ONCE = 8


@jax.custom_jvp
def skipping_zeros(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """After a ReLU most inputs are zero, and their rows of the kernel need never be read."""
    inputs = x.shape[1]
    (rows,) = jnp.nonzero(x[0], size=inputs + _ROWS_AT_ONCE, fill_value=inputs)
    values = x[0].at[rows].get(mode="fill", fill_value=0).astype(jnp.float32)

    def add_rows(turn: jax.Array, total: jax.Array) -> jax.Array:
        for i in range(_ROWS_AT_ONCE):
            place = turn * _ROWS_AT_ONCE + i
            total += values[place] * lax.dynamic_slice_in_dim(kernel, rows[place], 1)
        return total

    turns, zero = -(-jnp.count_nonzero(x) // _ROWS_AT_ONCE), jnp.zeros((1, kernel.shape[1]))
    total = lax.fori_loop(1, turns, add_rows, add_rows(jnp.int32(0), zero))
    return jnp.asarray(total, x.dtype)


skipping_zeros.defjvps(lambda dx, _, x, kernel: dx @ kernel, lambda dk, _, x, kernel: x @ dk)

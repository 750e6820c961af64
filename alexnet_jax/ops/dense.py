"""A fully connected layer's product on a CPU, where one image is bound by reading the weights."""

import jax
import jax.numpy as jnp
from jax import lax

_ROWS_AT_ONCE = 8


def cpu_dense(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Equals x @ kernel, for x [N, inputs]."""
    return _skipping_zeros(x, kernel) if len(x) == 1 else x @ kernel


@jax.custom_jvp
def _skipping_zeros(x: jax.Array, kernel: jax.Array) -> jax.Array:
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
    return jnp.asarray(lax.fori_loop(0, turns, add_rows, zero), x.dtype)


_skipping_zeros.defjvps(lambda dx, _, x, kernel: dx @ kernel, lambda dk, _, x, kernel: x @ dk)

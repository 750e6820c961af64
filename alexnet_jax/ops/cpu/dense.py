"""A fully connected layer on a CPU, where a small batch's cost is reading the weights."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

SPARSE_IMAGES = 2
_ROWS_AT_ONCE = 8
_ROUNDED_IMAGES = 48  # Fewer do not repay rounding float32 weights to bfloat16 at every call.
_BLOCK_WEIGHTS = 1 << 20


def dense(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Equals x @ kernel, in the dtype of x."""
    dtype = x.dtype if len(x) >= _ROUNDED_IMAGES else jnp.promote_types(x.dtype, kernel.dtype)
    return _product(x.astype(dtype), kernel.astype(dtype)).astype(x.dtype)


def by_transposed(transposed: jax.Array, x: jax.Array) -> jax.Array:
    """Equals x @ transposed.T. XLA copies a product's right factor first, so that is the batch."""
    x = x.astype(transposed.dtype)
    columns = lax.dot_general(transposed, x, (((1,), (1,)), ((), ())), preferred_element_type="f4")
    return lax.optimization_barrier(columns).T  # type: ignore[no-any-return]


@jax.custom_jvp
def _product(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return (_skipping_zeros if len(x) <= SPARSE_IMAGES else _in_blocks)(x, kernel).astype(x.dtype)


def _along_inputs(dx: jax.Array, _: Any, x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Written so that its transpose is kernel @ dy.T, which reads the weights in their order."""
    if kernel.dtype != "float32":
        return dx @ kernel
    columns = lax.dot_general(kernel, lax.optimization_barrier(dx.T), (((0,), (0,)), ((), ())))
    return lax.optimization_barrier(columns).T  # type: ignore[no-any-return]


_product.defjvps(_along_inputs, lambda dk, _, x, kernel: x @ dk)


def _in_blocks(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """XLA's copy of a whole kernel would be new memory at every call. A block's stays in cache."""
    inputs, units = kernel.shape
    rows = min(inputs, max(64, _BLOCK_WEIGHTS // units))

    def product(first: Any, count: int) -> jax.Array:
        part = lax.dynamic_slice_in_dim(x, first, count, 1)
        block = lax.dynamic_slice_in_dim(kernel, first, count)
        return jnp.matmul(part, block, preferred_element_type=jnp.promote_types(x.dtype, "f4"))

    blocks, rest = divmod(inputs - 1, rows)
    start = product(blocks * rows, rest + 1)
    return lax.fori_loop(0, blocks, lambda i, y: y + product(i * rows, rows), start)  # type: ignore[no-any-return]


def _skipping_zeros(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """After a ReLU most inputs are zero, and their rows of the kernel need never be read."""
    inputs, used = x.shape[1], (x != 0).any(0)
    (rows,) = jnp.nonzero(used, size=inputs + 2 * _ROWS_AT_ONCE, fill_value=inputs)
    values = x.T.at[rows].get(mode="fill", fill_value=0).astype(jnp.float32)

    def add_rows(turn: jax.Array, total: jax.Array) -> jax.Array:
        for i in range(_ROWS_AT_ONCE):
            place = turn * _ROWS_AT_ONCE + i
            total += values[place][:, None] * lax.dynamic_slice_in_dim(kernel, rows[place], 1)
        return total

    def add_turns(first: jax.Array, last: jax.Array) -> jax.Array:
        start = add_rows(first, jnp.zeros((len(x), kernel.shape[1])))
        return lax.fori_loop(first + 1, last, add_rows, start)  # type: ignore[no-any-return]

    half = jnp.maximum(1, -(-used.sum() // (2 * _ROWS_AT_ONCE)))  # Two loops keep two cores busy.
    return add_turns(0 * half, half) + add_turns(half, 2 * half)

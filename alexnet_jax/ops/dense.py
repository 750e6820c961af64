"""A fully connected layer's product."""

import jax
import jax.numpy as jnp

from alexnet_jax.ops.backend import backend, precision
from alexnet_jax.ops.cpu import dense as cpu


def dense(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Equals x [N, inputs] @ kernel [inputs, units], in the dtype of x."""
    if backend() == "cpu":
        return cpu.dense(x, kernel)
    return jnp.matmul(x, kernel.astype(x.dtype), precision=precision(x))

"""A fully connected layer's product."""

import jax
import jax.numpy as jnp

from alexnet_jax.ops.backend import backend, precision
from alexnet_jax.ops.cpu.dense import skipping_zeros


def dense(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Equals x [N, inputs] @ kernel [inputs, units], in the dtype of x."""
    if backend() == "cpu" and len(x) == 1:
        return skipping_zeros(x, kernel.astype(x.dtype))
    return jnp.matmul(x, kernel.astype(x.dtype), precision=precision(x))

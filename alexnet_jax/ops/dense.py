"""A fully connected layer's product."""

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from alexnet_jax.ops.backend import backend, precision
from alexnet_jax.ops.cpu import dense as cpu


def dense(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Equals x [N, inputs] @ kernel [inputs, units], in the dtype of x."""
    if backend() == "cpu":
        return cpu.dense(x, kernel)
    return jnp.matmul(x, kernel.astype(x.dtype), precision=precision(x))


def transposes(images: int) -> bool:
    """Whether so many images are quicker with a kernel that was transposed beforehand."""
    return backend() == "cpu" and images > cpu.SPARSE_IMAGES


def prepare_dense(kernel: jax.Array, transpose: bool) -> Partial:
    """`dense` as a function of x alone, for inference."""
    return Partial(cpu.by_transposed, kernel.T) if transpose else Partial(_by_kernel, kernel)


def _by_kernel(kernel: jax.Array, x: jax.Array) -> jax.Array:
    return dense(x.astype(kernel.dtype), kernel)

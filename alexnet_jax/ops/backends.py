"""Which algorithm each operation uses on which hardware. All give the same values."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from alexnet_jax.ops import conv, dense, lrn, pool, slices


@dataclasses.dataclass(frozen=True)
class Ops:
    """The operations that the model is made of."""

    conv: Callable[[jax.Array, jax.Array, int, tuple[int, int]], jax.Array]
    lrn: Callable[[jax.Array, lrn.LRN], jax.Array]
    max_pool: Callable[[jax.Array, int], jax.Array]
    dense: Callable[[jax.Array, jax.Array], jax.Array] = jnp.matmul
    # Applies the first layer, whose activations are the largest, to the batch of images.
    over_images: Callable[..., Any] = lambda layer, images, alone: layer(images)
    # Where the convolutional layers keep the images: [N, H, W, C] or [H, W, N, C].
    batch_axis: int = 0


PLAIN = Ops(conv.plain_conv, lrn.plain_lrn, pool.plain_max_pool)
ACCELERATOR = Ops(conv.plain_conv, lrn.lrn, pool.max_pool)
CPU = Ops(
    conv=conv.cpu_conv,
    lrn=lrn.lrn,
    max_pool=pool.cpu_max_pool,
    dense=dense.cpu_dense,
    over_images=slices.in_slices,
    batch_axis=2,
)


def ops_for(platform: str) -> Ops:
    """The quickest operations for a JAX platform such as 'cpu', 'gpu' or 'tpu'."""
    return CPU if platform == "cpu" else ACCELERATOR


def compiler_options(platform: str) -> dict[str, Any]:
    """For `jax.jit`. Left alone, XLA's CPU loops use only half of an AVX-512 register."""
    return {"xla_cpu_prefer_vector_width": 512} if platform == "cpu" else {}

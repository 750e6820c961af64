"""The choice of a convolution's algorithm, by its shapes."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial

from alexnet_jax.ops.cpu import spectral, winograd

# The spectral algorithm takes the fewest products, but its transformed kernels are six times the
# size of Winograd's, which only a large batch repays.
SPECTRAL_BATCH = 40
# With fewer input channels, either's transforms cost more than the products that they save.
_FEWEST_CHANNELS = 8


def prepare(
    x: jax.Array | jax.ShapeDtypeStruct, kernel: jax.Array, stride: int, padding: tuple[int, int]
) -> Partial | None:
    """The convolution of arrays like x, with its kernel transformed. None where XLA's is best."""
    (images, height, width, channels), (size, _, inputs, _) = x.shape, kernel.shape
    towers, folded = channels // inputs, -(-size // stride)
    keeps_size = stride == 1 and size % 2 == 1 and padding == (size // 2, size // 2)
    tiled = folded in winograd.SPANS and 1 in (stride, towers)
    if not x.size:
        return None
    if inputs * stride**2 < _FEWEST_CHANNELS:
        return Partial(_patch_conv, kernel) if keeps_size and towers == 1 else None
    if keeps_size and images >= (SPECTRAL_BATCH if tiled else 4):
        w = spectral.transform_kernel(kernel.astype(x.dtype), height, width, towers)
        return Partial(functools.partial(spectral.convolve, size), w)
    if tiled:
        w = winograd.transform_kernel(kernel, stride, towers)
        return Partial(functools.partial(winograd.convolve, size, stride, padding), w)
    return None


def _patch_conv(kernel: jax.Array, x: jax.Array) -> jax.Array:
    """One product with a copy of x for each of the kernel's pixels: XLA's own gradient is slow."""
    (images, height, width, _), size = x.shape, len(kernel)
    planes = jnp.pad(x.transpose(3, 1, 2, 0), [(0, 0)] + [(size // 2, size // 2)] * 2 + [(0, 0)])
    planes = lax.optimization_barrier(planes)
    patches = jnp.stack(
        [planes[:, i : i + height, j : j + width] for i, j in np.ndindex(size, size)]
    )
    y = patches.reshape(-1, height * width * images).T @ kernel.reshape(-1, kernel.shape[-1])
    return y.reshape(height, width, images, -1).transpose(2, 0, 1, 3).astype(x.dtype)

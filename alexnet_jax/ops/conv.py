"""Convolution: the plain definition, and the choice of a faster algorithm on a CPU."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from alexnet_jax.ops.spectral import spectral_conv
from alexnet_jax.ops.winograd import winograd_conv

# The spectral algorithm first transforms the kernels, which only a batch repays.
_SPECTRAL_MIN_BATCH = 4
# With fewer input channels its transforms cost more than the products that they save.
_SPECTRAL_MIN_CHANNELS = 8


def plain_conv(x: jax.Array, kernel: jax.Array, stride: int, padding: tuple[int, int]) -> jax.Array:
    """Convolves x [N, H, W, in] with kernel [taps, taps, in, out], by XLA's own algorithm."""
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), (padding, padding), dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def cpu_conv(x: jax.Array, kernel: jax.Array, stride: int, padding: tuple[int, int]) -> jax.Array:
    """Equals `plain_conv` for x [H, W, N, in], by the algorithm that suits these shapes."""
    taps, _, channels, _ = kernel.shape
    keeps_size = stride == 1 and taps % 2 == 1 and padding == (taps // 2, taps // 2)
    # In float32, since the transforms would magnify bfloat16's rounding.
    dtype, x, kernel = x.dtype, x.astype("float32"), kernel.astype("float32")
    if stride > 1 and 2 * stride < taps <= 3 * stride:
        y = winograd_conv(x, kernel, stride, padding)
    elif keeps_size and channels < _SPECTRAL_MIN_CHANNELS:
        y = _patch_conv(x, kernel)
    elif keeps_size and x.shape[2] >= _SPECTRAL_MIN_BATCH:
        y = spectral_conv(x, kernel)
    else:
        y = plain_conv(x.transpose(2, 0, 1, 3), kernel, stride, padding).transpose(1, 2, 0, 3)
    return y.astype(dtype)


def _patch_conv(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """One product with a copy of x for each tap: XLA's own kernel gradient is slow on a CPU."""
    (height, width, images, _), taps = x.shape, len(kernel)
    planes = jnp.pad(jnp.moveaxis(x, 3, 0), [(0, 0)] + [(taps // 2, taps // 2)] * 2 + [(0, 0)])
    planes = lax.optimization_barrier(planes)
    patches = jnp.stack(
        [planes[:, i : i + height, j : j + width] for i, j in np.ndindex(taps, taps)]
    )
    y = patches.reshape(-1, height * width * images).T @ kernel.reshape(-1, kernel.shape[-1])
    return y.reshape(height, width, images, -1)

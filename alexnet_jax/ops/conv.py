"""Convolution: the plain definition, and the choice of a faster algorithm on a CPU."""

import jax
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
    if 2 * stride < taps <= 3 * stride and stride > 1:
        y = winograd_conv(x.astype("float32"), kernel.astype("float32"), stride, padding)
    elif keeps_size and x.shape[2] >= _SPECTRAL_MIN_BATCH and channels >= _SPECTRAL_MIN_CHANNELS:
        y = spectral_conv(x.astype("float32"), kernel.astype("float32"))
    else:
        y = plain_conv(x.transpose(2, 0, 1, 3), kernel, stride, padding).transpose(1, 2, 0, 3)
    return y.astype(x.dtype)  # Both transforms would magnify bfloat16's rounding.

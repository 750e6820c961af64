"""Convolution, in which each tower's kernels read only that tower's channels (paper §3.2)."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import Partial

from alexnet_jax.ops.backend import backend, precision
from alexnet_jax.ops.cpu import conv as cpu


def plain_conv(x: jax.Array, kernel: jax.Array, stride: int, padding: tuple[int, int]) -> jax.Array:
    """Convolves x [N, H, W, towers * in] with kernel [size, size, in, towers * out].

    Each tower is a convolution of its own, since XLA's gradient of a grouped one is slow.
    """
    towers = x.shape[-1] // kernel.shape[2]
    outputs = [
        lax.conv_general_dilated(
            *pair,
            window_strides=(stride, stride),
            padding=(padding, padding),
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            precision=precision(x),
        )
        for pair in zip(jnp.split(x, towers, -1), jnp.split(kernel, towers, -1), strict=True)
    ]
    return jnp.concatenate(outputs, -1)


def conv(x: jax.Array, kernel: jax.Array, stride: int, padding: tuple[int, int]) -> jax.Array:
    """Equals `plain_conv` in the dtype of x, by the algorithm that suits the hardware."""
    # Devices that share a batch sum their kernel gradients at this cast. Left to JAX, it would
    # come after the kernel's transform, where the gradient is many times larger.
    varying = jax.typeof(x).manual_axis_type.varying - jax.typeof(kernel).manual_axis_type.varying
    kernel = lax.pcast(kernel, tuple(sorted(varying)), to="varying")
    if backend() == "cpu" and (tuned := cpu.prepare(x, kernel, stride, padding)):
        return tuned(x)  # type: ignore[no-any-return]
    return plain_conv(x, kernel.astype(x.dtype), stride, padding)


def prepare_conv(
    x: jax.ShapeDtypeStruct, kernel: jax.Array, stride: int, padding: tuple[int, int]
) -> Partial:
    """`conv` as a function of arrays like x, with all work on the kernel done, for inference."""
    # In bfloat16 only the spectral algorithm beats a CPU's own convolution, through oneDNN.
    transform = backend() == "cpu" and (x.dtype == "float32" or x.shape[0] >= cpu.SPECTRAL_BATCH)
    if transform and (tuned := cpu.prepare(x, kernel, stride, padding)):
        return tuned
    return Partial(
        lambda kernel, x: plain_conv(x.astype(kernel.dtype), kernel, stride, padding),
        kernel.astype(x.dtype),
    )

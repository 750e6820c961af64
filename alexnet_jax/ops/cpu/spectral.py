"""A size-preserving convolution as matrix products in the Fourier domain.

A convolution is a product at each frequency, and with many channels that product is a matrix
product, [images, in] @ [in, out]. The transforms are small matrix products too, so the whole
algorithm and its gradient run at the speed of XLA's best CPU kernel. For each pair of channels,
conv3 takes 294 multiplications in place of 1,521, and conv2 1,350 in place of 18,225.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


class _Transforms(NamedTuple):
    """With `period` P along the height and Q along the width, and G = P / 2 groups:"""

    down: np.ndarray  # [P, H]: a real DFT along the height, two rows to a group.
    across: np.ndarray  # [G, 3Q, 2W]: each group's DFT along the width, as factors to multiply.
    kernel: np.ndarray  # [G * 3Q, taps * taps]: the kernel's matching factors.
    back_across: np.ndarray  # [G, 2W, 3Q]
    back_down: np.ndarray  # [H, P]


def _dft(size: int, taps: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns one axis's DFT of pixels [period, size] and conjugate DFT of taps [period, taps]."""
    period = size + taps // 2  # Both borders share one strip of zeros.
    period += period % 2
    angle = 2j * np.pi * np.arange(period)[:, None] / period
    return np.exp(-angle * np.arange(size)), np.exp(angle * (np.arange(taps) - taps // 2))


def _real_products(
    data: np.ndarray, kernel: np.ndarray, back: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Rewrites Re(back.T @ ((data @ x) * (kernel @ w))) with three real products a frequency."""
    return (
        np.concatenate([data.real + data.imag, data.real, data.imag]),
        np.concatenate([kernel.real, kernel.imag - kernel.real, kernel.real + kernel.imag]),
        np.concatenate([back.real - back.imag, -back.imag, -back.real]),
    )


@functools.cache
def _transforms(height: int, width: int, taps: int) -> _Transforms:
    rows, row_taps = _dft(height, taps)
    columns, column_taps = _dft(width, taps)
    groups, half = len(rows) // 2, len(columns) // 2

    # Frequencies 0 and P/2 of the height are real, so they share the first group, and each
    # needs only half of the width's spectrum. Every other group is one complex frequency.
    down = [rows[0].real, rows[groups].real]
    twice = np.r_[1, np.full(half - 1, 2), 1][:, None]
    shared = [
        _real_products(
            np.kron(place, columns[: half + 1]),
            np.kron(row_taps[frequency], column_taps[: half + 1]),
            np.kron(place, twice * columns[: half + 1].conj()),
        )
        for place, frequency in (([1, 0], 0), ([0, 1], groups))
    ]
    # The width's own two real frequencies need one product each, not three.
    needed = np.ones((3, half + 1), bool)
    needed[1:, [0, half]] = False
    first = [
        np.concatenate([m[needed.ravel()] for m in pair]) for pair in zip(*shared, strict=True)
    ]
    factors = [[np.pad(m, ((0, 6 * half - len(m)), (0, 0))) for m in first]]
    for frequency in range(1, groups):
        down += [rows[frequency].real, rows[frequency].imag]
        data = np.kron([1, 1j], columns)
        kernel = np.kron(row_taps[frequency], column_taps)
        factors.append(list(_real_products(data, kernel, 2 * data.conj())))

    across, kernel, back = (np.array(m, np.float32) for m in zip(*factors, strict=True))
    real_dft = np.array(down, np.float32)
    return _Transforms(
        real_dft,
        across,
        kernel.reshape(-1, taps * taps),
        back.transpose(0, 2, 1) / len(columns),
        real_dft.T / len(rows),
    )


def transform_kernel(kernel: jax.Array, height: int, width: int, towers: int) -> jax.Array:
    """[factors * towers, in, out], for images of this height and width."""
    size, _, inputs, outputs = kernel.shape
    w = kernel.reshape(size * size, inputs, towers, -1).swapaxes(1, 2)
    w = _transforms(height, width, size).kernel.astype(w.dtype) @ w.reshape(size * size, -1)
    return w.reshape(-1, inputs, outputs // towers)


def convolve(size: int, w: jax.Array, x: jax.Array) -> jax.Array:
    """Equals `plain_conv` at stride 1, with the kernel of this odd size that `w` is the transform
    of, and the padding that keeps the image's size."""
    (images, height, width, channels), inputs = x.shape, w.shape[1]
    towers = channels // inputs
    t = _Transforms(*(matrix.astype(w.dtype) for matrix in _transforms(height, width, size)))
    groups, factors, _ = t.across.shape

    # With the pixels outermost, every stage is a matrix product over contiguous memory.
    x = x.astype(w.dtype).reshape(images, height, width, towers, inputs).transpose(1, 2, 3, 0, 4)
    x = jnp.matmul(t.down, x.reshape(height, -1))
    x = jnp.matmul(t.across, x.reshape(groups, 2 * width, -1))
    y = x.reshape(-1, images, inputs) @ w
    y = jnp.matmul(t.back_across, y.reshape(groups, factors, -1))
    y = jnp.matmul(t.back_down, y.reshape(2 * groups, -1))
    y = y.reshape(height, width, towers, images, -1).transpose(3, 0, 1, 2, 4)
    return lax.collapse(y, 3)

"""Convolution by Winograd's minimal filtering (Lavin and Gray, 2016).

The output is cut into tiles. A 5x5 tile under a 3x3 kernel reads a span of 7x7 pixels, and after
a small transform of both it takes 49 products in place of 225. A strided convolution is first made
one of stride 1: with each 4x4 block of pixels folded into the channels, conv1's kernel is 3x3.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# A span's side, by the kernel's. Larger spans lose too many digits.
SPANS = {3: 7, 5: 8}
_CACHED_FLOATS = 5 << 17


@functools.cache
def _matrices(size: int) -> tuple[np.ndarray, ...]:
    """Along one axis, tile = output @ ((data @ span) * (kernel @ weights)).

    They evaluate polynomials at points spread evenly round a half circle, and interpolate back.
    """
    span = SPANS[size]
    angles = np.pi * np.arange(span)[:, None] / span

    def evaluation(terms: int) -> np.ndarray:
        return np.cos(angles) ** np.arange(terms)[::-1] * np.sin(angles) ** np.arange(terms)

    matrices = np.linalg.inv(evaluation(span)).T, evaluation(size), evaluation(span - size + 1).T
    return tuple(matrix.astype(np.float32) for matrix in matrices)


def _transform(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    """Applies matrix [m, n] to both leading axes of x [n, n, ...]."""
    m, n = matrix.shape
    y = jnp.matmul(matrix, x.reshape(n, -1)).reshape(m, n, -1)
    return (jnp.broadcast_to(matrix, (m, m, n)) @ y).reshape(m, m, *x.shape[2:])


def _gather(x: jax.Array, shape: tuple[int, ...], source: Callable[..., tuple]) -> jax.Array:
    """An array [*shape, C] whose row at each index is x[source(*index)].

    XLA copies rows twice as fast as it transposes six axes.
    """
    rows = np.ravel_multi_index(source(*np.indices(shape, sparse=True)), x.shape[:-1])
    flat = lax.optimization_barrier(x.reshape(-1, x.shape[-1]))
    picked = flat.at[np.uint32(rows.ravel())].get(mode="promise_in_bounds")
    return picked.reshape(*shape, -1)


def _in_slices(function: Callable[[jax.Array], jax.Array], x: jax.Array, most: int) -> jax.Array:
    """Applies the function to at most so many images at a time."""
    count = -(-len(x) // most)
    if count == 1:
        return function(x)
    padded = jnp.pad(x, [(0, -len(x) % count)] + [(0, 0)] * 3)
    return lax.collapse(lax.map(function, padded.reshape(count, -1, *x.shape[1:])), 0, 2)[: len(x)]


def transform_kernel(kernel: jax.Array, stride: int, towers: int) -> jax.Array:
    """[span, span, towers, folded inputs, outputs], for a kernel that folds to one of `SPANS`."""
    size, _, inputs, outputs = kernel.shape
    folded = -(-size // stride)
    w = jnp.pad(kernel, [(0, folded * stride - size)] * 2 + [(0, 0)] * 2)
    w = w.reshape(folded, stride, folded, stride, inputs, towers, -1).transpose(0, 2, 5, 1, 3, 4, 6)
    return _transform(
        _matrices(folded)[1], w.reshape(folded, folded, towers, -1, outputs // towers)
    )


def convolve(
    size: int, stride: int, padding: tuple[int, int], w: jax.Array, x: jax.Array
) -> jax.Array:
    """Equals `plain_conv` with the kernel of this size that `w` is the transform of."""
    (_, *sides, channels), towers, folded = x.shape, w.shape[2], -(-size // stride)
    of_data, _, of_output = _matrices(folded)
    tile, span = of_output.shape
    height, width = ((side + sum(padding) - size) // stride + 1 for side in sides)
    tiles = -(-height // tile), -(-width // tile)

    def of_slice(x: jax.Array) -> jax.Array:
        images, before = len(x), padding[0]
        rows, columns = (count * tile + folded - 1 for count in tiles)
        below, right = rows * stride - sides[0] - before, columns * stride - sides[1] - before
        # Padded as whole rows of pixels: a CPU cannot vectorise over three channels.
        edges = (0, 0, 0), (before, below, 0), (before * channels, right * channels, 0)
        # Nor can it vectorise the first layer's padding, if that is fused with other work.
        apart: Callable[..., jax.Array] = lax.optimization_barrier if stride > 1 else jnp.asarray
        x = apart(lax.pad(apart(lax.collapse(x, 2)), jnp.zeros((), x.dtype), edges))
        x = x.reshape(images, rows, stride, columns, -1).swapaxes(2, 3)
        spans = _gather(
            x.reshape(images, rows, columns, towers, -1),
            (span, span, towers, images, *tiles),
            lambda i, j, t, n, row, column: (n, row * tile + i, column * tile + j, t),
        )
        spans = lax.collapse(spans, 3, 6)
        # In float32, since these transforms would magnify bfloat16's rounding.
        y = _transform(of_output, _transform(of_data, spans.astype("float32")) @ w)
        y = _gather(
            y.reshape(tile, tile, towers, images, *tiles, -1),
            (images, height, width, towers),
            lambda n, i, j, t: (i % tile, j % tile, t, n, i // tile, j // tile),
        )
        return lax.collapse(y, 3).astype(x.dtype)

    # Few enough images to stay in the cache, unless reading the kernels again would cost more.
    floats_an_image = span * span * math.prod(tiles) * towers * w.shape[-2]
    return _in_slices(of_slice, x, max(1, max(_CACHED_FLOATS, 2 * w.size) // floats_an_image))

"""A strided convolution such as conv1, by Winograd's minimal filtering (Lavin and Gray, 2016).

Folding each 4x4 block of pixels into the channels turns 11x11 taps at stride 4 into 3x3 taps at
stride 1. F(5x5, 3x3) then computes each 5x5 tile of the output with 49 products, not 225.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_TAPS, _TILE = 3, 5
_SPAN = _TILE + _TAPS - 1


def _evaluation(terms: int) -> np.ndarray:
    """[7, terms]: evaluates a polynomial at six well-conditioned points and at infinity."""
    points = np.array([0, 1, -1, 2, -0.5, -2])
    return np.vstack([points[:, None] ** np.arange(terms), np.eye(terms)[-1]])


# In one dimension, tile = _OUTPUT @ ((_DATA @ span) * (_KERNEL @ taps)).
_DATA = np.linalg.inv(_evaluation(_SPAN)).T.astype(np.float32)
_KERNEL = _evaluation(_TAPS).astype(np.float32)
_OUTPUT = _evaluation(_TILE).T.astype(np.float32)


def _transform(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    """Applies matrix [m, n] to both leading axes of x [n, n, ...]."""
    m, n = matrix.shape
    y = jnp.matmul(matrix, x.reshape(n, -1)).reshape(m, n, -1)
    return (jnp.broadcast_to(matrix, (m, m, n)) @ y).reshape(m, m, *x.shape[2:])


def _fold(x: jax.Array, stride: int, blocks: tuple[int, int], before: int) -> jax.Array:
    """Pads or trims x [H, W, N, C] to whole blocks: [*blocks, N, stride * stride * C]."""
    height, width, images, channels = x.shape
    rows, columns = blocks
    below, right = rows * stride - height - before, columns * stride - width - before
    # Padded as whole rows of pixels: a CPU cannot vectorise over three channels.
    x = x.swapaxes(1, 2).reshape(height, images, width * channels)
    x = lax.pad(x, 0.0, ((before, below, 0), (0, 0, 0), (before * channels, right * channels, 0)))
    x = lax.optimization_barrier(x).reshape(rows, stride, images, columns, -1)
    return x.transpose(0, 3, 2, 1, 4).reshape(rows, columns, images, -1)


@jax.custom_vjp
def _permute(x: jax.Array, order: jax.Array, inverse: jax.Array) -> jax.Array:
    """Reorders x's rows. XLA copies rows twice as fast as it transposes six axes."""
    return x.at[order].get(mode="promise_in_bounds")


_permute.defvjp(
    lambda x, order, inverse: (_permute(x, order, inverse), (order, inverse)),
    lambda saved, g: (_permute(g, *saved[::-1]), None, None),
)


def winograd_conv(
    x: jax.Array, kernel: jax.Array, stride: int, padding: tuple[int, int]
) -> jax.Array:
    """Convolves x [H, W, N, in] with kernel [taps, taps, in, out], where taps <= 3 * stride."""
    images, taps, outputs = x.shape[2], len(kernel), kernel.shape[-1]
    height, width = ((size + sum(padding) - taps) // stride + 1 for size in x.shape[:2])
    rows, columns = -(-height // _TILE), -(-width // _TILE)

    x = _fold(x, stride, (rows * _TILE + _TAPS - 1, columns * _TILE + _TAPS - 1), padding[0])
    x = lax.optimization_barrier(x)  # Fused into the slices below, the fold is far slower.
    spans = jnp.stack(
        [
            x[i : i + rows * _TILE - _TILE + 1 : _TILE, j : j + columns * _TILE - _TILE + 1 : _TILE]
            for i, j in np.ndindex(_SPAN, _SPAN)
        ]
    ).reshape(_SPAN, _SPAN, -1, x.shape[-1])
    w = _fold(kernel.swapaxes(2, 3), stride, (_TAPS, _TAPS), 0).swapaxes(2, 3)
    tiles = _transform(_OUTPUT, _transform(_DATA, spans) @ _transform(_KERNEL, w))

    place = np.arange(tiles.size // outputs).reshape(_TILE, _TILE, rows, columns, images)
    order = place.transpose(2, 0, 3, 1, 4).ravel()
    y = _permute(tiles.reshape(-1, outputs), jnp.asarray(order), jnp.asarray(np.argsort(order)))
    return y.reshape(rows * _TILE, columns * _TILE, images, outputs)[:height, :width]

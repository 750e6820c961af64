"""Local response normalisation (paper §3.3).

    b_i = a_i / (k + alpha * sum of a_j² over the n channels around i) ** beta

The sum is cut at the ends of the last axis, which is one tower's channels.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from alexnet_jax.ops.backend import backend


@dataclasses.dataclass(frozen=True)
class LRN:
    """The constants, as the paper writes them: `alpha` is not divided by `n`, which is odd."""

    k: float = 2.0
    n: int = 5
    alpha: float = 1e-4
    beta: float = 0.75


def _window_sum(x: jax.Array, n: int) -> jax.Array:
    """Adds shifted copies, which XLA fuses with the arithmetic on either side."""
    padded = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(n // 2, n // 2)])
    return functools.reduce(jnp.add, (padded[..., i : i + x.shape[-1]] for i in range(n)))


def plain_lrn(a: jax.Array, c: LRN) -> jax.Array:
    """The definition, for a [..., channels]."""
    return a / (c.k + c.alpha * _window_sum(a * a, c.n)) ** c.beta


def lrn(a: jax.Array, c: LRN, towers: int = 1) -> jax.Array:
    """Equals `plain_lrn` on each tower's part of a [..., towers * channels]."""
    by_tower = a.reshape(*a.shape[:-1], towers, a.shape[-1] // towers)
    return (plain_lrn if backend() == "plain" else _lean_lrn)(by_tower, c).reshape(a.shape)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _lean_lrn(a: jax.Array, c: LRN) -> jax.Array:
    """Sums in float32, and takes square roots where the definition calls pow."""
    return (a * _powers(a, c)[0]).astype(a.dtype)


def _powers(a: jax.Array, c: LRN) -> tuple[jax.Array, jax.Array]:
    """s ** -beta and 1 / s, where s is the bracket in the definition."""
    root = lax.rsqrt(c.k + c.alpha * _window_sum(jnp.square(a.astype(jnp.float32)), c.n))
    return root * jnp.sqrt(root) if c.beta == 0.75 else root ** (2 * c.beta), root * root


@_lean_lrn.defjvp
def _derivative(c: LRN, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """db_i = s_i^-beta (da_i - 2 alpha beta a_i / s_i * the sum over i's window of a_j da_j)."""
    (a,), (da,) = primals, tangents
    scale, inverse = _powers(a, c)
    da = da.astype(jnp.float32)
    through_neighbours = 2 * c.alpha * c.beta * inverse * (a * _window_sum(a * da, c.n))
    return _lean_lrn(a, c), (scale * (da - through_neighbours)).astype(a.dtype)

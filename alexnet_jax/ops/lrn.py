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
    b = (a * _scale(_root(a, c), c)).astype(a.dtype)
    # Fused with the joining of the towers, a CPU's loop is not vectorised.
    return lax.optimization_barrier(b) if backend() == "cpu" else b  # type: ignore[no-any-return]


def _root(a: jax.Array, c: LRN) -> jax.Array:
    """s ** -0.5, where s is the bracket in the definition."""
    return lax.rsqrt(c.k + c.alpha * _window_sum(jnp.square(a.astype(jnp.float32)), c.n))


def _scale(root: jax.Array, c: LRN) -> jax.Array:
    return root * jnp.sqrt(root) if c.beta == 0.75 else root ** (2 * c.beta)


@_lean_lrn.defjvp
def _with_derivative(c: LRN, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """db_i = s_i^-beta (da_i - 2 alpha beta a_i / s_i * the sum over i's window of a_j da_j)."""
    (a,), (da,) = primals, tangents

    # A gradient then keeps only `root`, and none of the arrays that are made from it.
    @functools.partial(jax.checkpoint, prevent_cse=(True, False))
    def derivative(root: jax.Array, da: jax.Array) -> jax.Array:
        # This window sum is written so that its transpose is `_window_sum`, which XLA vectorises.
        edges = [[(0, 0)] * (a.ndim - 1) + [(i, c.n - 1 - i)] for i in range(c.n)]
        products = a * da
        sums = functools.reduce(jnp.add, (jnp.pad(products, edge) for edge in edges))
        sums = lax.optimization_barrier(sums)[..., c.n // 2 :][..., : a.shape[-1]]
        through_neighbours = root * root * (a * sums)
        return _scale(root, c) * (da - 2 * c.alpha * c.beta * through_neighbours)

    root = _root(a, c)
    b, db = a * _scale(root, c), derivative(root, da.astype(jnp.float32))
    return b.astype(a.dtype), db.astype(a.dtype)

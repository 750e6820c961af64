"""Local response normalisation (paper §3.3).

    b_i = a_i / (k + alpha * sum of a_j² over the n channels around i) ** beta

The sum is cut at the ends of the last axis, which is one tower's channels.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import lax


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


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def lrn(a: jax.Array, c: LRN) -> jax.Array:
    """Equals `plain_lrn`. It sums in float32, calls no pow, and keeps only `a` for its gradient."""
    return (a * _powers(a, c)[0]).astype(a.dtype)


def _powers(a: jax.Array, c: LRN) -> tuple[jax.Array, jax.Array]:
    """s ** -beta and 1 / s, where s is the bracket in the definition."""
    root = lax.rsqrt(c.k + c.alpha * _window_sum(jnp.square(a.astype(jnp.float32)), c.n))
    return root * jnp.sqrt(root) if c.beta == 0.75 else root ** (2 * c.beta), root * root


def _gradient(c: LRN, a: jax.Array, g: jax.Array) -> tuple[jax.Array]:
    """dL/da_i = g_i s_i^-beta - 2 alpha beta a_i * the sum over i's window of g_j b_j / s_j."""
    scale, inverse = _powers(a, c)
    direct = g * scale
    through_neighbours = a * _window_sum(direct * a * inverse, c.n)
    return ((direct - 2 * c.alpha * c.beta * through_neighbours).astype(a.dtype),)


lrn.defvjp(lambda a, c: (lrn(a, c), a), _gradient)

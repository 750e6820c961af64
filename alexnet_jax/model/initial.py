"""The weights that training starts from (paper §5)."""

import dataclasses
import math

import jax
import jax.numpy as jnp


@dataclasses.dataclass(frozen=True)
class Initial:
    """Kernels are normal with mean zero, and biases constant.

    Attributes:
        stds: Pairs of a layer's name and its kernel's deviation. A layer that is not listed
            takes sqrt(2 / inputs) (He et al., 2015).
        biases: Pairs of a layer's name and its bias. A layer that is not listed takes 0.
    """

    stds: tuple[tuple[str, float], ...] = ()
    biases: tuple[tuple[str, float], ...] = ()

    def draw(self, key: jax.Array, layer: str, shape: tuple[int, ...]) -> dict[str, jax.Array]:
        std = dict(self.stds).get(layer, math.sqrt(2 / math.prod(shape[:-1])))
        # Drawn flat, which gives the same numbers and compiles in a fraction of the time.
        normal = jax.lax.optimization_barrier(jax.random.normal(key, [math.prod(shape)], "float32"))
        return {
            "kernel": std * normal.reshape(shape),
            "bias": jnp.full(shape[-1], dict(self.biases).get(layer, 0.0), jnp.float32),
        }

"""The weights that training starts from (paper §5)."""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from alexnet_jax.model.tables import Architecture, Conv, Dense


@dataclasses.dataclass(frozen=True)
class Initializer:
    """Kernels are normal with mean zero, and biases constant.

    Attributes:
        scheme: "paper", or "he": a deviation of sqrt(2 / inputs) in all but the last layer, and
            biases of 0 (He et al., 2015).
        std: The kernels' deviation.
        middle_std: In its place from the third convolution on. The paper's text has 0.01 here too,
            with which a net of 1,000 classes does not get going; its authors' code has 0.03.
        bias: For all layers but the first and third convolutions and the last, which take 0.
    """

    scheme: str = "paper"
    std: float = 0.01
    middle_std: float = 0.03
    bias: float = 1.0

    def kernel(self, net: Architecture, layer: Conv | Dense) -> Callable[..., jax.Array]:
        def draw(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
            std = self.middle_std if layer in net.convs[2:] else self.std
            if self.scheme == "he" and layer != net.layers[-1]:
                std = math.sqrt(2 / math.prod(shape[:-1]))
            # Drawn flat, which gives the same numbers and compiles in a fraction of the time.
            normal = jax.lax.optimization_barrier(
                jax.random.normal(key, [math.prod(shape)], "float32")
            )
            return std * normal.reshape(shape)

        return draw

    def biases(self, net: Architecture, layer: Conv | Dense) -> Callable[..., jax.Array]:
        zero = self.scheme == "he" or layer in (net.convs[0], *net.convs[2:3], net.layers[-1])
        return jax.nn.initializers.constant(0.0 if zero else self.bias, jnp.float32)

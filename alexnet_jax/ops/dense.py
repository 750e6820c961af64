"""A fully connected layer's product, for one image on a CPU."""

import jax


def cpu_dense(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return x @ kernel

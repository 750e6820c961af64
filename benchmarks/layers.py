"""One tower's time by layer, forwards and backwards, beside the limit that matrix products set.

    taskset -c 0 python -m benchmarks.layers

On one core this is what each of two devices does in a step, less its exchanges and its input.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from alexnet_jax.commands.allocator import tune_allocator
from alexnet_jax.model.alexnet import conv_layer
from alexnet_jax.model.tables import Architecture, Conv
from alexnet_jax.ops.backends import compiler_options, ops_for
from alexnet_jax.training.optimizer import Optimizer
from benchmarks.measuring import machine, timed

_BATCH = 128


def _normal(*shape: int) -> jax.Array:
    return jnp.asarray(np.random.default_rng(0).standard_normal(shape, np.float32))


def _seconds(function: Callable, *arguments: object) -> float:
    compiled = jax.jit(function, compiler_options=compiler_options(jax.default_backend()))
    return timed(lambda: jax.block_until_ready(compiled(*arguments)), 0.5)


def main() -> None:
    tune_allocator()
    net, ops = Architecture.from_table("paper", 1000), ops_for(jax.default_backend())
    limit = 2048**3 / _seconds(jnp.matmul, _normal(2048, 2048), _normal(2048, 2048))
    print(f"{machine()}\nMatrix product: {2 * limit / 1e9:.0f} GFLOP/s\n")
    print("| Layer | ms | The definition's products at that rate, ms |\n|---|---|---|")
    size, weights = net.crop, {}
    for layer, (*inputs, outputs), before_pool, output in net.shapes():
        kernel, bias = _normal(*inputs, outputs // 2), _normal(outputs // 2)
        weights[layer.name], first = {"kernel": kernel, "bias": bias}, layer is net.convs[0]
        x = (
            _normal(_BATCH, size, size, inputs[-1])
            if isinstance(layer, Conv)
            else _normal(_BATCH, *inputs)
        )
        if isinstance(layer, Conv) and not first:
            x = jnp.moveaxis(x, 0, ops.batch_axis)

        def loss(
            kernel: jax.Array, bias: jax.Array, x: jax.Array, layer: object = layer
        ) -> jax.Array:
            if not isinstance(layer, Conv):
                return jnp.sum(jax.nn.relu(ops.dense(x, kernel) + bias) ** 2)
            apply = functools.partial(conv_layer, net, layer, ops, 1, (), kernel, bias)
            return jnp.sum(
                (ops.over_images(apply, x, False) if layer is net.convs[0] else apply(x))[0][0] ** 2
            )

        seconds = _seconds(jax.grad(loss, (0, 1) if first else (0, 1, 2)), kernel, bias, x)
        products = (2 if first else 3) * _BATCH * math.prod(inputs) * math.prod(before_pool) / 2
        print(f"| {layer.name} | {1e3 * seconds:.0f} | {1e3 * products / limit:.0f} |", flush=True)
        size = output[0]
    seconds = _seconds(Optimizer().update, weights, {"velocity": weights}, weights, 0.01)
    print(f"| update | {1e3 * seconds:.0f} | |")


if __name__ == "__main__":
    main()

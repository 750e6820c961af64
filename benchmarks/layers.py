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
from alexnet_jax.ops.backends import Ops, compiler_options, ops_for
from alexnet_jax.training.optimizer import Optimizer
from benchmarks.measuring import machine, timed

_BATCH = 128


def _ops() -> Ops:
    return ops_for(jax.default_backend())


def _normal(*shape: int) -> jax.Array:
    return jnp.asarray(np.random.default_rng(0).standard_normal(shape, np.float32))


def _seconds(function: Callable, *arguments: object) -> float:
    compiled = jax.jit(function, compiler_options=compiler_options(jax.default_backend()))
    return timed(lambda: jax.block_until_ready(compiled(*arguments)), 0.5)


def _conv_loss(
    net: Architecture, conv: Conv, kernel: jax.Array, bias: jax.Array, x: jax.Array
) -> jax.Array:
    layer = functools.partial(conv_layer, net, conv, _ops(), 1, (), kernel, bias)
    (y,), _ = _ops().over_images(layer, x, False) if conv is net.convs[0] else layer(x)
    return jnp.sum(y**2)


def _dense_loss(kernel: jax.Array, bias: jax.Array, x: jax.Array) -> jax.Array:
    return jnp.sum(jax.nn.relu(_ops().dense(x, kernel) + bias) ** 2)


def main() -> None:
    tune_allocator()
    net = Architecture.from_table("paper", 1000)
    limit = 2048**3 / _seconds(jnp.matmul, _normal(2048, 2048), _normal(2048, 2048))
    print(f"{machine()}\nMatrix product: {2 * limit / 1e9:.0f} GFLOP/s\n")
    print("| Layer | ms | The definition's products at that rate, ms |\n|---|---|---|")
    size, weights = net.crop, {}
    for layer, (*inputs, outputs), before_pool, output in net.shapes():
        kernel, bias = _normal(*inputs, outputs // 2), _normal(outputs // 2)
        weights[layer.name] = {"kernel": kernel, "bias": bias}
        first = layer is net.convs[0]
        if isinstance(layer, Conv):
            loss = functools.partial(_conv_loss, net, layer)
            x = _normal(_BATCH, size, size, inputs[-1])
            x = x if first else jnp.moveaxis(x, 0, _ops().batch_axis)
        else:
            loss, x = _dense_loss, _normal(_BATCH, *inputs)
        wanted = (0, 1) if first else (0, 1, 2)  # The images need no gradient.
        seconds = _seconds(jax.grad(loss, wanted), kernel, bias, x)
        products = len(wanted) * _BATCH * math.prod(inputs) * math.prod(before_pool) / 2
        print(f"| {layer.name} | {1e3 * seconds:.0f} | {1e3 * products / limit:.0f} |", flush=True)
        size = output[0]
    update = functools.partial(Optimizer().update, towers=1)
    seconds = _seconds(update, weights, {"velocity": weights}, weights, 0.01)
    print(f"| update | {1e3 * seconds:.0f} | |")


if __name__ == "__main__":
    main()

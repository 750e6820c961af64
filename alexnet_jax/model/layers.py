"""The layers, each written for one device's block of the arrays."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from alexnet_jax.model.initializer import Initializer
from alexnet_jax.model.tables import Architecture, Conv, Dense
from alexnet_jax.ops.conv import conv
from alexnet_jax.ops.dense import dense
from alexnet_jax.ops.lrn import lrn
from alexnet_jax.ops.pool import max_pool
from alexnet_jax.parallel.axes import MODEL, device_count, unit_axes, with_halo


class TowerConv(nn.Module):
    """This device's towers of a convolution (§3.2). A kernel is [size, size, in, kernels]."""

    net: Architecture
    layer: Conv
    initializer: Initializer

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        net, layer = self.net, self.layer
        kernels = layer.kernels // device_count(MODEL)
        shape = (layer.size, layer.size, net.channels_read(layer), kernels)
        kernel = self.param("kernel", self.initializer.kernel(net, layer), shape)
        bias = self.param("bias", self.initializer.biases(net, layer), (kernels,))
        y = conv(x, kernel, layer.stride, layer.padding)
        return (y + bias[None, None, None]).astype(x.dtype)


class LocalResponseNorm(nn.Module):
    """§3.3, within each of this device's towers; or across them, as Caffe has it."""

    net: Architecture

    def __call__(self, x: jax.Array) -> jax.Array:
        if not (reach := self.net.lrn_reach):
            return lrn(x, self.net.lrn, towers=self.net.towers // device_count(MODEL))
        wider, own = with_halo(x, MODEL, reach)
        return lrn(wider, self.net.lrn)[..., own]


class MaxPool(nn.Module):
    """§3.4. Padding never wins a window."""

    net: Architecture
    layer: Conv

    def __call__(self, x: jax.Array) -> jax.Array:
        if any(sides := self.layer.pool_padding):
            x = jnp.pad(x, ((0, 0), sides, sides, (0, 0)), constant_values=-jnp.inf)
        return max_pool(x, self.net.pool_window)


class ShardedDense(nn.Module):
    """This device's units of a fully connected layer, from all of its inputs."""

    net: Architecture
    layer: Dense
    initializer: Initializer

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        net, layer = self.net, self.layer
        units = layer.units // device_count(unit_axes(layer.units))
        kernel = self.param("kernel", self.initializer.kernel(net, layer), (x.shape[-1], units))
        bias = self.param("bias", self.initializer.biases(net, layer), (units,))
        return (dense(x, kernel) + bias[None]).astype(x.dtype)

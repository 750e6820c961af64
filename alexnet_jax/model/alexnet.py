"""The network (paper §3), written for one device of the mesh.

Under `jax.shard_map` every array here is one device's block: its own images, its own tower's
channels, its own units of a fully connected layer. In the paper's net, devices meet only at the
`all_gather` calls. With no mesh those do nothing, and this is an ordinary Flax module.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from alexnet_jax.model.initializer import Initializer
from alexnet_jax.model.layers import LocalResponseNorm, MaxPool, ShardedDense, TowerConv
from alexnet_jax.model.tables import ACTIVATIONS, PRE, Architecture
from alexnet_jax.parallel.axes import DATA, MODEL, all_gather, unit_axes

Params = dict[str, dict[str, Any]]  # {"conv1": {"kernel": ..., "bias": ...}, ...}
Activations = dict[str, jax.Array]


class AlexNet(nn.Module):
    """Maps preprocessed images [N, crop, crop, 3] to logits [N, classes].

    Attributes:
        architecture: The table of layers.
        dtype: What the layers compute in. Weights and logits are always float32.
        initializer: How `init` draws the weights.
    """

    architecture: Architecture
    dtype: Any = jnp.float32
    initializer: Initializer = Initializer()

    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        x, _ = self.convolutions(images)
        logits, _ = self.fully_connected(x, train)
        return logits.astype(jnp.float32)

    @nn.compact
    def convolutions(self, images: jax.Array) -> tuple[jax.Array, Activations]:
        """The last output [N, H, W, channels], and every one by name."""
        net, x, seen = self.architecture, jnp.asarray(images, self.dtype), {}
        for number, layer in enumerate(net.convs, 1):
            if layer.cross_connected and number > 1:
                x = all_gather(x, MODEL, -1)  # §3.2: the towers meet.
            x = seen[layer.name + PRE] = TowerConv(net, layer, self.initializer, name=layer.name)(x)
            x = seen[layer.name] = ACTIVATIONS[net.activation](x)  # §3.1
            for stage in layer.stages:  # LRN (§3.3), then pooling (§3.4), where the table has them.
                module = LocalResponseNorm(net) if stage == "lrn" else MaxPool(net, layer)
                x = seen[f"{stage}{number}"] = module(x)
        return x, seen

    @nn.compact
    def fully_connected(self, x: jax.Array, train: bool = False) -> tuple[jax.Array, Activations]:
        """These layers hold 96% of the weights. So the weights stay put and the batch moves: each
        device computes its own few units for all images (Krizhevsky, 2014)."""
        net, seen = self.architecture, {}
        x = all_gather(x, MODEL, -1)  # All towers,
        x = all_gather(jax.lax.collapse(x, 1), DATA, 0)  # and the whole batch.
        for layer in net.denses:
            if layer.drops_input:  # §4.2. With the same x and key, every device has the same mask.
                x = nn.Dropout(net.dropout, deterministic=not train)(x) * net.input_scale(layer)
            x = ShardedDense(net, layer, self.initializer, name=layer.name)(x)
            x = seen[layer.name + PRE] = all_gather(x, unit_axes(layer.units), -1)  # All units.
            x = seen[layer.name] = x if layer == net.denses[-1] else ACTIVATIONS[net.activation](x)
        return x, seen

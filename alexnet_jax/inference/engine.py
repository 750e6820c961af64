"""The compiled forward pass, for any number of crops."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from alexnet_jax.data.preprocessing import Preprocessing
from alexnet_jax.inference.readout import Readout
from alexnet_jax.model.alexnet import AlexNet, Params
from alexnet_jax.model.tables import Architecture
from alexnet_jax.ops.backends import compiler_options, ops_for
from alexnet_jax.parallel import shardings
from alexnet_jax.parallel.axes import DATA, MODEL
from alexnet_jax.parallel.mesh import platform_of, split_of

# Any number of crops is padded to one of these, so few shapes are ever compiled.
BATCH_SIZES = (1, 4, 16, 32, 64, 128, 256)
# Two programs that exchange data must reach both devices in the same order.
_ONE_AT_A_TIME = threading.Lock()


class Engine:
    """Holds a net's weights on one device, or on two.

    Two devices share a batch. For a lone image they take a tower each, if there are two.
    """

    def __init__(
        self,
        net: Architecture,
        preprocessing: Preprocessing,
        params: Params,
        devices: Sequence[Any],
    ) -> None:
        self._net, self._preprocessing, self.params = net, preprocessing, params
        self._for_one = Mesh(np.array([devices[: net.towers]]), (DATA, MODEL))
        self._for_many = Mesh(np.array([devices]).T, (DATA, MODEL))
        self._placed: dict[Mesh, Params] = {}

    def read(self, crops: np.ndarray, readout: Readout) -> dict[str, np.ndarray]:
        """For uint8 [N, crop, crop, 3], with N at most the largest of `BATCH_SIZES`."""
        size = next(size for size in BATCH_SIZES if size >= len(crops))
        padded = np.empty((size, *crops.shape[1:]), np.uint8)
        padded[: len(crops)], padded[len(crops) :] = crops, 0
        mesh = self._for_one if size == 1 else self._for_many
        with _ONE_AT_A_TIME:
            if mesh not in self._placed:
                self._placed[mesh] = shardings.place_weights(self.params, mesh)
            forward = _forward(self._net, self._preprocessing, mesh, readout)
            found = jax.block_until_ready(forward(self._placed[mesh], padded))
        return {layer: np.asarray(found[layer])[: len(crops)] for layer in readout.layers}


@functools.lru_cache(maxsize=64)
def _forward(
    net: Architecture, preprocessing: Preprocessing, mesh: Mesh, readout: Readout
) -> Callable[..., dict[str, jax.Array]]:
    module = AlexNet(net, split=split_of(mesh), ops=ops_for(platform_of(mesh)))
    names = readout.names(net)

    def on_each_device(params: Params, crops: jax.Array) -> Any:
        return module.apply(
            {"params": params}, preprocessing.normalise(crops), names, method="features"
        )

    # A convolution's channels come from the towers side by side; every device has all units.
    specs = {
        name: P(DATA) if name.startswith("fc") else P(DATA, None, None, MODEL) for name in names
    }
    weights = shardings.weight_specs(net.weight_shapes())
    features = jax.shard_map(
        on_each_device, mesh=mesh, in_specs=(weights, P(DATA)), out_specs=specs, check_vma=False
    )
    return jax.jit(
        lambda params, crops: readout.reduce(net, features(params, crops)),
        compiler_options=compiler_options(platform_of(mesh)),
    )

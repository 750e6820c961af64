"""The bytes that one device sends in a training step, by arithmetic."""

import math

from alexnet_jax.model.tables import Architecture, Conv
from alexnet_jax.parallel.axes import DATA, EVERY, MODEL, Split

_FLOAT32 = 4


def bytes_sent(
    net: Architecture, split: Split, batch_size: int, itemsize: int = _FLOAT32
) -> dict[str, int]:
    """By what is sent, with activations of `itemsize` bytes. The loss's few bytes are left out."""
    rows, sent = batch_size // split.data, {}

    def gather(block: int, axis: str | tuple[str, ...]) -> int:
        """Forwards a block goes to every other device, and backwards as much returns."""
        return 2 * (split.size(axis) - 1) * block * itemsize

    before, conv_weights = 0, 0
    for layer, kernel, _, output in net.shapes():
        tower = rows * before // split.model
        if isinstance(layer, Conv):
            conv_weights += (math.prod(kernel) + layer.kernels) // split.model
            if layer.cross_connected:
                sent[f"into {layer.name}"] = gather(tower, MODEL)
        else:
            if layer is net.denses[0]:
                sent[f"into {layer.name}"] = gather(tower, MODEL) + gather(rows * before, DATA)
            sent[f"out of {layer.name}"] = gather(
                batch_size * split.share(layer.units, EVERY), EVERY
            )
        before = math.prod(output)
    sent["convolutions' gradients"] = all_reduce_bytes(conv_weights, split.data)
    return sent


def all_reduce_bytes(weights: int, devices: int) -> int:
    """A ring all-reduce of float32 gradients: all that plain data parallelism sends."""
    return 2 * (devices - 1) * weights * _FLOAT32 // devices

"""The bytes that one device sends in a training step, by arithmetic."""

import math

from jax.sharding import AbstractMesh

from alexnet_jax.model.tables import Architecture, Conv, Shapes
from alexnet_jax.parallel.axes import DATA, MODEL, device_count, unit_axes

_FLOAT32 = 4


def share_of(shapes: Shapes, mesh: AbstractMesh) -> int:
    """How many devices share out the layer's weights. The others hold copies."""
    axes = MODEL if isinstance(shapes.layer, Conv) else unit_axes(shapes.layer.units, mesh)
    return device_count(axes, mesh)


def bytes_sent(
    net: Architecture, mesh: AbstractMesh, batch_size: int, itemsize: int = _FLOAT32
) -> dict[str, int]:
    """By what is sent, with activations of `itemsize` bytes. Labels and the loss are left out."""
    data, model = mesh.shape[DATA], mesh.shape[MODEL]

    def gather(values: int, devices: int) -> int:
        """Forwards a device's block goes to every other, and backwards as much returns."""
        return 2 * (devices - 1) * values // devices * itemsize

    sent: dict[str, int] = {}
    before, gradients = 0, 0
    for shapes in net.shapes():
        layer, share = shapes.layer, share_of(shapes, mesh)
        weights = (math.prod(shapes.kernel) + shapes.kernel[-1]) // share
        gradients += all_reduce_bytes(weights, mesh.size // share)
        towers = gather(batch_size // data * before, model)
        if isinstance(layer, Conv):
            sent |= {f"into {layer.name}": towers} if layer.cross_connected else {}
            if layer.lrn and net.lrn_reach and model > 1:
                side = (shapes.output if layer.pool_first else shapes.before_pool)[0]
                edge = batch_size // data * side**2 * net.lrn_reach * itemsize
                sent[f"across {layer.name}'s LRN"] = 2 * min(2, model - 1) * edge
        else:
            if layer == net.denses[0]:
                sent[f"into {layer.name}"] = towers + gather(batch_size * before, data)
            sent[f"out of {layer.name}"] = gather(batch_size * layer.units, share)
        before = math.prod(shapes.output)
    return sent | {"repeated weights' gradients": gradients}


def all_reduce_bytes(weights: int, devices: int) -> int:
    """A ring all-reduce of float32 gradients: all that plain data parallelism sends."""
    return 2 * (devices - 1) * weights * _FLOAT32 // devices

"""Which pixels a unit can see."""

from typing import NamedTuple

from alexnet_jax.model.tables import Architecture
from alexnet_jax.ops.pool import STRIDE


class ReceptiveField(NamedTuple):
    """The units of row or column i see `size` pixels, from number `offset + i * stride` on.

    Pixels are those of the net's input, and any beyond its edges are padding.
    """

    size: int
    stride: int
    offset: int

    def through(self, window: int, stride: int = 1, padding: int = 0) -> "ReceptiveField":
        """The field of a layer that reads this one, with so much padding before it."""
        size = self.size + (window - 1) * self.stride
        return ReceptiveField(size, self.stride * stride, self.offset - padding * self.stride)


def receptive_fields(net: Architecture) -> dict[str, ReceptiveField]:
    """For each of `net.feature_names`. A fully connected layer has one row and one column."""
    field, fields = ReceptiveField(1, 1, 0), {}
    for number, conv in enumerate(net.convs, 1):
        field = fields[conv.name] = field.through(conv.size, conv.stride, conv.padding[0])
        for stage in conv.stages:
            if stage == "pool":
                field = field.through(net.pool_window, STRIDE, conv.pool_padding[0])
            fields[f"{stage}{number}"] = field
    side = list(net.shapes())[len(net.convs) - 1].output[0]
    return fields | {dense.name: field.through(side) for dense in net.denses}

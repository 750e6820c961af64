"""The networks, as tables of layers (paper §3.5 and Figure 2)."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax

from alexnet_jax.ops.lrn import LRN
from alexnet_jax.ops.pool import pooled_size


@dataclasses.dataclass(frozen=True)
class Conv:
    """A convolution and its activation, then LRN and pooling where the table says so."""

    name: str
    kernels: int  # In all towers together.
    taps: int
    padding: tuple[int, int]
    stride: int = 1
    cross_connected: bool = False  # Reads every tower, not just its own.
    lrn: bool = False
    pool: bool = False

    @property
    def lrn_name(self) -> str:
        return self.name.replace("conv", "lrn")

    @property
    def pool_name(self) -> str:
        return self.name.replace("conv", "pool")


@dataclasses.dataclass(frozen=True)
class Dense:
    """A fully connected layer. The last one has a unit for each class, and no activation."""

    name: str
    units: int = 0
    drops_input: bool = False


class Table(NamedTuple):
    towers: int
    convs: tuple[Conv, ...]
    denses: tuple[Dense, ...]


_PAPER = Table(
    towers=2,
    convs=(
        Conv("conv1", 96, taps=11, padding=(0, 3), stride=4, lrn=True, pool=True),
        Conv("conv2", 256, taps=5, padding=(2, 2), lrn=True, pool=True),
        Conv("conv3", 384, taps=3, padding=(1, 1), cross_connected=True),
        Conv("conv4", 384, taps=3, padding=(1, 1)),
        Conv("conv5", 256, taps=3, padding=(1, 1), pool=True),
    ),
    denses=(
        Dense("fc6", 4096),
        Dense("fc7", 4096, drops_input=True),
        Dense("fc8", drops_input=True),
    ),
)

TABLES = {
    "paper": _PAPER,
    "merged": _PAPER._replace(towers=1),
    # The paper's one-GPU net (its footnote 2) keeps conv5 and the fully connected layers whole.
    "half": _PAPER._replace(
        towers=1,
        convs=(
            *(dataclasses.replace(conv, kernels=conv.kernels // 2) for conv in _PAPER.convs[:4]),
            _PAPER.convs[4],
        ),
    ),
    "torchvision": Table(
        towers=1,
        convs=(
            Conv("conv1", 64, taps=11, padding=(2, 2), stride=4, pool=True),
            Conv("conv2", 192, taps=5, padding=(2, 2), pool=True),
            Conv("conv3", 384, taps=3, padding=(1, 1)),
            Conv("conv4", 256, taps=3, padding=(1, 1)),
            Conv("conv5", 256, taps=3, padding=(1, 1), pool=True),
        ),
        denses=(
            Dense("fc6", 4096, drops_input=True),
            Dense("fc7", 4096, drops_input=True),
            Dense("fc8"),
        ),
    ),
    # The paper does not spell out its four-layer CIFAR-10 net; this one is of the same kind.
    "cifar": Table(
        towers=1,
        convs=(
            Conv("conv1", 32, taps=5, padding=(2, 2), lrn=True, pool=True),
            Conv("conv2", 64, taps=5, padding=(2, 2), lrn=True, pool=True),
            Conv("conv3", 64, taps=5, padding=(2, 2), pool=True),
        ),
        denses=(Dense("fc4"),),
    ),
}


class Shapes(NamedTuple):
    """One layer's shapes, for one image and all towers together."""

    layer: Conv | Dense
    kernel: tuple[int, ...]  # [taps, taps, channels read, kernels] or [inputs, units]
    before_pool: tuple[int, ...]
    output: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Architecture:
    """Everything that fixes the function that a net computes, apart from its weights."""

    name: str
    towers: int
    convs: tuple[Conv, ...]
    denses: tuple[Dense, ...]
    crop: int = 224
    activation: str = "relu"
    lrn: LRN = LRN()
    pool_window: int = 3
    dropout: float = 0.5
    # The paper (§4.2) scales a layer's inputs down at test time; later libraries scale them up in
    # training instead, which makes the same rate take far larger steps.
    inverted_dropout: bool = False

    @classmethod
    def from_table(
        cls, name: str, classes: int, width: float = 1.0, use_lrn: bool = True, **fields: Any
    ) -> "Architecture":
        """Builds one of `TABLES` for a class count, with `width` times its kernels and units."""
        towers, convs, denses = TABLES[name]

        def scaled(count: int) -> int:
            return 2 * max(1, round(count * width / 2))

        replace = dataclasses.replace
        return cls(
            name,
            towers,
            tuple(replace(c, kernels=scaled(c.kernels), lrn=c.lrn and use_lrn) for c in convs),
            tuple(replace(dense, units=scaled(dense.units)) for dense in denses),
            **fields,
        ).with_classes(classes)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Architecture":
        """Undoes `dataclasses.asdict` and a trip through JSON."""
        nested: dict[str, Any] = {
            "convs": tuple(Conv(**c | {"padding": tuple(c["padding"])}) for c in fields["convs"]),
            "denses": tuple(Dense(**dense) for dense in fields["denses"]),
            "lrn": LRN(**fields["lrn"]),
        }
        return cls(**fields | nested)

    def with_classes(self, classes: int) -> "Architecture":
        last = dataclasses.replace(self.denses[-1], units=classes)
        return dataclasses.replace(self, denses=(*self.denses[:-1], last))

    def input_scale(self, dense: Dense) -> float:
        """What the layer's inputs are multiplied by, besides any inverted dropout."""
        return 1 - self.dropout if dense.drops_input and not self.inverted_dropout else 1.0

    @property
    def classes(self) -> int:
        return self.denses[-1].units

    @property
    def layer_names(self) -> list[str]:
        """The layers that have weights, in order."""
        return [conv.name for conv in self.convs] + [dense.name for dense in self.denses]

    @property
    def feature_names(self) -> list[str]:
        """Every activation that can be read, in order."""
        names = []
        for conv in self.convs:
            names += [conv.name] + [conv.lrn_name] * conv.lrn + [conv.pool_name] * conv.pool
        return names + [dense.name for dense in self.denses]

    def weight_shapes(self) -> dict[str, dict[str, jax.ShapeDtypeStruct]]:
        """The tree of parameters, as shapes."""
        return {
            layer.name: {
                "kernel": jax.ShapeDtypeStruct(kernel, "float32"),
                "bias": jax.ShapeDtypeStruct(kernel[-1:], "float32"),
            }
            for layer, kernel, _, _ in self.shapes()
        }

    @property
    def parameter_count(self) -> int:
        return sum(weight.size for weight in jax.tree.leaves(self.weight_shapes()))

    def shapes(self) -> Iterator[Shapes]:
        size, channels = self.crop, 3
        for conv in self.convs:
            reads_all = conv.cross_connected or conv is self.convs[0]
            read = channels if reads_all else channels // self.towers
            convolved = (size + sum(conv.padding) - conv.taps) // conv.stride + 1
            size = pooled_size(convolved, self.pool_window) if conv.pool else convolved
            channels = conv.kernels
            kernel = (conv.taps, conv.taps, read, channels)
            yield Shapes(conv, kernel, (convolved, convolved, channels), (size, size, channels))
        inputs = size * size * channels
        for dense in self.denses:
            yield Shapes(dense, (inputs, dense.units), (dense.units,), (dense.units,))
            inputs = dense.units

"""The networks, as tables of layers (paper §3.5 and Figure 2)."""

import dataclasses
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from alexnet_jax.errors import UserError
from alexnet_jax.ops.lrn import LRN
from alexnet_jax.ops.pool import pooled_size

ACTIVATIONS: dict[str, Callable[..., jax.Array]] = {"relu": jax.nn.relu, "tanh": jax.nn.tanh}
PRE = "_pre"  # Ends the name of a layer's output before its activation function.


@dataclasses.dataclass(frozen=True)
class Conv:
    """A convolution and its activation, then LRN and pooling where the table says so."""

    name: str
    kernels: int  # In all towers together.
    size: int  # A kernel's height and width.
    padding: tuple[int, int] = (0, 0)  # Before and after, along each side.
    stride: int = 1
    cross_connected: bool = False  # Reads every tower, not just its own.
    lrn: bool = False
    pool: bool = False
    pool_padding: tuple[int, int] = (0, 0)  # Caffe keeps a last window that hangs over the edge.
    pool_first: bool = False  # CaffeNet pools before its LRN.

    def __post_init__(self) -> None:
        for field in ("padding", "pool_padding"):
            pair = tuple(np.broadcast_to(getattr(self, field), 2).tolist())
            object.__setattr__(self, field, pair)

    @property
    def stages(self) -> list[str]:
        """What follows the activation, in order."""
        stages = ["lrn"] * self.lrn + ["pool"] * self.pool
        return stages[::-1] if self.pool_first else stages


@dataclasses.dataclass(frozen=True)
class Dense:
    """A fully connected layer. The last one has a unit for each class, and no activation."""

    name: str
    units: int
    drops_input: bool = False


class Shapes(NamedTuple):
    """One layer's shapes, for one image and all towers together."""

    layer: Conv | Dense
    kernel: tuple[int, ...]  # [size, size, channels read, kernels] or [inputs, units]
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
    lrn_across_towers: bool = False  # As in Caffe. The paper's stops at a tower's edge.

    def __post_init__(self) -> None:
        for field in ("convs", "denses"):  # A list could not be hashed, which `jax.jit` needs.
            object.__setattr__(self, field, tuple(getattr(self, field)))
        if problem := next(self._problems(), None):
            raise UserError(f"the {self.name} net {problem}")

    def _problems(self) -> Iterator[str]:
        if not (self.convs and self.denses and self.towers > 0):
            yield "needs at least one tower, one Conv and one Dense"
        if self.activation not in ACTIVATIONS:
            yield f"must have one of {', '.join(ACTIVATIONS)}, not {self.activation!r}"
        names = self.feature_names + [name + PRE for name in self.layer_names]
        for name in names:  # They become the names of files and of checkpoints' arrays.
            if names.count(name) > 1 or not re.fullmatch(r"\w[\w -]*", name):
                yield f"needs distinct names of letters, digits, - and _, but has {name!r}"
        for conv in self.convs:
            if min(conv.size, conv.stride, min(conv.padding) + 1) < 1:
                yield f"needs a positive size and stride, and no negative padding, in {conv.name}"
            if not all(0 <= side < self.pool_window for side in conv.pool_padding):
                yield f"needs a pool_padding from 0 to less than the window, in {conv.name}"
            if conv.lrn and self.lrn_reach * self.towers > conv.kernels:
                yield f"has an LRN that reaches past the next tower, in {conv.name}"
            if conv.kernels % self.towers:
                yield f"has {self.towers} towers, which do not divide {conv.name}'s kernels"
        for layer, _, _, output in self.shapes():
            if min(output) < 1:
                yield f"has nothing left after {layer.name}: its width or crop is too small"

    @classmethod
    def from_table(
        cls,
        table: "str | Architecture",
        classes: int,
        width: float = 1.0,
        use_lrn: bool = True,
        **fields: Any,
    ) -> "Architecture":
        """One of `TABLES`, or your own, for a class count and with `width` times its kernels."""
        if not isinstance(net := TABLES.get(table, table), Architecture):  # type: ignore[arg-type]
            raise UserError(f"a table is one of {', '.join(TABLES)}, not {table!r}")
        step = math.lcm(2, fields.get("towers", net.towers))

        def scaled(count: int) -> int:
            return count if width == 1 else step * max(1, round(count * width / step))

        convs = [replace(c, kernels=scaled(c.kernels), lrn=c.lrn and use_lrn) for c in net.convs]
        denses = [replace(dense, units=scaled(dense.units)) for dense in net.denses]
        return replace(net, convs=tuple(convs), denses=tuple(denses), **fields).with_classes(
            classes
        )

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Architecture":
        """Undoes `dataclasses.asdict` and a trip through JSON. Version 1 called `size` "taps"."""
        nested: dict[str, Any] = {
            "convs": [
                Conv(**{"size" if key == "taps" else key: value for key, value in conv.items()})
                for conv in fields["convs"]
            ],
            "denses": [Dense(**dense) for dense in fields["denses"]],
            "lrn": LRN(**fields["lrn"]),
        }
        return cls(**fields | nested)

    def with_classes(self, classes: int) -> "Architecture":
        return replace(self, denses=(*self.denses[:-1], replace(self.denses[-1], units=classes)))

    @property
    def classes(self) -> int:
        return self.denses[-1].units

    @property
    def layers(self) -> tuple[Conv | Dense, ...]:
        return (*self.convs, *self.denses)

    @property
    def layer_names(self) -> list[str]:
        return [layer.name for layer in self.layers]

    @property
    def feature_names(self) -> list[str]:
        """Every activation that can be read, in order. LRN and pooling go by number."""
        names = []
        for number, conv in enumerate(self.convs, 1):
            names += [conv.name] + [f"{stage}{number}" for stage in conv.stages]
        return names + [dense.name for dense in self.denses]

    @property
    def lrn_reach(self) -> int:
        """How many of a neighbouring tower's channels LRN reads."""
        return self.lrn.n // 2 if self.lrn_across_towers and self.towers > 1 else 0

    def channels_read(self, conv: Conv) -> int:
        """By each of the layer's kernels: the image's, its own tower's or every tower's."""
        if not (place := self.convs.index(conv)):
            return 3
        return self.convs[place - 1].kernels // (1 if conv.cross_connected else self.towers)

    def input_scale(self, dense: Dense) -> float:
        """What the layer's inputs are multiplied by, besides any inverted dropout."""
        return 1 - self.dropout if dense.drops_input and not self.inverted_dropout else 1.0

    def shapes(self) -> Iterator[Shapes]:
        side = self.crop
        for conv in self.convs:
            full = (side + sum(conv.padding) - conv.size) // conv.stride + 1
            pooled = pooled_size(full + sum(conv.pool_padding), self.pool_window)
            side = pooled if conv.pool else full
            kernel = (conv.size, conv.size, self.channels_read(conv), conv.kernels)
            yield Shapes(conv, kernel, (full, full, conv.kernels), (side, side, conv.kernels))
        inputs = side * side * self.convs[-1].kernels
        for dense in self.denses:
            yield Shapes(dense, (inputs, dense.units), (dense.units,), (dense.units,))
            inputs = dense.units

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

    @property
    def multiply_adds(self) -> int:
        return sum(math.prod((*s.kernel[:-1], *s.before_pool)) for s in self.shapes())


_PAPER = Architecture(
    "paper",
    towers=2,
    convs=(
        Conv("conv1", 96, size=11, padding=(0, 3), stride=4, lrn=True, pool=True),
        Conv("conv2", 256, size=5, padding=(2, 2), lrn=True, pool=True),
        Conv("conv3", 384, size=3, padding=(1, 1), cross_connected=True),
        Conv("conv4", 384, size=3, padding=(1, 1)),
        Conv("conv5", 256, size=3, padding=(1, 1), pool=True),
    ),
    denses=(
        Dense("fc6", 4096),
        Dense("fc7", 4096, drops_input=True),
        Dense("fc8", 1000, drops_input=True),
    ),
)
# The paper's one-GPU net (its footnote 2) keeps conv5 and the fully connected layers whole.
_HALVED = (*(replace(c, kernels=c.kernels // 2) for c in _PAPER.convs[:4]), _PAPER.convs[4])

TABLES = {
    "paper": _PAPER,
    "merged": replace(_PAPER, name="merged", towers=1),
    "half": replace(_PAPER, name="half", towers=1, convs=_HALVED),
    "torchvision": Architecture(
        "torchvision",
        towers=1,
        convs=(
            Conv("conv1", 64, size=11, padding=(2, 2), stride=4, pool=True),
            Conv("conv2", 192, size=5, padding=(2, 2), pool=True),
            Conv("conv3", 384, size=3, padding=(1, 1)),
            Conv("conv4", 256, size=3, padding=(1, 1)),
            Conv("conv5", 256, size=3, padding=(1, 1), pool=True),
        ),
        denses=(
            Dense("fc6", 4096, drops_input=True),
            Dense("fc7", 4096, drops_input=True),
            Dense("fc8", 1000),
        ),
    ),
    # The paper does not spell out its four-layer CIFAR-10 net; this one is of the same kind.
    "cifar": Architecture(
        "cifar",
        towers=1,
        convs=(
            Conv("conv1", 32, size=5, padding=(2, 2), lrn=True, pool=True),
            Conv("conv2", 64, size=5, padding=(2, 2), lrn=True, pool=True),
            Conv("conv3", 64, size=5, padding=(2, 2), pool=True),
        ),
        denses=(Dense("fc4", 10),),
    ),
}

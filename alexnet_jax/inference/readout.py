"""Which activations to read from a net, and in what form."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from alexnet_jax.errors import UserError
from alexnet_jax.model.alexnet import Activations
from alexnet_jax.model.tables import PRE, Architecture

_POOLS: dict[str, Callable[..., jax.Array]] = {"mean": jnp.mean, "max": jnp.max}


@dataclasses.dataclass(frozen=True)
class Readout:
    """The arguments of `Net.features`."""

    layers: tuple[str, ...]
    before_activation: bool = False
    tower: int | None = None
    pool: str | None = None

    @classmethod
    def of(cls, net: Architecture, layers: str | Sequence[str], *options: Any) -> "Readout":
        readout = cls((layers,) if isinstance(layers, str) else tuple(layers), *options)
        readout.check(net)
        return readout

    def check(self, net: Architecture) -> None:
        for layer in self.layers or ("",):
            if layer not in net.feature_names:
                raise UserError(
                    f"there is no layer {layer!r}; this net has {', '.join(net.feature_names)}"
                )
        if self.tower is not None and self.tower not in range(net.towers):
            raise UserError(
                f"there is no tower {self.tower}; this net has {net.towers}, counted from 0"
            )
        if self.pool is not None and self.pool not in _POOLS:
            raise UserError(f"pool must be mean or max, not {self.pool!r}")

    def reduce(self, net: Architecture, seen: Activations) -> Activations:
        """From some of the module's activations to those among them that were asked for."""
        results = {}
        for layer in sorted(set(self.layers) & seen.keys()):
            x = seen.get(layer + PRE * self.before_activation, seen[layer]).astype(jnp.float32)
            if self.tower is not None and layer != net.layer_names[-1]:  # Logits belong to classes.
                x = jnp.array_split(x, net.towers, -1)[self.tower]
            results[layer] = _POOLS[self.pool](x, (1, 2)) if self.pool and x.ndim == 4 else x
        return results

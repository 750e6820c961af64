"""The paper's update rule (§5):

    v <- 0.9 v - 0.0005 rate w - rate g;    w <- w + v

The rate sits inside the velocity. `optax.sgd` applies it afterwards, and so differs from the
paper after each drop of the rate.

The `fast` recipe changes one thing: a convolution moves along its velocity made orthogonal, so
that it learns in every direction at the same pace (Muon: Jordan et al., 2024).
"""

import dataclasses
from typing import Any

import jax
import optax

from alexnet_jax.model.alexnet import Params

# What the rule remembers: trees shaped like the weights, so they are sharded and saved like them.
Memory = dict[str, Params]


@dataclasses.dataclass(frozen=True)
class Optimizer:
    momentum: float = 0.9
    weight_decay: float = 0.0005
    decay_biases: bool = True
    bias_rate: float = 1.0
    muon_rate: float = 0.0

    def memory_shapes(self, weights: Any) -> Memory:
        """Training starts with all of it zero."""
        return {"velocity": weights}

    def update(
        self, params: Params, memory: Memory, grads: Params, rate: jax.Array, towers: int
    ) -> tuple[Params, Memory]:
        is_bias = jax.tree.map_with_path(lambda path, _: path[-1].key == "bias", params)
        decays = jax.tree.map(lambda bias: self.decay_biases or not bias, is_bias)
        rule = optax.chain(
            optax.add_decayed_weights(self.weight_decay, decays),
            optax.masked(optax.scale(self.bias_rate), is_bias),
            optax.scale_by_learning_rate(rate),
            optax.trace(self.momentum),
        )
        state = (*rule.init(params)[:-1], optax.TraceState(memory["velocity"]))
        velocity, _ = rule.update(grads, state, params)

        def move(v: jax.Array) -> jax.Array:
            if self.muon_rate and v.ndim == 4:
                return self.muon_rate * rate * _orthogonal(v, towers)
            return v

        return optax.apply_updates(params, jax.tree.map(move, velocity)), {"velocity": velocity}


def _orthogonal(kernel: jax.Array, towers: int) -> jax.Array:
    """Brings the singular values of each tower's [weights, kernels] near 1. No tower needs the
    other's, so nothing crosses between devices."""
    matrices = kernel.reshape(-1, towers, kernel.shape[-1] // towers)
    axes = optax.contrib.MuonDimensionNumbers(reduction_axis=0, output_axis=2)
    muon = optax.contrib.scale_by_muon(beta=0, nesterov=False, weight_dimension_numbers=axes)
    orthogonal: Any = muon.update(matrices, muon.init(matrices))[0]
    return orthogonal.reshape(kernel.shape)

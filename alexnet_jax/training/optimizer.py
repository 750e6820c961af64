"""The paper's update rule (§5):

    v <- 0.9 v - 0.0005 rate w - rate g;    w <- w + v

The rate sits inside the velocity. `optax.sgd` applies it afterwards, and so differs from the
paper after each drop of the rate.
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

    def memory_shapes(self, weights: Any) -> Memory:
        """Training starts with all of it zero."""
        return {"velocity": weights}

    def update(
        self, params: Params, memory: Memory, grads: Params, rate: jax.Array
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
        return optax.apply_updates(params, velocity), {"velocity": velocity}

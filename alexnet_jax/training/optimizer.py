"""Update rules, as Optax transformations."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any

import jax
import optax

from alexnet_jax.errors import UserError


def paper_sgd(
    learning_rate: optax.ScalarOrSchedule = 0.01,
    momentum: float = 0.9,
    weight_decay: float = 0.0005,
    *,
    decay_biases: bool = True,
    bias_rate: float = 1.0,
    nesterov: bool = False,
    muon_rate: float = 0.0,
    muon_decay: float = 0.0,
    towers: int = 1,
) -> optax.GradientTransformation:
    """The paper's rule (§5):

        v <- 0.9 v - 0.0005 rate w - rate g;    w <- w + v

    The rate sits inside the velocity. `optax.sgd` applies it afterwards, and so differs from the
    paper after each drop of the rate.

    Args:
        bias_rate: The biases' rate, as a multiple of the kernels'.
        nesterov: Whether to move by the velocity as it would be after the same gradient again.
        muon_rate: Above 0, a convolution moves along its velocity made orthogonal within each of
            its `towers`, at this multiple of the rate. It then learns in every direction at the
            same pace (Muon: Jordan et al., 2024).
        muon_decay: The share of its kernel that is taken from each such step.
    """
    orthogonal_steps = optax.chain(
        optax.stateless_with_tree_map(
            lambda v, w: muon_rate * (_orthogonal(v, towers) - muon_decay * w)
        ),
        optax.scale_by_learning_rate(learning_rate, flip_sign=False),
    )
    return optax.chain(
        optax.add_decayed_weights(weight_decay, _where(lambda w: decay_biases or w.ndim > 1)),
        optax.masked(optax.scale(bias_rate), _where(lambda w: w.ndim == 1)),
        optax.scale_by_learning_rate(learning_rate),
        optax.trace(momentum, nesterov),
        optax.masked(orthogonal_steps, _where(lambda w: muon_rate > 0 and w.ndim == 4)),
    )


def relative_sgd(
    learning_rate: optax.ScalarOrSchedule, momentum: float = 0.9
) -> optax.GradientTransformation:
    """Each array's step is a share of its own length, whatever the gradient's (LARS: You et al.,
    2017). So one rate suits a trained net at any scale of its weights and activations.

        v <- 0.9 v - rate |w| g / |g|;    w <- w + v
    """
    return optax.chain(
        optax.scale_by_trust_ratio(),
        optax.scale_by_learning_rate(learning_rate),
        optax.trace(momentum),
    )


def _where(condition: Callable[[jax.Array], bool]) -> Callable[[Any], Any]:
    return lambda weights: jax.tree.map(condition, weights)


def _orthogonal(kernel: jax.Array, towers: int) -> jax.Array:
    """Brings the singular values of each tower's [weights, kernels] near 1. No tower needs
    another's, so nothing crosses between devices."""
    matrices = kernel.reshape(-1, towers, kernel.shape[-1] // towers)
    axes = optax.contrib.MuonDimensionNumbers(reduction_axis=0, output_axis=2)
    muon = optax.contrib.scale_by_muon(beta=0, nesterov=False, weight_dimension_numbers=axes)
    orthogonal: Any = muon.update(matrices, muon.init(matrices))[0]
    return orthogonal.reshape(kernel.shape)


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """`config.optimizer`. Its `name` is "paper", "relative", Optax's, or a function of the rate."""

    name: str | Callable[[Any], optax.GradientTransformation]
    options: dict[str, Any]

    def build(self, towers: int, frozen: Collection[str]) -> optax.GradientTransformation:
        """The rate is a hyperparameter in its state, which the trainer sets before each step."""
        rule: Any = self.name
        if isinstance(rule, str):  # Each takes those of the options that it has.
            ours = {"paper": paper_sgd, "relative": relative_sgd}
            rule = (vars(optax.contrib) | vars(optax) | ours).get(rule)
            options = self.options | {"towers": towers}
            if not options["nesterov"]:  # Some of Optax's have it on.
                del options["nesterov"]
            takes: list[str] = (
                list(inspect.signature(rule).parameters) if inspect.isfunction(rule) else []
            )
            if not rule or takes[:1] != ["learning_rate"]:
                raise UserError(f"config.optimizer.name: Optax has no optimizer {self.name!r}")
            rule = functools.partial(rule, **{k: v for k, v in options.items() if k in takes})

        def at(learning_rate: Any) -> optax.GradientTransformation:
            # Nothing then reads a frozen layer's gradient, so XLA never computes it.
            rules = {"trained": rule(learning_rate), "frozen": optax.set_to_zero()}
            return optax.partition(
                rules, lambda params: {n: "frozen" if n in frozen else "trained" for n in params}
            )

        return optax.inject_hyperparams(at)(0.0)

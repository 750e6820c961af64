"""The core: a state that is sharded over the mesh, and the jitted step that trains it.

`jax.shard_map` runs a function once on each device, on that device's blocks of its arguments. The
loss and its gradient are computed that way. The optimizer runs outside it, on whole arrays, so any
Optax transformation works, and each weight is updated on the device where it lies.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import lax
from jax.sharding import Mesh

from alexnet_jax.errors import UserError
from alexnet_jax.model.alexnet import AlexNet, Params
from alexnet_jax.ops import compiling
from alexnet_jax.parallel.axes import BOTH_AXES, DATA, MODEL
from alexnet_jax.parallel.shardings import BATCH, REPLICATED, param_specs, place, shardings_like
from alexnet_jax.training.loss import Metrics, metrics_of


class TrainState(struct.PyTreeNode):
    """Like Flax's own, with the model and the mesh in place of an `apply_fn`."""

    step: jax.Array
    params: Params
    opt_state: optax.OptState
    model: AlexNet = struct.field(pytree_node=False)
    tx: optax.GradientTransformation = struct.field(pytree_node=False)
    mesh: Mesh = struct.field(pytree_node=False)

    def sharded(self) -> "TrainState":
        """Under `jax.jit`, pins every array to its place on the mesh."""
        return lax.with_sharding_constraint(self, shardings_like(self.params, self, self.mesh))


def create_state(
    model: AlexNet,
    tx: optax.GradientTransformation,
    mesh: Mesh,
    key: jax.Array,
    params: Params | None = None,
) -> TrainState:
    """Initialises the weights and the optimizer, straight into their places on the mesh.

    Args:
        params: Weights to start from, for some layers or all. The others are drawn.
    """
    net = model.architecture
    if net.towers % mesh.shape[MODEL]:
        raise UserError(f"{mesh.shape[MODEL]} model devices cannot share {net.towers} towers")

    given, shapes = jax.device_get(params or {}), net.weight_shapes()
    for name in given:
        if jax.tree.map(jnp.shape, given[name]) != jax.tree.map(jnp.shape, shapes.get(name)):
            raise UserError(f"the weights given for {name!r} do not fit the {net.name} net")

    @jax.jit
    def init(key: jax.Array, given: Params) -> TrainState:
        params = dict(model.init(key, jnp.zeros((1, net.crop, net.crop, 3)))["params"]) | given
        return TrainState(jnp.int32(0), params, tx.init(params), model, tx, mesh).sharded()

    return init(key, jax.tree.map(place, given, shardings_like(given, given, mesh)))


def step_keys(key: jax.Array, step: jax.Array) -> jax.Array:
    """A step's two keys: for augmentation and for dropout."""
    return jax.random.split(jax.random.fold_in(key, step))


@functools.partial(compiling.jit_step, donate_argnums=0)
def train_step(
    state: TrainState,
    images: jax.Array,
    labels: jax.Array,
    key: jax.Array,
    label_smoothing: float = 0.0,
    prior: Any = None,
) -> tuple[TrainState, Metrics]:
    """One update, from float images [N, crop, crop, 3] and int labels [N]; -1 marks padding.

    The new state takes over the old one's memory, and the key may be the same at every step. The
    metrics are "loss", "top1_error" and "top5_error", as means over so many "images". Given each
    class's share of the training set as `prior`, the net learns to favour no class.
    """
    _check_batch(state, images, labels)

    def loss(params: Params, images: jax.Array, labels: jax.Array, key: jax.Array) -> Any:
        logits = state.model.apply({"params": params}, images, train=True, rngs={"dropout": key})
        metrics = _metrics(logits, labels, label_smoothing, prior)
        return metrics["loss"], metrics

    specs = param_specs(state.params, state.mesh)
    grads, metrics = jax.shard_map(
        jax.grad(loss, has_aux=True),
        mesh=state.mesh,
        in_specs=(specs, BATCH, REPLICATED, REPLICATED),
        out_specs=(specs, REPLICATED),
    )(state.params, images, labels, step_keys(key, state.step)[1])

    updates, opt_state = optax.with_extra_args_support(state.tx).update(
        grads, state.opt_state, state.params, value=metrics["loss"]
    )
    params = optax.apply_updates(state.params, updates)
    return state.replace(step=state.step + 1, params=params, opt_state=opt_state).sharded(), metrics


@compiling.jit_step
def eval_step(state: TrainState, images: jax.Array, labels: jax.Array) -> Metrics:
    """The metrics of a batch as in `train_step`, without dropout."""
    _check_batch(state, images, labels)
    return jax.shard_map(
        lambda params, images, labels: _metrics(
            state.model.apply({"params": params}, images), labels
        ),
        mesh=state.mesh,
        in_specs=(param_specs(state.params, state.mesh), BATCH, REPLICATED),
        out_specs=REPLICATED,
    )(state.params, images, labels)


def _metrics(logits: Any, labels: jax.Array, *options: Any) -> Metrics:
    """Every device has the whole batch's logits, and so a copy of the loss. The mean of the copies
    is that same number, but its gradient counts the loss once, and not once for each device."""
    means: Metrics = lax.pmean(metrics_of(logits, labels, *options), BOTH_AXES)
    return means | {"images": jnp.sum(labels >= 0)}


def _check_batch(state: TrainState, images: jax.Array, labels: jax.Array) -> None:
    crop, devices = state.model.architecture.crop, state.mesh.shape[DATA]
    wanted = (labels.size, crop, crop, 3)
    if images.shape != wanted or labels.ndim != 1 or not jnp.issubdtype(labels.dtype, jnp.integer):
        raise UserError(
            f"a batch is images [N, {crop}, {crop}, 3] and int labels [N], "
            f"not {list(images.shape)} and {labels.dtype} {list(labels.shape)}"
        )
    if len(images) % devices:
        raise UserError(f"{devices} data devices cannot share a batch of {len(images)}")

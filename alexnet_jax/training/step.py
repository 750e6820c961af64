"""The jitted steps: a batch's augmentation, gradient and update, and a batch of validation.

`jax.shard_map` runs a function once on each device, on that device's blocks of its arguments.
Nothing crosses between devices but the collectives written here and in the model.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh, NamedSharding

from alexnet_jax.data.augment import Augmentation, augment
from alexnet_jax.data.dataset import NO_LABEL, Statistics
from alexnet_jax.data.preprocessing import Preprocessing, centre_crop
from alexnet_jax.model.alexnet import AlexNet, Params
from alexnet_jax.model.scores import Scores, score
from alexnet_jax.ops.backends import compiler_options
from alexnet_jax.parallel.axes import DATA
from alexnet_jax.parallel.mesh import platform_of
from alexnet_jax.parallel.shardings import BATCH, EVERYWHERE, weight_shardings, weight_specs
from alexnet_jax.training.optimizer import Memory, Optimizer

Labelled = tuple[jax.Array, jax.Array]  # uint8 images [N, size, size, 3] and int32 labels [N]


class State(NamedTuple):
    params: Params
    optimizer: Memory


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Everything that is compiled into the step."""

    model: AlexNet
    preprocessing: Preprocessing
    statistics: Statistics
    augmentation: Augmentation = Augmentation()
    optimizer: Optimizer = Optimizer()
    label_smoothing: float = 0.0
    frozen: tuple[str, ...] = ()

    def trained(self, params: Params) -> Params:
        return {layer: weights for layer, weights in params.items() if layer not in self.frozen}

    def state_shapes(self) -> State:
        weights = self.model.architecture.weight_shapes()
        return State(weights, self.optimizer.memory_shapes(self.trained(weights)))


def _gradients(
    recipe: Recipe, params: Params, batch: Labelled, key: jax.Array
) -> tuple[Params, Scores]:
    """One device's part: the gradients of its own weights, and the whole batch's scores."""
    (images, labels), model = batch, recipe.model
    split, crop = model.split, model.architecture.crop
    augment_key, dropout_key = jax.random.split(key)
    # Every device draws for the whole batch and keeps its rows, so the mesh changes no draw.
    draws = recipe.augmentation.draw(
        augment_key, len(images) * split.data, images.shape[1], crop, recipe.statistics
    )
    inputs = augment(images, jax.tree.map(split.own_rows, draws), crop, recipe.preprocessing)
    batch_images = jnp.maximum(lax.psum(jnp.sum(labels != NO_LABEL), DATA), 1)

    def share_of_loss(trained: Params) -> tuple[jax.Array, Scores]:
        """The devices' shares add up to the mean loss. Both towers' devices score the same rows."""
        logits: Any = model.apply(
            {"params": params | trained}, inputs, train=True, rngs={"dropout": dropout_key}
        )
        scores = score(jax.nn.log_softmax(logits), labels, recipe.label_smoothing)
        return scores.loss / batch_images / split.model, scores

    grads, scores = jax.grad(share_of_loss, has_aux=True)(recipe.trained(params))
    # A fully connected layer has seen the whole batch; a convolution, only this device's rows.
    convs = {conv.name: grads[conv.name] for conv in model.architecture.convs if conv.name in grads}
    convs, scores = lax.psum((convs, scores), DATA)
    return grads | convs, scores


def make_train_steps(recipe: Recipe, mesh: Mesh) -> Callable[..., tuple[State, Scores]]:
    """Returns the function below, jitted. It overwrites the state that it is given."""
    shapes, towers = recipe.state_shapes(), recipe.model.architecture.towers
    specs = weight_specs(shapes.params)
    gradients = jax.shard_map(
        lambda *arguments: _gradients(recipe, *arguments),
        mesh=mesh,
        in_specs=(specs, BATCH, EVERYWHERE),
        out_specs=(recipe.trained(specs), EVERYWHERE),
        check_vma=False,  # Add no sums to the gradient beyond the ones that are written.
    )

    def train_steps(
        state: State,
        batches: Sequence[Any],
        resident: Labelled | None,
        seed: jax.Array,
        steps: jax.Array,
        rates: jax.Array,
    ) -> tuple[State, Scores]:
        """Takes a step for each batch, and returns each step's scores.

        A batch is `Labelled` or, where the whole set is `resident` on the devices, indices into it.
        """

        def one(state: State, inputs: tuple[Any, jax.Array, jax.Array]) -> tuple[State, Scores]:
            batch, step, rate = inputs
            if resident is not None:
                batch = resident[0][batch], jnp.where(batch < 0, NO_LABEL, resident[1][batch])
            grads, scores = gradients(
                state.params, batch, jax.random.fold_in(jax.random.key(seed), step)
            )
            trained, memory = recipe.optimizer.update(
                recipe.trained(state.params), state.optimizer, grads, rate, towers
            )
            return State(state.params | trained, memory), scores

        stacked = jax.tree.map(lambda *arrays: jnp.stack(arrays), *batches)
        return lax.scan(one, state, (stacked, steps, rates))

    shardings = weight_shardings(shapes, mesh), NamedSharding(mesh, EVERYWHERE)
    options = compiler_options(platform_of(mesh))
    return jax.jit(train_steps, donate_argnums=0, out_shardings=shardings, compiler_options=options)


def make_validation_step(recipe: Recipe, mesh: Mesh) -> Callable[[Params, Labelled], Scores]:
    """Returns a jitted function that scores a batch's centre crops."""
    model = recipe.model

    def validate(params: Params, batch: Labelled) -> Scores:
        inputs = recipe.preprocessing.normalise(centre_crop(batch[0], model.architecture.crop))
        logits: Any = model.apply({"params": params}, inputs)
        return lax.psum(score(jax.nn.log_softmax(logits), batch[1]), DATA)

    specs = weight_specs(model.architecture.weight_shapes())
    return jax.jit(
        jax.shard_map(
            validate, mesh=mesh, in_specs=(specs, BATCH), out_specs=EVERYWHERE, check_vma=False
        )
    )

"""The state that training starts from: drawn afresh, taken from another run, or restored."""

import logging
from pathlib import Path

import jax
import numpy as np

from alexnet_jax.errors import UserError
from alexnet_jax.model.alexnet import Params
from alexnet_jax.run import checkpoints
from alexnet_jax.training.progress import Progress
from alexnet_jax.training.step import Recipe, State

_log = logging.getLogger(__name__)


def fresh_state(recipe: Recipe, seed: int, source: Params | None = None) -> State:
    """On the host. With `source`, only the last layer is drawn."""
    shapes, names = recipe.state_shapes(), recipe.model.architecture.layer_names
    kept = {name: source[name] for name in names[:-1]} if source else {}

    @jax.jit
    def draw(seed: jax.Array) -> Params:
        keys = jax.random.split(jax.random.key(seed), (2, len(names)))[1]
        return {
            name: recipe.model.initial.draw(key, name, shapes.params[name]["kernel"].shape)
            for name, key in zip(names, keys, strict=True)
            if name not in kept
        }

    memory = jax.tree.map(lambda shape: np.zeros(shape.shape, shape.dtype), shapes.optimizer)
    return State(kept | jax.device_get(draw(np.uint32(seed))), memory)


def restored_state(recipe: Recipe, run: Path) -> tuple[State, Progress, list[int]]:
    """The newest checkpoint that is intact, and the steps of the damaged ones after it."""
    damaged: list[int] = []
    for step in reversed(checkpoints.saved_steps(run)):
        try:
            items = recipe.state_shapes()._asdict().items()
            state = State(*(checkpoints.restore(run, step, item, shapes) for item, shapes in items))
            return state, Progress.from_json(checkpoints.read_progress(run, step)), damaged
        except checkpoints.DamagedCheckpoint as error:
            _log.warning("%s.", error)
            damaged.append(step)
    raise UserError(f"cannot resume {run}: all of its checkpoints are damaged")

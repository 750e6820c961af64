"""A `TrainState` to and from a checkpoint's whole arrays, whatever its optimizer and mesh."""

import collections
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.random import wrap_key_data
from jax.tree_util import GetAttrKey, keystr

from alexnet_jax.locations import Location
from alexnet_jax.parallel.shardings import fetch, place, shardings_like
from alexnet_jax.run import resuming
from alexnet_jax.training.progress import Progress
from alexnet_jax.training.step import TrainState


def fetch_items(state: TrainState) -> dict[str, Any]:
    """What a checkpoint holds. All hosts must call it."""
    return jax.tree.map(lambda array: fetch(_numbers(array)), _items(state))


def restore_state(
    shapes: TrainState, run: Location, steps: list[int]
) -> tuple[TrainState, Progress, list[int]]:
    """The newest of the steps that is intact, and the damaged ones after it."""
    wanted = jax.eval_shape(lambda state: jax.tree.map(_numbers, _items(state)), shapes)
    items, progress, damaged = resuming.newest_intact(run, steps, wanted)
    return _placed(items, progress["step"], shapes), Progress.from_json(progress), damaged


def _items(state: Any) -> dict[str, Any]:
    optimizer = unflatten_dict(_named(state.opt_state.inner_state), sep="/")
    return {"params": state.params} | ({"optimizer": optimizer} if optimizer else {})


def _named(opt_state: Any) -> dict[str, Any]:
    """Each array by its innermost field, as in "mu/conv1/kernel", which outlasts changes to the
    wrappers around it. A momentum is the paper's "velocity", and repeated names are numbered."""
    named, counts = {}, collections.Counter[str]()
    for path, leaf in jax.tree.leaves_with_path(opt_state):
        start = max(i for i, key in enumerate(path) if isinstance(key, GetAttrKey))
        field, *rest = keystr(path[start:], simple=True, separator="/").split("/")
        counts[name := "/".join(["velocity" if field == "trace" else field, *rest])] += 1
        named[name if counts[name] == 1 else f"{counts[name]}/{name}"] = leaf
    return named


def _placed(items: dict[str, Any], step: int, shapes: Any) -> TrainState:
    saved, inner = flatten_dict(items.get("optimizer", {}), sep="/"), shapes.opt_state.inner_state
    inner = jax.tree.unflatten(jax.tree.structure(inner), [saved[name] for name in _named(inner)])
    rate, count = {"learning_rate": np.zeros((), np.float32)}, np.array(step, np.int32)
    opt_state = shapes.opt_state._replace(count=count, hyperparams=rate, inner_state=inner)
    state = shapes.replace(step=count, params=items["params"], opt_state=opt_state)
    state = jax.tree.map(place, state, shardings_like(state.params, state, state.mesh))
    return jax.tree.map(
        lambda x, like: x if x.dtype == like.dtype else wrap_key_data(x), state, shapes
    )


def _numbers(x: jax.Array) -> jax.Array:
    """An optimizer that adds noise keeps a random key, which is saved as its numbers."""
    return jax.random.key_data(x) if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key) else x

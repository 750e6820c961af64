"""Weights that the user has changed."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from alexnet_jax.errors import UserError, listed
from alexnet_jax.model.alexnet import Params
from alexnet_jax.model.tables import Architecture


def merged(params: Params, changes: Any) -> Params:
    if not isinstance(changes, Mapping) or not all(
        isinstance(layer, Mapping) for layer in changes.values()
    ):
        raise UserError('weights are a dict of layers, such as {"conv1": {"kernel": array}}')
    return params | {name: {**params.get(name, {}), **layer} for name, layer in changes.items()}


def checked(net: Architecture, params: Params, own: Sequence[jax.Array]) -> Params:
    """As float32 JAX arrays. All but those that a net has as its `own` are copied: NumPy's may be
    edited again, and a training state's are spread over a mesh and given up at its next step."""
    shapes = net.weight_shapes()
    given, wanted = (
        {f"{name}.{part}" for name, layer in merged({}, tree).items() for part in layer}
        for tree in (params, shapes)
    )
    if given != wanted:
        raise UserError(f"the weights and the net differ in {listed(sorted(given ^ wanted))}")

    def array(name: str, part: str) -> Any:
        weight, shape = params[name][part], shapes[name][part].shape
        if np.shape(weight) != shape:
            raise UserError(f"{name}.{part} must be {list(shape)}, not {list(np.shape(weight))}")
        kept = any(weight is array for array in own)
        return weight if kept else jax.device_put(np.asarray(weight).astype(np.float32))

    with jax.ensure_compile_time_eval():
        return {name: {part: array(name, part) for part in shapes[name]} for name in shapes}

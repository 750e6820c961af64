"""Which channels and units to silence."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from alexnet_jax.errors import UserError
from alexnet_jax.model.tables import Architecture

TOWER = "tower"

# By layer, the channels or units to zero: {"conv2": range(128), "fc6": [7]}, or {"tower": 1}.
Lesion = Mapping[str, int | Iterable[int]]
# For every layer, which of them are zeroed. One shape for all lesions means one compiled program.
Masks = dict[str, np.ndarray]


def masks_of(net: Architecture, lesion: Lesion) -> Masks:
    if not isinstance(lesion, Mapping):
        raise UserError(
            f"a lesion is a dict such as {{{net.layer_names[0]!r}: [0, 1]}}, not {lesion!r:.40}"
        )
    masks = {shapes.layer.name: np.zeros(shapes.output[-1], bool) for shapes in net.shapes()}
    for name, chosen in lesion.items():
        if name in masks:
            masks[name][_numbers(name, chosen, len(masks[name]))] = True
        elif name == TOWER:
            for tower in _numbers(name, chosen, net.towers):
                for layer in net.layer_names[:-1]:  # Logits belong to classes.
                    np.array_split(masks[layer], net.towers)[tower][:] = True
        else:
            raise UserError(f"a lesion is of {', '.join(masks)} or a {TOWER}, not of {name!r}")
    return masks


def _numbers(name: str, chosen: Any, count: int) -> list[int]:
    chosen = chosen.tolist() if hasattr(chosen, "tolist") else chosen
    numbers = []
    for number in chosen if isinstance(chosen, Iterable) else [chosen]:
        # An array of booleans would otherwise mean channels 0 and 1.
        whole = hasattr(number, "__index__") and np.asarray(number).dtype.kind in "iu"
        if not (whole and np.ndim(number) == 0 and 0 <= number < count):
            raise UserError(
                f"a lesion of {name} takes numbers from 0 to {count - 1}, not {number!r:.40}"
            )
        numbers.append(operator.index(number))
    return numbers

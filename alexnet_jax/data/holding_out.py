"""Which training images are held out for validation, where the source has no such split.

A run records the rule that it began with, and keeps to it.
"""

import contextlib
from collections.abc import Callable

import numpy as np

from alexnet_jax.data.images.decode import UnreadableImage
from alexnet_jax.data.keys import NO_KEY

BY_POSITION, BY_CONTENT = "by position", "by content"


def by_content(keys: np.ndarray, label: Callable[[int], int], classes: int) -> np.ndarray:
    """A mask of the images whose key is in the lowest tenth.

    An image's side so depends on its own bytes alone. The one exception is a class that would have
    nothing left to train on: it keeps an image, along with any copies of it.
    """
    held = (keys < 2**64 // 10) & (keys != NO_KEY)
    trained: set[int] = set()
    # Highest keys first. Finding a label may mean reading a record, so this stops when it can.
    for index in np.argsort(keys)[::-1].tolist():
        if len(trained) == classes or keys[index] == NO_KEY:
            break
        with contextlib.suppress(UnreadableImage):
            if held[index] and label(index) not in trained:
                held[keys == keys[index]] = False
            trained.add(label(index))
    return np.asarray(held)


def by_position(labels: np.ndarray) -> np.ndarray:
    """A mask of a shuffled tenth of each class: the rule of runs in format version 1."""
    order = np.random.RandomState(0).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    held = np.zeros(len(labels), bool)
    for members in np.split(order, np.cumsum(np.bincount(labels))[:-1]):
        if len(members) > 1:
            held[members[: max(1, round(0.1 * len(members)))]] = True
    return held

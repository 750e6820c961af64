"""Images that are the rows of a `.npy` file, read one at a time."""

import os
from typing import Any, NamedTuple

import numpy as np

from alexnet_jax.data.images.formats import UnreadableImage


class Row(NamedTuple):
    path: str
    number: int | None  # None where the file is one image.

    def __str__(self) -> str:
        return self.path if self.number is None else f"{self.path}[{self.number}]"

    def read(self) -> np.ndarray:
        """The file is mapped afresh, so that the pages of earlier rows do not stay in memory."""
        array = mapped(self.path)
        return np.array(array if self.number is None else array[self.number])


def is_stack(path: Any) -> bool:
    return isinstance(path, str | os.PathLike) and os.fsdecode(path).lower().endswith(".npy")


def mapped(path: str) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, "r")  # type: ignore[no-any-return]
    except OSError as error:
        raise UnreadableImage(error.strerror or str(error)) from error
    except Exception as error:  # A damaged header raises errors of many types.
        raise UnreadableImage("it is not a whole .npy file of numbers") from error

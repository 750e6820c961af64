"""How a decoded image becomes the net's input, in training and ever after."""

import dataclasses
from typing import Any

import numpy as np

from alexnet_jax.data.images.decode import Framing

IMAGENET_MEAN = tuple(255 * value for value in (0.485, 0.456, 0.406))
IMAGENET_STD = tuple(255 * value for value in (0.229, 0.224, 0.225))


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Frame the image, crop it, then take (pixel - mean) / std, on a scale of 0 to 255.

    The paper subtracts the mean and divides by nothing, which is `std` = 1.
    """

    framing: Framing
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Preprocessing":
        framing = Framing.from_json(fields["framing"])
        return cls(framing, tuple(fields["mean"]), tuple(fields["std"]))

    def normalise[Array: Any](self, images: Array) -> Array:
        """For NumPy or JAX arrays [N, H, W, 3]; returns float32."""
        # A row of pixels as one axis: a CPU cannot vectorise over three channels.
        rows = images.reshape(-1, images.shape[2] * 3).astype(np.float32)
        mean, std = (
            np.tile(np.array(v, "float32"), (1, images.shape[2])) for v in (self.mean, self.std)
        )
        return ((rows - mean) * (1 / std)).reshape(images.shape)  # type: ignore[no-any-return]


def centre_crop[Array: Any](images: Array, crop: int) -> Array:
    """For images [N, size, size, 3]."""
    start = (images.shape[1] - crop) // 2
    return images[:, start : start + crop, start : start + crop]  # type: ignore[no-any-return]


def ten_crops(images: np.ndarray, crop: int) -> list[np.ndarray]:
    """The four corners, the centre, and the mirror image of each (paper §4.1)."""
    ends = (slice(crop), slice(-crop, None))
    five = [images[:, rows, columns] for rows in ends for columns in ends]
    five.append(centre_crop(images, crop))
    return five + [view[:, :, ::-1] for view in five]

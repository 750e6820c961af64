"""Whatever the caller has (paths, Pillow images, arrays), as decoded batches."""

import os
from collections.abc import Iterable, Sequence

import jax
import numpy as np
from PIL import Image

from alexnet_jax.data.images.decode import Framing, Picture, UnreadableImage, decode, read_file
from alexnet_jax.errors import UserError

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray | jax.Array
Images = ImageLike | Iterable[ImageLike]


def as_list(images: Images) -> Sequence[ImageLike]:
    """One image, or an array [H, W, 3], counts as a list of one."""
    if isinstance(images, np.ndarray | jax.Array):
        return list(np.asarray(images)) if images.ndim == 4 else [images]
    return [images] if isinstance(images, str | os.PathLike | Image.Image) else list(images)


def decode_all(images: Sequence[ImageLike], framing: Framing) -> tuple[np.ndarray, dict[int, str]]:
    """Returns uint8 [N, size, size, 3] of those that could be read, and by place why others not."""
    decoded = np.empty((len(images), framing.size, framing.size, 3), np.uint8)
    problems: dict[int, str] = {}
    for place, image in enumerate(images):
        try:
            decoded[place - len(problems)] = decode(_picture(image), framing)
        except UnreadableImage as error:
            name = image if isinstance(image, str | os.PathLike) else "an image"
            problems[place] = f"cannot read {name}: {error}"
    return decoded[: len(images) - len(problems)], problems


def _picture(image: ImageLike) -> Picture:
    if isinstance(image, str | os.PathLike):
        return read_file(os.fspath(image))
    if isinstance(image, Image.Image):
        return image
    array = np.asarray(image)
    # Floats could be on a scale of 1 or of 255, or normalised already: do not guess.
    if (
        array.dtype != np.uint8
        or not array.size
        or array.shape[2:] not in ((), (3,), (4,))
        or array.ndim < 2
    ):
        raise UserError(
            f"an image array must be uint8 [H, W, 3], not {array.dtype} {list(array.shape)}"
        )
    return array if array.shape[2:] == (3,) else Image.fromarray(array)

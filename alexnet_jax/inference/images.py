"""Whatever the caller has (paths, files, Pillow images, arrays, tensors), as decoded batches."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from alexnet_jax.data.images.decode import Framing, Picture, UnreadableImage, decode, read_file
from alexnet_jax.data.images.formats import MAX_BYTES, check_size
from alexnet_jax.errors import UserError

ImageLike = str | os.PathLike[str] | bytes | BinaryIO | Image.Image | ArrayLike
Images = ImageLike | Iterable[ImageLike]

_PATH = str | os.PathLike
_BYTES = bytes | bytearray | memoryview
_CHANNELS = (1, 3, 4)
_MOST_HELD = 1024  # Decoded images.


def in_groups(images: Images, framing: Framing) -> Iterator[list[ImageLike]]:
    """Paths and decoded images, in one list or more.

    All but a path is decoded as soon as it is taken, since an iterator may reuse its object for
    the next image, and the images need not fit in memory together.
    """
    group: list[ImageLike] = []
    held = 0
    for place, image in enumerate(_each(images)):
        if held == _MOST_HELD:
            yield group
            group, held = [], 0
        if not isinstance(image, _PATH):
            try:
                image = decode(_picture(image), framing).copy()
            except UnreadableImage as error:
                raise UserError(f"cannot read the image at index {place}: {error}") from error
            held += 1
        group.append(image)
    yield group


def decode_all(images: Sequence[ImageLike], framing: Framing) -> tuple[np.ndarray, dict[int, str]]:
    """Returns uint8 [N, size, size, 3] of those that could be read, and by place why others not."""
    decoded = np.empty((len(images), framing.size, framing.size, 3), np.uint8)
    problems: dict[int, str] = {}
    for place, image in enumerate(images):
        try:
            decoded[place - len(problems)] = decode(_picture(image), framing)
        except UnreadableImage as error:
            name = image if isinstance(image, _PATH) else "an image"
            problems[place] = f"cannot read {name}: {error}"
    return decoded[: len(images) - len(problems)], problems


def _each(images: Any) -> Iterable[Any]:
    """One image counts as a list of one."""
    if isinstance(images, _PATH | _BYTES | Image.Image | Mapping) or hasattr(images, "read"):
        return [images]
    if hasattr(images, "__array__") and hasattr(images, "shape"):
        if len(images.shape) == 4 and isinstance(images, Iterable):
            return images
        array = images if _is_tensor(images) else np.asarray(images)
        if isinstance(array, np.ndarray) and array.ndim == 3 and _channels_first(array.shape) > 1:
            raise UserError(
                f"an array {list(array.shape)} could be one image or {len(array)} grey ones: "
                "pass array[None] for one, or list(array) for several"
            )
        # With one axis, it is a column of paths or of images.
        return array if array.ndim in (1, 4) else [array]
    if isinstance(images, list | tuple):
        moved = [id(image) for image in images if isinstance(image, Image.Image) and image.tell()]
        if len(set(moved)) < len(moved):
            raise UserError(
                "the list repeats one Pillow image, which shows only its latest frame: "
                "pass the iterator itself, or a copy of each frame"
            )
    try:
        return iter(images)  # type: ignore[no-any-return]
    except TypeError:
        return [images]


def _picture(image: Any) -> Picture:
    if isinstance(image, _PATH):
        return read_file(os.fspath(image))
    if isinstance(image, _BYTES):
        return bytes(image)
    if isinstance(image, Image.Image):
        # Of these formats' deep pixels, Pillow would load only a part.
        deep = image.format in ("PNG", "TIFF", "PPM", "JPEG2000")
        unloaded = deep and getattr(image, "tile", None) and getattr(image, "fp", None)
        return _content(unloaded) if unloaded and not image.tell() else image
    if hasattr(image, "read"):
        return _content(image)
    if hasattr(image, "__array__"):
        return _pixels(image)
    raise UnreadableImage(
        f"it is of type {type(image).__name__}, not a path, a file, a Pillow image or an array"
    )


def _content(file: Any) -> bytes:
    try:
        if hasattr(file, "seekable") and file.seekable():
            file.seek(0)  # As Pillow does, since a buffer just saved into is at its end.
        content = file.read(MAX_BYTES + 1)
    except (OSError, ValueError, TypeError) as error:
        raise UnreadableImage(f"its file is not open for reading bytes ({error})") from error
    if not isinstance(content, bytes):
        raise UnreadableImage("its file is not open for reading bytes")
    if len(content) > MAX_BYTES:
        raise UnreadableImage(f"larger than the limit of {MAX_BYTES:,} bytes")
    return content


def _is_tensor(image: Any) -> bool:
    return "torch" in sys.modules and isinstance(image, sys.modules["torch"].Tensor)


def _channels_first(shape: Sequence[int]) -> int:
    """The channels of an image [C, H, W], as PyTorch has them, or 0 for one [H, W, C]."""
    return shape[0] if shape[0] in _CHANNELS and shape[2] not in _CHANNELS else 0


def _pixels(image: Any) -> Picture:
    image = image if _is_tensor(image) else np.asarray(image)
    shape = list(image.shape)
    # Floats could be on a scale of 1 or of 255, or normalised already: do not guess.
    if str(image.dtype) not in ("uint8", "torch.uint8") or len(shape) not in (2, 3):
        raise UnreadableImage(f"an image array must be uint8 [H, W, 3], not {image.dtype} {shape}")
    array = np.atleast_3d(image.cpu() if _is_tensor(image) else image)
    if len(shape) == 3 and _channels_first(shape):
        array = array.transpose(1, 2, 0)
    height, width, channels = array.shape
    if channels not in _CHANNELS:
        raise UnreadableImage(f"an image array must have 1, 3 or 4 channels, not the shape {shape}")
    check_size(width, height)
    return array if channels == 3 else Image.fromarray(array[..., 0] if channels == 1 else array)

"""Whatever the caller has (paths, files, Pillow images, arrays, tensors), as decoded batches.

A decoded image is [H, W, 3]: uint8, or float32 from 0 to 1.
"""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO, Literal

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from alexnet_jax.data.images.colour import background_for
from alexnet_jax.data.images.decode import Framing, Picture, UnreadableImage, decode, read_file
from alexnet_jax.data.images.formats import MAX_BYTES, check_size
from alexnet_jax.errors import UserError
from alexnet_jax.inference.stacks import Row, is_stack, mapped

ImageLike = str | os.PathLike[str] | bytes | BinaryIO | Image.Image | ArrayLike | Row
Images = ImageLike | Iterable[ImageLike]
Fit = Literal["crop", "pad", "stretch", "none"]
Problems = dict[int, str]  # By place, why an image could not be read.

_PATH = str | os.PathLike
_BYTES = bytes | bytearray | memoryview
_CHANNELS = (1, 3, 4)
_MOST_HELD = 1024  # Decoded images,
_MOST_BYTES_HELD = 192 << 20  # or fewer if they are large.
_MOST_PIXELS_AS_GIVEN = 1 << 24
_ROUNDING = 1e-6  # By so much, arithmetic may leave a float outside 0 to 1.


def with_rows(images: Iterable[Any]) -> Iterator[Any]:
    """Each path of a `.npy` file gives way to the images in it."""
    for image in images:
        if not is_stack(image):
            yield image
            continue
        try:
            array = mapped(path := os.fspath(image))
            several = _is_batch(array)
        except UnreadableImage:
            several = False  # Reading it will say why.
        except UserError as error:
            raise UserError(f"cannot read {path}: {error}") from error
        yield from (Row(path, number) for number in (range(len(array)) if several else [None]))


def in_groups(images: Images, framing: Framing) -> Iterator[list[ImageLike]]:
    """Paths, rows of files and decoded images, in one list or more.

    What is not in a file is decoded as soon as it is taken, since an iterator may reuse its object
    for the next image, and the images need not fit in memory together.
    """
    group: list[ImageLike] = []
    held = size = 0
    for place, image in enumerate(with_rows(_each(images))):
        if held == _MOST_HELD or size >= _MOST_BYTES_HELD:
            yield group
            group, held, size = [], 0, 0
        if not isinstance(image, _PATH | Row):
            try:
                image = _decoded(image, framing).copy()
            except UnreadableImage as error:
                raise UserError(f"cannot read the image at index {place}: {error}") from error
            held, size = held + 1, size + image.nbytes
        group.append(image)
    yield group


def decode_all(images: Sequence[ImageLike], framing: Framing) -> tuple[np.ndarray, Problems]:
    """Returns [N, size, size, 3] of those that could be read, for a framing that makes squares."""
    problems: Problems = {}
    return _stacked(list(_readable(images, framing, problems)), framing), problems


def decode_in_runs(
    images: Sequence[ImageLike], framing: Framing, problems: Problems
) -> Iterator[np.ndarray]:
    """Those that can be read, in one batch or more, each of one shape. It adds to `problems`."""
    run: list[np.ndarray] = []
    for image in _readable(images, framing, problems):
        if run and (image.shape != run[0].shape or len(run) * image.nbytes > _MOST_BYTES_HELD):
            yield _stacked(run, framing)
            run = []
        run.append(image)
    batch, run = _stacked(run, framing), []
    yield batch


def require_one_shape(shapes: Iterable[tuple[int, ...]]) -> None:
    """For the results of stimuli that were not made one size."""
    if len(distinct := list(dict.fromkeys(shapes))) > 1:
        raise UserError(
            f"stimuli of different sizes give {list(distinct[0])} and {list(distinct[1])}, which "
            "make no one array: pool over space, or take one size at a time"
        )


def _readable(
    images: Sequence[ImageLike], framing: Framing, problems: Problems
) -> Iterator[np.ndarray]:
    for place, image in enumerate(images):
        try:
            yield _decoded(image, framing)
        except UnreadableImage as error:
            name = image if isinstance(image, _PATH | Row) else "an image"
            problems[place] = f"cannot read {name}: {error}"


def _stacked(images: list[np.ndarray], framing: Framing) -> np.ndarray:
    if len({image.dtype for image in images}) > 1:
        images = [image / np.float32(255 if image.dtype == np.uint8 else 1) for image in images]
    return np.stack(images) if images else np.empty((0, framing.size, framing.size, 3), np.uint8)


def _decoded(image: Any, framing: Framing) -> np.ndarray:
    picture = _picture(image)
    as_given = framing.fit == "none"
    if not isinstance(picture, np.ndarray) or picture.dtype == np.uint8:
        picture = decode(picture, framing)
    elif not as_given and picture.shape[:2] != (framing.size, framing.size):
        picture = decode(255 * picture, framing) / 255
    if as_given and picture[..., 0].size > _MOST_PIXELS_AS_GIVEN:
        raise UnreadableImage(f'fit="none" takes at most {_MOST_PIXELS_AS_GIVEN:,} pixels')
    return picture


def _is_batch(array: Any) -> bool:
    """Whether the first axis counts images. Three axes with no room for channels are grey ones."""
    shape = array.shape
    if len(shape) == 3 and isinstance(array, np.ndarray) and _channels_first(shape) > 1:
        raise UserError(
            f"an array {list(shape)} could be one image or {len(array)} grey ones: "
            "pass array[None] for one, or array[..., None] for several"
        )
    grey = len(shape) == 3 and not _channels_first(shape) and shape[2] > max(_CHANNELS)
    return grey or len(shape) == 4


def _each(images: Any) -> Iterable[Any]:
    """One image counts as a list of one."""
    if isinstance(images, _PATH | Row | _BYTES | Image.Image | Mapping) or hasattr(images, "read"):
        return [images]
    if hasattr(images, "__array__") and hasattr(images, "shape"):
        if len(images.shape) == 4 and isinstance(images, Iterable):
            return images
        array = images if _is_tensor(images) else np.asarray(images)
        # With one axis, it is a column of paths or of images.
        return array if array.ndim == 1 or _is_batch(array) else [array]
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
    if isinstance(image, Row):
        return _pixels(image.read())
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
    if _is_tensor(image):
        image = (image.float() if image.is_floating_point() else image).detach().cpu()
    array = np.asarray(image)
    shape, floats = list(array.shape), "float" in array.dtype.name
    if not (floats or array.dtype == np.uint8) or len(shape) not in (2, 3):
        raise UnreadableImage(
            f"an image array must be uint8 or float [H, W, 3], not {array.dtype} {shape}"
        )
    array = np.atleast_3d(array)
    if len(shape) == 3 and _channels_first(shape):
        array = array.transpose(1, 2, 0)
    height, width, channels = array.shape
    if channels not in _CHANNELS:
        raise UnreadableImage(f"an image array must have 1, 3 or 4 channels, not the shape {shape}")
    check_size(width, height)
    if floats:
        return _float_rgb(array.astype(np.float32, copy=False))
    return array if channels == 3 else Image.fromarray(array[..., 0] if channels == 1 else array)


def _float_rgb(array: np.ndarray) -> np.ndarray:
    # Others could be on a scale of 255, or normalised already: do not guess.
    low, high = array.min(), array.max()
    if not -_ROUNDING <= low <= high <= 1 + _ROUNDING:
        raise UnreadableImage(
            f"a float image runs from 0 to 1, before any mean is subtracted, not from {low:g} "
            f"to {high:g}"
        )
    if array.shape[2] < 4:
        return array if array.shape[2] == 3 else np.concatenate([array] * 3, 2)
    white = background_for(Image.fromarray((255 * array).round().astype(np.uint8))) == "white"
    return np.asarray(array[..., :3] * array[..., 3:] + white * (1 - array[..., 3:]))

"""Pixels of more than 8 bits: reading them whole, and choosing which values are black and white."""

import io
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag

from alexnet_jax.data.images.formats import UnreadableImage
from alexnet_jax.data.images.geometry import upright

Levels = tuple[int, int]  # The values of black and of white.

FULL = (0, 65535)
# A few hot pixels, or the slight overshoot of a filter, are clipped. More is another range.
_STRAY_SHARE, _OVERSHOOT = 0.001, 0.02
_ROWS = 64  # Scaled at a time, since floats take several times the picture's memory.


class Deep(NamedTuple):
    """A picture's values as its file stores them.

    Attributes:
        values: Grey [H, W, 1] or RGB [H, W, 3].
        alpha: [H, W, 1], if there is any.
        declared: The levels that the file gives.
        nominal: Whether those are merely all 16 bits, which programs write whatever the sensor.
        inverted: Whether the lowest value is white.
    """

    values: np.ndarray
    alpha: np.ndarray | None = None
    declared: Levels | None = None
    nominal: bool = False
    inverted: bool = False


def read_deep(image: Image.Image | None, content: bytes, tags: Mapping[int, Any]) -> Deep | None:
    """None for a picture of 8 bits.

    Args:
        image: None for a TIFF that Pillow cannot open.
        content: The file, or nothing where there is only a Pillow image.
        tags: A TIFF's.
    """
    if image is None or tags:
        return _tiff(image, content, tags)
    if content and image.format == "PNG":
        return _png(image, content)
    if content and image.format == "JPEG2000":
        return _jpeg_2000(image, content)
    if content and image.format == "PPM" and image.mode in ("I", "RGB"):
        arguments = image.tile[0].args  # type: ignore[attr-defined]
        usual = 65535 if image.mode == "I" else 255
        maxval = arguments[-1] if isinstance(arguments, tuple) else usual
        return _declaring(_by_opencv(content), (0, maxval)) if maxval > 255 else None
    if not _is_deep_grey(image):
        return None
    scaled = image.format in ("PPM", "JPEG2000") and image.mode != "F"  # By Pillow, to 16 bits.
    return _by_pillow(image)._replace(declared=FULL if scaled else None)


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _by_pillow(image: Image.Image) -> Deep:
    grey = np.asarray(image)[..., None]
    if "transparency" not in image.info:
        return Deep(grey)
    clear = grey == image.info["transparency"]
    return Deep(np.where(clear, 0, grey), ~clear * np.uint16(65535))


def _by_opencv(content: bytes) -> Deep:
    """For colour, of which Pillow keeps only the high 8 bits."""
    # It would print a warning for each private tag of each file.
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    values = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None or values.itemsize == 1:
        raise UnreadableImage("it is damaged, or its kind of pixel or compression is not read")
    values = np.atleast_3d(values)
    return Deep(values[..., 2::-1], values[..., 3:] if values.shape[2] == 4 else None)


def _declaring(deep: Deep, levels: Levels) -> Deep:
    return deep._replace(declared=levels, nominal=levels[1] - levels[0] == 65535)


def _tiff(image: Image.Image | None, content: bytes, tags: Mapping[int, Any]) -> Deep | None:
    bits, extra = tags.get(Tag.BitsPerSample, (1,))[0], tags.get(Tag.ExtraSamples)
    signed = 2 in tags.get(Tag.SampleFormat, ())
    if image and _is_deep_grey(image):
        deep = _by_pillow(image)
        if image.mode == "I":  # Pillow holds signed 16 bits and unsigned 32 as signed 32.
            deep = Deep(deep.values.astype(f"{'int' if signed else 'uint'}{bits}"))
    elif image and signed and image.mode == "L":
        return Deep(np.asarray(image).view(np.int8)[..., None], declared=(-128, 127))
    elif not image or (content and bits > 8 and image.mode[:3] == "RGB" and extra != (1,)):
        deep = _tiff_bands(content, tags)
    else:
        return None
    deep = deep._replace(inverted=tags.get(Tag.PhotometricInterpretation) == 0)
    if deep.values.dtype.kind != "f" and (white := max(tags.get(Tag.MaxSampleValue, (0,)))):
        return _declaring(deep, (0, white))
    return _declaring(deep, (0, 2**bits - 1)) if bits < 16 else deep


def _tiff_bands(content: bytes, tags: Mapping[int, Any]) -> Deep:
    bands, kind = tags.get(Tag.SamplesPerPixel, 1), tags.get(Tag.PhotometricInterpretation, 1)
    if bands not in (1, 3, 4) or kind > 2:
        raise UnreadableImage(f"its {bands} bands are neither grey nor RGB")
    planes = bands > 1 and tags.get(Tag.PlanarConfiguration) == 2
    if planes or (bands > 1 and kind != 2):  # OpenCV jumbles the first, and greys the second.
        import tifffile

        values = tifffile.imread(io.BytesIO(content), key=0)
        values = upright(np.moveaxis(values, 0, 2) if planes else values, tags.get(Tag.Orientation))
        deep = Deep(values[..., :3], values[..., 3:] if bands == 4 else None)
    else:
        deep = _by_opencv(content)
        if (bits := tags[Tag.BitsPerSample][0]) < 16:  # It moves packed bits to the top.
            deep = deep._replace(values=deep.values >> (16 - bits))
    # A fourth band may be infrared, say.
    return deep._replace(alpha=None) if 0 in tags.get(Tag.ExtraSamples, ())[-1:] else deep


def _png(image: Image.Image, content: bytes) -> Deep | None:
    if content[24] != 16:  # The bit depth, in the header.
        return None
    deep = _by_pillow(image) if _is_deep_grey(image) else _by_opencv(content)
    chunk = re.search(rb"\0\0\0[\1-\4]sBIT([\1-\17])", content[: content.find(b"IDAT")])
    if not chunk:
        return deep
    # The standard moves the significant bits to the top, which leaves a dark picture's lowest
    # bits empty. Some cameras leave them at the bottom.
    bits = chunk[1][0]
    unmoved = deep.values.max() < 2**bits and (deep.values % 2 ** (16 - bits) > 1).any()
    return deep._replace(declared=(0, 2**bits - 1) if unmoved else FULL)


def _jpeg_2000(image: Image.Image, content: bytes) -> Deep | None:
    signed, highest_bit = divmod(content[content.index(b"\xff\x4f\xff\x51") + 42], 128)
    bits = highest_bit + 1
    black = -signed * 2**highest_bit
    if _is_deep_grey(image):  # Pillow moves the bits to the top, and black to zero.
        grey = _by_pillow(image).values >> max(0, 16 - bits)
        deep = Deep(grey.astype(np.int16) + np.int16(black) if signed else grey)
    elif bits > 8 and not signed and image.mode in ("RGB", "RGBA"):
        deep = _by_opencv(content)
    else:
        return None
    return _declaring(deep, (black, black + 2 ** min(bits, 16) - 1))


def levels_used(deep: Deep) -> Levels | None:
    """Those of the fewest bits that hold the values, if the file leaves its levels open."""
    if deep.values.dtype.kind == "f" or (deep.declared and not deep.nominal):
        return None
    low, high = int(deep.values.min()), int(deep.values.max())
    bits = max(8, high.bit_length())
    if low < 0:
        return -(2 ** (-low - 1).bit_length()), 2**bits - 1
    # Sensors have an even number of bits, and a dim picture leaves the highest unused.
    return 0, min(2 ** (bits + bits % 2) - 1, np.iinfo(deep.values.dtype).max)


def to_8_bits(deep: Deep, trained_on: Levels | None) -> Image.Image:
    """By the levels that the file declares, else the training set's, else those of 16 bits."""
    values = deep.values
    whole = (-32768, 32767) if values.dtype == np.int16 else FULL
    usual = (0, 1) if values.dtype.kind == "f" else trained_on or whole
    choices = (usual, deep.declared) if deep.nominal else (deep.declared, usual)
    levels = next((levels for levels in choices if levels and _holds(levels, values)), None)
    if levels is None:
        rule = "this run reads such pixels" if usual == trained_on else "such pixels are read"
        raise UnreadableImage(
            f"its values run from {values.min():g} to {values.max():g}, but {rule} "
            f"from {usual[0]} to {usual[1]}: rescale it, or save it with 8 bits"
        )
    pixels = 255 - _scaled(values, levels) if deep.inverted else _scaled(values, levels)
    if deep.alpha is not None:
        opaque = levels[1] if deep.alpha.max() <= levels[1] else whole[1]
        pixels = np.dstack([pixels, _scaled(deep.alpha, (0, opaque))])
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _holds(levels: Levels, values: np.ndarray) -> bool:
    margin = _OVERSHOOT * (levels[1] - levels[0])
    inside = np.count_nonzero((values >= levels[0] - margin) & (values <= levels[1] + margin))
    return bool(values.size - inside <= _STRAY_SHARE * values.size)


def _scaled(values: np.ndarray, levels: Levels) -> np.ndarray:
    black, white = levels
    step = (white - black + (values.dtype.kind != "f")) / 256
    pixels = np.empty(values.shape, np.uint8)
    for top in range(0, len(values), _ROWS):
        rows = (values[top : top + _ROWS].astype(np.float32) - black) / step
        pixels[top : top + _ROWS] = np.fmin(np.fmax(rows, 0), 255)  # These make NaN black.
    return pixels

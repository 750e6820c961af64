"""The one decoder, for training and inference: a file's bytes to an upright sRGB square."""

import contextlib
import dataclasses
import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from alexnet_jax.data.images import colour, depth, formats, geometry
from alexnet_jax.data.images.depth import Levels
from alexnet_jax.data.images.formats import MAX_BYTES, UnreadableImage

Picture = bytes | Image.Image | np.ndarray

_VAST = 32_000_000  # A picture of more pixels is shrunk while it is converted, to save memory.


@dataclasses.dataclass(frozen=True)
class Framing:
    """How a picture becomes a square of 8-bit pixels.

    Attributes:
        size: The square's side.
        resize: "fast", or "torchvision" to match that library's Resize and CenterCrop exactly.
        levels: Black and white in the training set's files of more than 8 bits that declare
            none, such as (0, 4095). None where it has no such file: then all 16 bits count.
        legacy: Ignore colour profiles and what PNG and TIFF files declare, and show all clear
            pixels as white. Runs of version 0.1.0 learnt from pictures that were read so.
        fit: "crop" scales the short side to `size` and keeps the central square (paper §2). "pad"
            scales the long side and fills the rest with grey. "stretch" scales each side.
            "none", which is not for training, leaves the picture at its own size.
    """

    size: int = 256
    resize: str = "fast"
    levels: Levels | None = None
    legacy: bool = False
    fit: str = "crop"

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Framing":
        levels = fields.get("levels")
        return cls(**{"legacy": True, **fields, "levels": levels and tuple(levels)})

    @property
    def may_shrink(self) -> bool:
        """Whether a large picture may lose detail already while it is decoded."""
        return self.resize == "fast" and self.fit != "none"

    def fitted(self, fit: str, crop: int) -> "Framing":
        """For a net that reads `crop` pixels. A whole picture gets no margin for it to cut off."""
        return dataclasses.replace(self, fit=fit, size=self.size if fit == "crop" else crop)

    def scales_like(self, other: "Framing") -> bool:
        """Whether the two agree on deep pixels. One that met none has no view."""
        ours, theirs = (depth.FULL if f.legacy else f.levels for f in (self, other))
        return ours == theirs or not ours or not theirs


def read_file(path: str | Path) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            if file.seek(0, io.SEEK_END) > MAX_BYTES:
                raise UnreadableImage(f"larger than the limit of {MAX_BYTES:,} bytes")
            file.seek(0)
            return file.readall()
    except (OSError, ValueError) as error:
        raise UnreadableImage(getattr(error, "strerror", None) or str(error)) from error


def is_image(path: str | Path) -> bool:
    """Whether the file's content is a picture, be it one that `decode` refuses, such as DICOM."""
    try:
        with open(path, "rb") as file:
            head = file.read(formats.HEAD)
            if not formats.is_tiff(head) and not formats.why_not_read(head):
                file.seek(0)
                formats.open_image(file)
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False
    return True


def decode(picture: Picture, framing: Framing) -> np.ndarray:
    """Returns uint8 [size, size, 3] from a file's bytes, a Pillow image or uint8 [H, W, 3].

    An array of float32, on the same scale, stays float32.
    """
    if isinstance(picture, np.ndarray):
        return _filled(_scaled(picture, framing), framing)
    with _as_unreadable():
        image, content, tags = _open(picture)
        profile = image.info.get("icc_profile") if image else tags.get(Tag.InterColorProfile)
        profile = None if framing.legacy else profile
        pixels = _plain_jpeg(image, content, framing) if image and content else None
        if pixels is None:
            pixels = _any_picture(image, content, tags, profile, framing)
        if image and not tags:  # A TIFF is turned by whichever library reads it.
            pixels = geometry.upright(pixels, image.getexif().get(Tag.Orientation))
        pixels = _scaled(pixels, framing)
        if profile:  # Now, when there are fewest pixels.
            grey = not image or Image.getmodebase(image.mode) == "L"
            pixels = colour.to_srgb(pixels, profile, grey)
        return _filled(pixels, framing)


def levels_used(picture: Picture) -> Levels | None:
    """What this picture would ask of `Framing.levels`. Of one with 8 bits, it reads the header."""
    if not isinstance(picture, bytes) or picture.startswith(b"\xff\xd8"):  # A JPEG.
        return None
    with _as_unreadable():
        deep = depth.read_deep(*_open(picture))
    return deep and depth.levels_used(deep)


@contextlib.contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        yield
    except UnreadableImage:
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableImage(formats.TOO_MANY_PIXELS) from error
    except Exception as error:  # Pillow's plugins raise errors of many types on damaged files.
        raise UnreadableImage(" ".join(str(error).split()) or type(error).__name__) from error


def _open(picture: bytes | Image.Image) -> tuple[Image.Image | None, bytes, Mapping[int, Any]]:
    """The arguments of `depth.read_deep`. No pixel is read yet."""
    if isinstance(picture, Image.Image):
        formats.check_size(*picture.size)
        return picture, b"", getattr(picture, "tag_v2", {})
    tags = formats.tiff_tags(picture) if formats.is_tiff(picture) else {}
    if formats.is_tiff(picture) and formats.is_raw_tiff(picture):
        raise UnreadableImage(formats.RAW)
    try:
        image = formats.open_image(io.BytesIO(picture))
    except UnidentifiedImageError as error:
        if tags.get(Tag.BitsPerSample, (1,))[0] > 8:
            formats.check_size(tags[Tag.ImageWidth], tags[Tag.ImageLength])
            return None, picture, tags
        unknown = f"not in a format that is read ({', '.join(formats.FORMATS)})"
        raise UnreadableImage(formats.why_not_read(picture) or unknown) from error
    formats.check_size(*image.size)
    return image, picture, tags


def _plain_jpeg(image: Image.Image, content: bytes, framing: Framing) -> np.ndarray | None:
    if image.format not in ("JPEG", "MPO") or image.mode == "CMYK":
        return None
    # libjpeg-turbo can halve a photo while it decodes, by dropping the high frequencies.
    side = min(image.size)
    halvings = max(1, side // framing.size).bit_length() - 1 if framing.may_shrink else 0
    width, height = (-(-length // 2**halvings) for length in image.size)
    try:
        return np.asarray(simplejpeg.decode_jpeg(content, min_height=height, min_width=width))
    except ValueError:
        return None  # It also refuses harmless flaws, which Pillow tells from truncation.


def _any_picture(
    image: Image.Image | None,
    content: bytes,
    tags: Mapping[int, Any],
    profile: bytes | None,
    framing: Framing,
) -> np.ndarray:
    if framing.legacy and image and image.format in ("PNG", "TIFF") and image.mode != "I":
        content, tags = b"", {}
    if deep := depth.read_deep(image, content, tags):
        image = depth.to_8_bits(deep, framing.levels)
    assert image
    image.load()  # Which may turn it.
    vast = framing.may_shrink and image.width * image.height > _VAST
    shrink = max(1, min(image.size) // (8 * framing.size)) if vast else 1
    background = "white" if framing.legacy else colour.background_for(image)
    return colour.to_rgb(image, profile, background, shrink)


def _scaled(pixels: np.ndarray, framing: Framing) -> np.ndarray:
    if framing.fit == "none" or pixels.shape[:2] == (framing.size, framing.size):
        return pixels
    if framing.fit == "pad":
        return geometry.within(pixels, framing.size)
    if framing.fit == "stretch":
        return geometry.resized(pixels, framing.size, framing.size)
    if framing.resize == "torchvision":
        return geometry.square_like_torchvision(pixels, framing.size)
    return geometry.square(pixels, framing.size)


def _filled(pixels: np.ndarray, framing: Framing) -> np.ndarray:
    return geometry.padded(pixels, framing.size) if framing.fit == "pad" else pixels

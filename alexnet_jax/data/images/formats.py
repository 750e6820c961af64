"""Which kind of picture a file holds, going by its content, and how large it may be."""

import functools
import io
import re
from collections.abc import Mapping
from typing import Any, BinaryIO

from PIL import Image, TiffImagePlugin
from PIL.ExifTags import Base as Tag

from alexnet_jax.errors import UserError

MAX_PIXELS = 160_000_000
MAX_BYTES = 1 << 30
TOO_MANY_PIXELS = f"more than the limit of {MAX_PIXELS:,} pixels"
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF")
HEAD = 132  # The bytes that tell one format from another.

RAW = "a camera raw file, which is not read: develop it to JPEG or TIFF"
_NOT_READ = {
    rb".{128}DICM": "a DICOM file, which is not read: export it as PNG or TIFF",
    # Canon's three, Olympus, Panasonic, Fujifilm, Sigma and Minolta. The others are TIFFs.
    rb"II\*\0.{4}CR\x02|.{4}ftypcrx |II.{4}HEAPCCDR|IIR[OS]\x08\0|MMOR\0|IIU\0"
    rb"|FUJIFILMCCD-RAW|FOVb|\0MRM": RAW,
    rb"\xff\x0a|.{4}JXL \r\n": "a JPEG XL file, which is not read: save it as JPEG or PNG",
}
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_SENSOR_DATA = (32803, 34892)  # As a TIFF's photometric interpretation: mosaic, and linear raw.
_MOST_SUBIMAGES = 8


class UnreadableImage(UserError):
    """An image that cannot be decoded. Whoever knows its name adds it to the message."""


def open_image(file: BinaryIO) -> Image.Image:
    """Reads the header of a file in one of `FORMATS`."""
    if file.read(8)[4:] != b"ftyp":
        return Image.open(file, formats=FORMATS[:-2])
    _register_heif()
    return Image.open(file, formats=FORMATS[-2:])


@functools.cache
def _register_heif() -> None:
    import pillow_heif  # Only now, to spare other programs the time that it takes to load.

    pillow_heif.register_heif_opener()


def why_not_read(content: bytes) -> str | None:
    """For the start of a picture in a format that is known, but is not one of `FORMATS`."""
    return next((why for start, why in _NOT_READ.items() if re.match(start, content, re.S)), None)


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnreadableImage(TOO_MANY_PIXELS)
    if not width * height:
        raise UnreadableImage("it has no pixels")


def is_tiff(content: bytes) -> bool:
    return content.startswith(_TIFF)


def tiff_tags(content: bytes, offset: int | None = None) -> Mapping[int, Any]:
    """Of the first picture or the one at `offset`, even where Pillow has no mode for its pixels."""
    tags = TiffImagePlugin.ImageFileDirectory_v2(content[: 16 if b"+" in content[:4] else 8])
    file = io.BytesIO(content)
    file.seek(offset or tags.next)
    tags.load(file)
    return tags


def is_raw_tiff(content: bytes) -> bool:
    """Most camera raw files are TIFFs, whose first picture is only a thumbnail."""
    first = tiff_tags(content)
    below = [tiff_tags(content, at) for at in first.get(Tag.SubIFDs, ())[:_MOST_SUBIMAGES]]
    return why_not_read(content) == RAW or any(
        tags.get(Tag.PhotometricInterpretation) in _SENSOR_DATA for tags in (first, *below)
    )

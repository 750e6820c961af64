"""The one decoder, for training and inference: a file's bytes to an upright RGB square."""

import dataclasses
import io
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from alexnet_jax.errors import UserError

MAX_PIXELS = 160_000_000
MAX_BYTES = 1 << 30
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")
_MAX_ASPECT = 64
_TOO_MANY_PIXELS = f"more than the limit of {MAX_PIXELS:,} pixels"

Picture = bytes | Image.Image | np.ndarray


class UnreadableImage(UserError):
    """An image that cannot be decoded. Whoever knows its name adds it to the message."""


@dataclasses.dataclass(frozen=True)
class Framing:
    """Scale the short side to `size`, and keep the central square (paper §2).

    `resize` is "fast", or "torchvision" to match that library's Resize and CenterCrop exactly.
    """

    size: int = 256
    resize: str = "fast"


def read_file(path: str | Path) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            if file.seek(0, io.SEEK_END) > MAX_BYTES:
                raise UnreadableImage(f"larger than the limit of {MAX_BYTES:,} bytes")
            file.seek(0)
            return file.readall()
    except OSError as error:
        raise UnreadableImage(error.strerror or str(error)) from error


def is_image(path: str | Path) -> bool:
    """Whether the file's content is in one of `FORMATS`."""
    try:
        Image.open(path, formats=FORMATS).close()
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False
    return True


def decode(picture: Picture, framing: Framing) -> np.ndarray:
    """Returns uint8 [size, size, 3] from a file's bytes, a Pillow image or uint8 [H, W, 3]."""
    try:
        pixels = picture if isinstance(picture, np.ndarray) else _pixels(picture, framing)
    except UnreadableImage:
        raise
    except UnidentifiedImageError as error:
        raise UnreadableImage(f"not in a format that is read ({', '.join(FORMATS)})") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImage(_TOO_MANY_PIXELS) from error
    except Exception as error:  # Pillow's plugins raise errors of many types on damaged files.
        raise UnreadableImage(str(error) or type(error).__name__) from error
    if pixels.shape[:2] == (framing.size, framing.size):
        return pixels
    return (_like_torchvision if framing.resize == "torchvision" else _square)(pixels, framing.size)


def _pixels(picture: bytes | Image.Image, framing: Framing) -> np.ndarray:
    image = (
        Image.open(io.BytesIO(picture), formats=FORMATS) if isinstance(picture, bytes) else picture
    )
    if image.width * image.height > MAX_PIXELS:
        raise UnreadableImage(_TOO_MANY_PIXELS)
    if isinstance(picture, bytes) and image.format in ("JPEG", "MPO") and image.mode != "CMYK":
        # libjpeg-turbo can halve a photo while it decodes, by dropping the high frequencies.
        side = min(image.size)
        halvings = max(1, side // framing.size).bit_length() - 1 if framing.resize == "fast" else 0
        width, height = (-(-length // 2**halvings) for length in image.size)
        try:
            pixels = simplejpeg.decode_jpeg(picture, min_height=height, min_width=width)
        except ValueError:
            pass  # It also refuses harmless flaws, which Pillow tells from truncation.
        else:
            return _upright(pixels, image.getexif().get(ExifTags.Base.Orientation, 1))
    return _rgb(ImageOps.exif_transpose(image))


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[::rows, ::columns]


def _rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I;16"):  # Pillow's own conversion would clip these at 255.
        grey = np.asarray(image)
        clear = grey == image.info.get("transparency", -1)
        image = Image.fromarray(np.where(clear, 255, grey >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise UnreadableImage("32-bit pixels have no fixed range; save it with 8 or 16 bits")
    if image.has_transparency_data:  # What lies under clear pixels is arbitrary: show white.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


def _square(pixels: np.ndarray, size: int) -> np.ndarray:
    height, width, _ = pixels.shape
    side = min(height, width)
    top, left = (height - side) // 2, (width - side) // 2
    square = pixels[top : top + side, left : left + side]
    if side <= 1.25 * size:  # Here a bilinear filter spans as much as an area filter.
        return np.asarray(cv2.resize(square, (size, size), interpolation=cv2.INTER_LINEAR))
    if side < 2 * size:  # The area filter is quick only at a whole ratio.
        square = cv2.resize(square, (2 * size, 2 * size), interpolation=cv2.INTER_LINEAR)
    return np.asarray(cv2.resize(square, (size, size), interpolation=cv2.INTER_AREA))


def _like_torchvision(pixels: np.ndarray, size: int) -> np.ndarray:
    side = min(pixels.shape[:2])
    # Only a sliver of an image is trimmed here, which would be scaled up to a vast one.
    top, left = (max(0, length - _MAX_ASPECT * side) // 2 for length in pixels.shape[:2])
    pixels = pixels[top : len(pixels) - top, left : pixels.shape[1] - left]
    height, width = (int(size * length / side) for length in pixels.shape[:2])
    image = Image.fromarray(np.ascontiguousarray(pixels)).resize(
        (width, height), Image.Resampling.BILINEAR
    )
    top, left = round((height - size) / 2), round((width - size) / 2)
    return np.asarray(image.crop((left, top, left + size, top + size)))

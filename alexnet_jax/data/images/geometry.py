"""Turning a picture upright, and making a square of it (paper §2)."""

import cv2
import numpy as np
from PIL import Image

PAD = 128  # Grey, which is near any set's mean and so near an input of zero.
_MAX_ASPECT = 64


def upright(pixels: np.ndarray, orientation: int | None) -> np.ndarray:
    """Undoes an EXIF orientation."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[::rows, ::columns]


def square(pixels: np.ndarray, size: int) -> np.ndarray:
    height, width, _ = pixels.shape
    side = min(height, width)
    top, left = (height - side) // 2, (width - side) // 2
    return resized(pixels[top : top + side, left : left + side], size, size)


def resized(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    shrink = pixels.shape[0] / height, pixels.shape[1] / width
    if max(shrink) <= 1.25:  # Here a bilinear filter spans as much as an area filter.
        return np.asarray(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_LINEAR))
    if min(shrink) < 2:  # The area filter is quick only at a whole ratio, and cannot enlarge.
        if max(shrink) > 2:  # One side at a time, so that a long strip does not become vast.
            sides = min(2 * width, pixels.shape[1]), min(2 * height, pixels.shape[0])
            pixels = cv2.resize(pixels, sides, interpolation=cv2.INTER_AREA)
        pixels = cv2.resize(pixels, (2 * width, 2 * height), interpolation=cv2.INTER_LINEAR)
    return np.asarray(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA))


def within(pixels: np.ndarray, size: int) -> np.ndarray:
    """With its long side scaled to `size`."""
    sides = pixels.shape[:2]
    return resized(pixels, *(max(1, round(size * side / max(sides))) for side in sides))


def padded(pixels: np.ndarray, size: int) -> np.ndarray:
    """In the middle of a grey square."""
    margins = [((size - side) // 2, (size - side + 1) // 2) for side in pixels.shape[:2]]
    return np.pad(pixels, [*margins, (0, 0)], constant_values=PAD)


def square_like_torchvision(pixels: np.ndarray, size: int) -> np.ndarray:
    if pixels.ndim == 3 and pixels.dtype != np.uint8:  # Pillow has floats only for one channel.
        return np.dstack([square_like_torchvision(pixels[..., i], size) for i in range(3)])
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

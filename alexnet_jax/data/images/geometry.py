"""Turning a picture upright, scaling its short side, and keeping the central square (paper §2)."""

import cv2
import numpy as np
from PIL import Image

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
    square = pixels[top : top + side, left : left + side]
    if side <= 1.25 * size:  # Here a bilinear filter spans as much as an area filter.
        return np.asarray(cv2.resize(square, (size, size), interpolation=cv2.INTER_LINEAR))
    if side < 2 * size:  # The area filter is quick only at a whole ratio.
        square = cv2.resize(square, (2 * size, 2 * size), interpolation=cv2.INTER_LINEAR)
    return np.asarray(cv2.resize(square, (size, size), interpolation=cv2.INTER_AREA))


def square_like_torchvision(pixels: np.ndarray, size: int) -> np.ndarray:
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

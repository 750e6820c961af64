"""From any colour mode and profile to opaque sRGB."""

import functools
import io
import itertools

import numpy as np
from PIL import Image, ImageCms

_STRIP_PIXELS = 1 << 20
_NEARLY_WHITE = 224


def to_srgb(pixels: np.ndarray, profile: bytes, grey: bool) -> np.ndarray:
    """For uint8 [H, W, 3] in the colours of an ICC profile."""
    if grey and (transform := _transform(profile, "L")):
        return np.asarray(transform.apply(Image.fromarray(pixels[..., 0])))
    if transform := _transform(profile, "RGB"):
        return np.asarray(transform.apply(Image.fromarray(pixels)))
    return pixels


@functools.lru_cache(maxsize=64)
def _transform(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None where there is nothing to do."""
    if not profile:
        return None
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, TypeError, ImageCms.PyCMSError):
        return None  # Damaged, or meant for another mode. Viewers show such a picture as sRGB.
    # sRGB goes by many names, so it is known by what it does: nothing, but for rounding.
    colours = np.array([list(itertools.product(range(0, 256, 17), repeat=3))], np.uint8)
    probe = Image.fromarray(colours).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).mean() > 0.5 else None


def background_for(image: Image.Image) -> str:
    """What shows through clear pixels: white, unless the picture would vanish against it."""
    if not image.has_transparency_data:
        return "white"
    size = min(image.width, 512), min(image.height, 512)
    sample = np.asarray(image.resize(size, Image.Resampling.NEAREST).convert("RGBA"))
    red, green, blue, alpha = sample.transpose(2, 0, 1)
    pale = np.minimum(np.minimum(red, green), blue) >= _NEARLY_WHITE
    return "black" if alpha[pale].sum() > 0.95 * alpha.sum() else "white"


def to_rgb(image: Image.Image, profile: bytes | None, background: str, shrink: int) -> np.ndarray:
    """Returns uint8 [H / shrink, W / shrink, 3]. Only a CMYK profile is applied here.

    It goes by strips, because each of Pillow's conversions makes a copy.
    """
    if image.mode == "RGB" and not image.has_transparency_data:
        return np.asarray(image.reduce(shrink) if shrink > 1 else image)
    inks = _transform(profile, "CMYK") if image.mode == "CMYK" else None
    pixels = np.empty((-(-image.height // shrink), -(-image.width // shrink), 3), np.uint8)
    rows = shrink * max(1, _STRIP_PIXELS // (image.width * shrink))
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        if strip.has_transparency_data:  # What lies under clear pixels is arbitrary.
            behind = Image.new("RGBA", strip.size, background)
            strip = Image.alpha_composite(behind, strip.convert("RGBA"))
        strip = inks.apply(strip) if inks else strip.convert("RGB")
        pixels[top // shrink : (top + rows) // shrink] = np.asarray(strip.reduce(shrink))
    return pixels

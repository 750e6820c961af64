"""A small generated set of coloured shapes, for the demonstration."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

# Corners and colour.
_CLASSES = {
    "red triangle": (3, (200, 50, 50)),
    "green square": (4, (50, 170, 70)),
    "blue pentagon": (5, (50, 80, 200)),
    "yellow hexagon": (6, (220, 200, 50)),
    "purple octagon": (8, (150, 60, 180)),
    "white disc": (64, (230, 230, 230)),
}
_SIZE = 256


def write_shapes(root: Path, train: int, validation: int) -> None:
    """Writes so many images of each class into root/train and root/val, the same every time."""
    random = np.random.RandomState(0)
    for split, count in (("train", train), ("val", validation)):
        for name, (corners, colour) in _CLASSES.items():
            (root / split / name).mkdir(parents=True)
            for number in range(count):
                blotches = random.randint(60, 160, (6, 6, 3), dtype=np.uint8)
                image = Image.fromarray(blotches).resize((_SIZE, _SIZE), Image.Resampling.BICUBIC)
                x, y, radius = random.randint((88, 88, 50), (168, 168, 85)).tolist()
                fill = tuple((colour + random.randint(-25, 26, 3)).tolist())
                ImageDraw.Draw(image).regular_polygon(
                    (x, y, radius), corners, random.randint(360), fill
                )
                image.save(root / split / name / f"{number}.bmp")

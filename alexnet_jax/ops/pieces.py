"""How inference cuts a batch into pieces, to suit the hardware."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

# A piece's largest activation has at most so many values. It works in about four times as many.
_PIECE, _BFLOAT16_PIECE = 4 << 20, 3 << 20
# Large pieces repay the spectral algorithm's large kernels.
_LARGE_PIECE, _LARGE_IMAGES = 14 << 20, 48
# A layer's output for one image fills a core's cache from about this size.
_CACHED_VALUES = 100_000


class Pieces(NamedTuple):
    most: int  # Images in a piece.
    workers: int  # So many pieces run at once.
    singly: int = 0  # So many of the first layers take a piece's images one at a time.

    def count(self, images: int) -> int:
        """So that every worker gets as many pieces, all of about one size."""
        rounds = -(-images // (self.most * self.workers))
        return max(1, min(images, rounds * self.workers))

    def padded(self, images: int) -> int:
        """Rounded up by an eighth at most, which keeps the shapes to compile few."""
        step = 1 << max(0, (images - 1).bit_length() - 4)
        return max(1, -(-images // step) * step)


def devices() -> list[Any]:
    """A CPU's threads share one device, and so one copy of the weights."""
    return jax.local_devices()[: 1 if jax.default_backend() == "cpu" else None]


def for_convs(images: int, outputs: Sequence[int], dtype: Any, cores: int) -> Pieces:
    """For so many images, for each of which the convolutions give so many values."""
    if jax.default_backend() != "cpu":
        return for_denses()
    largest = max(1, *outputs)
    singly = len(list(itertools.takewhile(lambda values: values > _CACHED_VALUES, outputs)))
    piece, singly = (_PIECE, singly) if dtype == "float32" else (_BFLOAT16_PIECE, 0)
    if min(images, _LARGE_PIECE // largest) >= _LARGE_IMAGES:
        return Pieces(_LARGE_IMAGES, min(2, cores), max(1, singly))
    return Pieces(max(1, min(32, piece // largest)), cores, singly)


def for_denses() -> Pieces:
    return Pieces(256, len(devices()))

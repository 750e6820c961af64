"""How inference cuts a batch into pieces, to suit the hardware."""

from typing import Any, NamedTuple

import jax

# XLA takes a program's working memory from malloc at every call, and glibc reuses only blocks under
# 32 MiB. A piece takes about four times its largest activation.
_SMALL_PIECE = 1 << 20
# Large pieces keep their working memory, and repay the spectral algorithm's large kernels.
_LARGE_PIECE, _LARGE_IMAGES = 14 << 20, 48


class Pieces(NamedTuple):
    most: int  # Images in a piece.
    workers: int  # So many pieces run at once.
    large: bool = False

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


def for_convs(images: int, largest_activation: int, dtype: Any, cores: int) -> Pieces:
    """For so many images, whose largest activation has so many values for each."""
    if jax.default_backend() != "cpu":
        return for_denses()
    if dtype == "float32" and min(images, _LARGE_PIECE // largest_activation) >= _LARGE_IMAGES:
        return Pieces(_LARGE_IMAGES, min(2, cores), large=True)
    values = _SMALL_PIECE * (1 if dtype == "float32" else 3)
    return Pieces(max(1, min(32, values // largest_activation)), cores)


def for_denses() -> Pieces:
    return Pieces(256, len(devices()))

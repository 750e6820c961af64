"""How inference cuts a batch into pieces, to suit the hardware."""

from typing import Any, NamedTuple

import jax

# XLA takes a program's working memory from malloc at every call, and glibc reuses only blocks under
# 32 MiB. A piece takes about four times its largest activation.
_CPU_ACTIVATIONS = 7 << 18


class Pieces(NamedTuple):
    most: int  # Images in a piece.
    workers: int  # So many pieces run at once.

    def count(self, images: int) -> int:
        """So that every worker gets as many pieces, all of about one size."""
        rounds = -(-images // (self.most * self.workers))
        return max(1, min(images, rounds * self.workers))

    def padded(self, images: int) -> int:
        """Rounded up by a quarter at most, which keeps the shapes to compile few."""
        step = 1 << max(0, (images - 1).bit_length() - 3)
        return max(1, -(-images // step) * step)


def devices() -> list[Any]:
    """A CPU's threads share one device, and so one copy of the weights."""
    return jax.local_devices()[: 1 if jax.default_backend() == "cpu" else None]


def for_net(largest_activation: int, cores: int) -> tuple[Pieces, Pieces]:
    """For the convolutions, and for the fully connected layers."""
    if jax.default_backend() != "cpu":
        return (Pieces(256, len(devices())),) * 2
    most = max(1, min(64, _CPU_ACTIVATIONS // largest_activation))
    return Pieces(most, cores), Pieces(256, 1)

"""Loss and errors, as sums over the rows of a batch that hold an image."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp


class Scores(NamedTuple):
    """Sums, so that batches and devices add up exactly."""

    images: Any = 0
    loss: Any = 0.0
    top1_wrong: Any = 0
    top5_wrong: Any = 0

    def plus(self, other: "Scores") -> "Scores":
        """Adds fetched scores, in Python's own numbers."""
        return Scores(*(total + part.item() for total, part in zip(self, other, strict=True)))

    def means(self) -> dict[str, float]:
        images = max(self.images, 1)
        return {
            "loss": self.loss / images,
            "top1_error": self.top1_wrong / images,
            "top5_error": self.top5_wrong / images,
        }


def score(log_probabilities: jax.Array, labels: jax.Array, smoothing: float = 0.0) -> Scores:
    """For log_probabilities [N, classes] and labels [N]. A negative label marks an empty row."""
    real, classes = labels >= 0, jnp.arange(log_probabilities.shape[1])[None]
    own = jnp.where(classes == labels[:, None], log_probabilities, 0).sum(1, keepdims=True)
    losses = -own[:, 0]
    if smoothing:
        losses = (1 - smoothing) * losses - smoothing * log_probabilities.mean(1)
    # A tie goes to the earlier class, as in `predict`, and NaN is never right.
    behind = (log_probabilities < own) | ((log_probabilities == own) & (classes >= labels[:, None]))
    rank = (~behind).sum(1)
    return Scores(
        real.sum(),
        jnp.where(real, losses, 0).sum(),
        (real & (rank >= 1)).sum(),
        (real & (rank >= 5)).sum(),
    )

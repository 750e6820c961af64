"""How far a run has come: with the weights and the optimizer, all that a resume needs."""

import dataclasses
from typing import Any

from alexnet_jax.training.schedule import Plateau


@dataclasses.dataclass
class Totals:
    """Metrics, summed over images."""

    images: int = 0
    loss: float = 0.0
    top1_wrong: int = 0
    top5_wrong: int = 0

    def add(self, metrics: dict[str, Any]) -> None:
        self.images += (images := int(metrics["images"]))
        self.loss += images * float(metrics["loss"])
        self.top1_wrong += round(images * float(metrics["top1_error"]))
        self.top5_wrong += round(images * float(metrics["top5_error"]))

    def means(self, prefix: str) -> dict[str, float]:
        sums = {"loss": self.loss, "top1_error": self.top1_wrong, "top5_error": self.top5_wrong}
        return {prefix + name: total / max(self.images, 1) for name, total in sums.items()}


@dataclasses.dataclass
class Progress:
    step: int = 0
    plateau: Plateau = dataclasses.field(default_factory=Plateau)
    unlogged: Totals = dataclasses.field(default_factory=Totals)  # Since the last row of metrics.
    skipped: int = 0  # Unreadable training images, in this epoch.
    best_step: int | None = None
    best_scores: list[float] | None = None  # Its validation top-1 error and loss.
    kept_steps: list[int] = dataclasses.field(default_factory=list)  # Never pruned.

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Progress":
        nested = {"plateau": Plateau(**fields["plateau"]), "unlogged": Totals(**fields["unlogged"])}
        return cls(**fields | nested)  # type: ignore[arg-type]

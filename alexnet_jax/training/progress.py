"""How far a run has come: with the weights and the optimizer, all that a resume needs."""

import dataclasses
from typing import Any

from alexnet_jax.model.scores import Scores
from alexnet_jax.training.schedule import Plateau


@dataclasses.dataclass
class Progress:
    step: int = 0
    plateau: Plateau = dataclasses.field(default_factory=Plateau)
    unlogged: Scores = dataclasses.field(default_factory=Scores)  # Since the last row of metrics.
    skipped: int = 0  # Unreadable training images, in this epoch.
    best_step: int | None = None
    best_scores: tuple[float, float] | None = None  # Its validation top-1 error and loss.

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"unlogged": self.unlogged._asdict()}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Progress":
        nested: dict[str, Any] = {
            "plateau": Plateau(**fields["plateau"]),
            "unlogged": Scores(**fields["unlogged"]),
            "best_scores": fields["best_scores"] and tuple(fields["best_scores"]),
        }
        return cls(**fields | nested)

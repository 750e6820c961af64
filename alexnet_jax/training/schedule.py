"""The learning rate: "divide by 10 when the validation error stopped improving" (paper §5)."""

import dataclasses
import math

_LEAST_GAIN = 0.001  # A smaller fall in top-1 error is noise, not an improvement.


@dataclasses.dataclass(frozen=True)
class Plateau:
    """What the "plateau" schedule has seen. It is saved with every checkpoint."""

    drops: int = 0
    lowest_error: float = 2.0
    since_step: int = 0  # Of the last improvement or drop.


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The fields after `steps_per_epoch` are those of `config.schedule`."""

    learning_rate: float
    epochs: int
    steps_per_epoch: int = 1
    kind: str = "plateau"
    drops: int = 3
    patience: int = 4
    patience_steps: int = 200
    drop_epochs: tuple[int, ...] = ()
    warmup: float = 0.0
    warmup_steps: int = 0
    small_crops: float = 0.0

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def rate(self, step: int, plateau: Plateau) -> float:
        """For the update that follows `step` earlier ones."""
        if self.kind == "plateau":
            factor = 0.1**plateau.drops
        elif self.kind == "steps":
            factor = 0.1 ** sum(step >= epoch * self.steps_per_epoch for epoch in self.drop_epochs)
        elif self.kind == "linear":
            factor = 1 - step / self.steps
        else:
            factor = (1 + math.cos(math.pi * step / self.steps)) / 2
        rising = max(1, self.warmup * self.steps, self.warmup_steps)
        return self.learning_rate * factor * min(1, (step + 1) / rising)

    def after_validation(self, plateau: Plateau, step: int, error: float) -> Plateau:
        if error < plateau.lowest_error - _LEAST_GAIN:
            return Plateau(plateau.drops, error, step)
        stalled = step - plateau.since_step >= max(
            self.patience * self.steps_per_epoch, self.patience_steps
        )
        if stalled and self.kind == "plateau" and plateau.drops < self.drops:
            return Plateau(plateau.drops + 1, plateau.lowest_error, step)
        return plateau

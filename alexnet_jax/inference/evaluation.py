"""What a net made of each image of a split, and the scores that follow from that."""

import dataclasses

import numpy as np

from alexnet_jax.data.dataset import NO_LABEL, Examples

_Z = 1.959964  # 95% of a normal distribution lies within so many deviations of its mean.


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    """The arrays have an entry for each image, whose label is `NO_LABEL` if it was unreadable."""

    classes: tuple[str, ...]
    labels: np.ndarray
    guesses: np.ndarray
    probabilities: np.ndarray  # Of the guess.
    ranks: np.ndarray  # Of the right class: 0 if it was the guess.
    problems: list[str]

    @property
    def read(self) -> np.ndarray:
        return np.asarray(self.labels != NO_LABEL)

    @property
    def images(self) -> int:
        return int(self.read.sum())

    def error(self, top: int) -> float:
        return float(np.mean(self.ranks[self.read] >= top))

    def top1_interval(self) -> tuple[float, float]:
        """Wilson's 95% interval, which stays honest for few images and for an error of zero."""
        error, shift = self.error(1), _Z**2 / self.images
        middle, reach = error + shift / 2, (shift * error * (1 - error) + shift**2 / 4) ** 0.5
        low, high = (middle - reach) / (1 + shift), (middle + reach) / (1 + shift)
        return max(0.0, min(low, error)), min(1.0, max(high, error))

    def per_class(self) -> dict[str, dict[str, float | None]]:
        """Precision is None for a class that was never guessed, and recall for one not there."""
        labels, guesses = self.labels[self.read], self.guesses[self.read]
        counts = (
            np.bincount(found, minlength=len(self.classes)).tolist()
            for found in (labels, guesses, labels[labels == guesses])
        )
        return {
            name: {
                "images": images,
                "precision": right / guessed if guessed else None,
                "recall": right / images if images else None,
            }
            for name, images, guessed, right in zip(self.classes, *counts, strict=True)
        }

    def worst_classes(self) -> list[tuple[str, dict[str, float | None]]]:
        """`per_class` of those that are present, from the lowest recall up."""
        present = [(label, row) for label, row in self.per_class().items() if row["images"]]
        return sorted(present, key=lambda pair: pair[1]["recall"] or 0)

    def balanced_error(self) -> float:
        """The top-1 error if each class that is present counted equally."""
        recalls = [row["recall"] for row in self.per_class().values()]
        return 1 - float(np.mean([recall for recall in recalls if recall is not None]))


def sample(examples: Examples, count: int) -> np.ndarray:
    """The indices of at most so many, and the same ones every time."""
    return np.sort(np.random.RandomState(0).permutation(len(examples))[:count])


def outcomes(probabilities: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
    """An `Evaluation`'s arrays for one batch. A tie goes to the earlier class, as in `predict`."""
    order = np.argsort(-probabilities, axis=1, kind="stable")
    ranks = (order == labels[:, None]).argmax(1)
    ranks[np.isnan(probabilities).any(1)] = np.iinfo(ranks.dtype).max  # NaN is never right.
    return labels, order[:, 0].copy(), probabilities.max(1), ranks

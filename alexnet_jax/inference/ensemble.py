"""One net or several, whose probabilities are averaged (paper §6): evaluation and prediction."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from alexnet_jax.data.dataset import NO_LABEL, Examples
from alexnet_jax.data.images.decode import Framing
from alexnet_jax.data.sources.opening import open_dataset
from alexnet_jax.errors import UserError, listed
from alexnet_jax.inference import images as inputs
from alexnet_jax.inference.choosing import Chosen, choose
from alexnet_jax.inference.evaluation import Evaluation, outcomes
from alexnet_jax.inference.lesions import Lesion
from alexnet_jax.inference.net import Net, Prediction, in_batches, ranked


@dataclasses.dataclass(frozen=True)
class Ensemble:
    nets: Sequence[Net]
    ten_crop: bool = False
    lesion: Lesion | None = None  # Of every net.

    def __post_init__(self) -> None:
        for net in self.nets:
            net.masks(self.lesion)
            if net.classes != self.classes:
                odd = sorted(set(net.classes) ^ set(self.classes)) or ["their order"]
                raise UserError(
                    f"an ensemble needs the same classes, but these nets differ in {listed(odd)}"
                )

    @property
    def classes(self) -> tuple[str, ...]:
        return self.nets[0].classes

    @property
    def names(self) -> dict[str, str]:
        return {label: name for net in self.nets for label, name in net.description.names.items()}

    def predict(
        self, paths: Sequence[str], top: int
    ) -> Iterator[tuple[str, list[Prediction] | str]]:
        """For each path in order, its predictions, or the reason why it could not be read."""
        names = self.names

        def predict_batch(chunk: Sequence[Any]) -> list[tuple[str, list[Prediction] | str]]:
            decoded = {framing: inputs.decode_all(chunk, framing) for framing in self._framings()}
            # A picture may be too deep for only some of the nets.
            problems = {place: why for _, found in decoded.values() for place, why in found.items()}

            def read_by_all(framing: Framing) -> np.ndarray:
                batch, unread = decoded[framing]
                return batch[[i not in problems for i in range(len(chunk)) if i not in unread]]

            rows = iter(self._probabilities(read_by_all))
            return [
                (str(path), problems.get(place) or ranked(next(rows), self.classes, names, top))
                for place, path in enumerate(chunk)
            ]

        for results in in_batches(predict_batch, list(inputs.with_rows(paths))):
            yield from results

    def choose(self, data: str | Path, split: str | None = None) -> Chosen:
        """The images of `data` to score the nets on."""
        dataset = open_dataset(data, max(framing.size for framing in self._framings()))
        return choose(dataset, [net.description for net in self.nets], split)

    def classify(
        self, examples: Examples
    ) -> Iterator[tuple[np.ndarray, np.ndarray, tuple[str, ...]]]:
        """Batch by batch, for every example: probabilities, labels, and what could not be read."""

        def classify_batch(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
            loaded = {framing: examples.load(indices, framing) for framing in self._framings()}
            labels = np.min([batch.labels for batch in loaded.values()], 0)  # NO_LABEL is least.
            reasons = {
                place: why
                for batch in loaded.values()
                for place, why in zip(
                    indices[batch.labels == NO_LABEL], batch.problems, strict=True
                )
            }
            problems = tuple(reasons.values())
            return self._probabilities(lambda framing: loaded[framing].images), labels, problems

        with tqdm(
            desc="Evaluating", total=len(examples), unit="image", delay=2, leave=False
        ) as bar:
            for result in in_batches(classify_batch, np.arange(len(examples))):
                bar.update(len(result[1]))
                yield result

    def evaluate(self, examples: Examples) -> Evaluation:
        batches = []
        problems: list[str] = []
        for probabilities, labels, unreadable in self.classify(examples):
            batches.append(outcomes(probabilities, labels))
            problems += unreadable
        labels, guesses, probabilities, ranks = map(np.concatenate, zip(*batches, strict=True))
        return Evaluation(self.classes, labels, guesses, probabilities, ranks, problems)

    def _framings(self) -> set[Framing]:
        return {net.framing() for net in self.nets}

    def _probabilities(self, batch: Callable[[Framing], np.ndarray]) -> np.ndarray:
        each = [
            net.decoded_probabilities(batch(net.framing()), self.ten_crop, net.masks(self.lesion))
            for net in self.nets
        ]
        return np.asarray(np.mean(each, 0))

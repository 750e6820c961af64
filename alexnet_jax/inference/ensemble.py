"""One net or several, whose probabilities are averaged (paper §6): evaluation and prediction."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import jax
import numpy as np
from tqdm import tqdm

from alexnet_jax.data.dataset import Dataset, Examples
from alexnet_jax.data.images.decode import Framing
from alexnet_jax.data.sources.opening import open_dataset
from alexnet_jax.errors import UserError, listed
from alexnet_jax.inference import images as inputs
from alexnet_jax.inference.net import Net, Prediction, in_batches, ranked
from alexnet_jax.model.scores import Scores, score

_log = logging.getLogger(__name__)
_score = jax.jit(score)


@dataclasses.dataclass(frozen=True)
class Ensemble:
    nets: Sequence[Net]
    ten_crop: bool = False

    def __post_init__(self) -> None:
        for net in self.nets:
            if net.classes != self.classes:
                odd = sorted(set(net.classes) ^ set(self.classes)) or ["their order"]
                raise UserError(
                    f"an ensemble needs the same classes, but these nets differ in {listed(odd)}"
                )

    @property
    def classes(self) -> tuple[str, ...]:
        return self.nets[0].classes

    def predict(
        self, paths: Sequence[str], top: int
    ) -> Iterator[tuple[str, list[Prediction] | str]]:
        """For each path in order, its predictions, or the reason why it could not be read."""
        names = {label: name for net in self.nets for label, name in net.description.names.items()}

        def predict_batch(chunk: Sequence[str]) -> list[tuple[str, list[Prediction] | str]]:
            decoded = {framing: inputs.decode_all(chunk, framing) for framing in self._framings()}
            problems = next(iter(decoded.values()))[1]
            rows = iter(self._probabilities(lambda framing: decoded[framing][0]))
            return [
                (path, problems.get(place) or ranked(next(rows), self.classes, names, top))
                for place, path in enumerate(chunk)
            ]

        for results in in_batches(predict_batch, paths):
            yield from results

    def validation_set(self, data: str | Path) -> Examples:
        return self.validation_of(open_dataset(data, max(f.size for f in self._framings())))

    def validation_of(self, dataset: Dataset) -> Examples:
        """The validation split, labelled by the nets' classes.

        Class folders with no split are scored whole, unless they are what a net was trained on.
        """
        trained_on = any(net.description.fingerprint == dataset.fingerprint for net in self.nets)
        examples = dataset.unsplit if dataset.unsplit and not trained_on else dataset.validation
        if dataset.held_out and examples is dataset.validation:
            _log.info("The data has no validation split: scoring the tenth that is held out.")
        if not examples:
            raise UserError("the data has no validation images")
        return examples.labelled_by(self.classes, "the run")

    def classify(
        self, examples: Examples
    ) -> Iterator[tuple[np.ndarray, np.ndarray, tuple[str, ...]]]:
        """Batch by batch, for every example: probabilities, labels, and what could not be read."""

        def classify_batch(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
            loaded = {framing: examples.load(indices, framing) for framing in self._framings()}
            _, labels, problems = next(iter(loaded.values()))
            return self._probabilities(lambda framing: loaded[framing].images), labels, problems

        with tqdm(
            desc="Evaluating", total=len(examples), unit="image", delay=2, leave=False
        ) as bar:
            for result in in_batches(classify_batch, np.arange(len(examples))):
                bar.update(len(result[1]))
                yield result

    def evaluate(self, examples: Examples) -> tuple[Scores, list[str]]:
        """The scores of the images that could be read, and what is wrong with the others."""
        total = Scores()
        problems: list[str] = []
        for probabilities, labels, unreadable in self.classify(examples):
            total = total.plus(_score(np.log(np.maximum(probabilities, 1e-38)), labels))
            problems += unreadable
        return total, problems

    def _framings(self) -> set[Framing]:
        return {net.description.preprocessing.framing for net in self.nets}

    def _probabilities(self, batch: Callable[[Framing], np.ndarray]) -> np.ndarray:
        each = [
            net.decoded_probabilities(batch(net.description.preprocessing.framing), self.ten_crop)
            for net in self.nets
        ]
        return np.asarray(np.mean(each, 0))

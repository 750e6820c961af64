"""What every source of data turns into: class names, and splits of labelled images."""

import dataclasses
import hashlib
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from alexnet_jax.data.images.decode import Framing, Picture, UnreadableImage, decode
from alexnet_jax.errors import UserError, listed

NO_LABEL = -1  # Marks a row of a batch that holds no image: padding, or an unreadable file.
HELD_OUT = 0.1


class Store(Protocol):
    """Labelled pictures that any thread can read by row."""

    def __len__(self) -> int: ...

    def name(self, row: int) -> str:
        """What to call the picture in a message."""

    def label(self, row: int) -> int: ...

    def read(self, row: int) -> tuple[Picture, int]:
        """The picture and its label. May raise `UnreadableImage`."""


class Batch(NamedTuple):
    images: np.ndarray  # uint8 [N, size, size, 3]
    labels: np.ndarray  # int32 [N]
    problems: tuple[str, ...]  # The name of each unreadable image, with the reason.


@dataclasses.dataclass(frozen=True, eq=False)
class Examples:
    """One split: some rows of a store."""

    store: Store
    rows: np.ndarray
    classes: tuple[str, ...]  # What the store's labels stand for.
    relabel: np.ndarray  # From the store's labels to the ones handed out.

    @classmethod
    def of(cls, store: Store, classes: Iterable[str]) -> "Examples":
        # macOS and Linux spell the same accented name with different code points.
        names = tuple(unicodedata.normalize("NFC", name) for name in classes)
        return cls(store, np.arange(len(store)), names, np.arange(len(names)))

    def __len__(self) -> int:
        return len(self.rows)

    def name(self, index: int) -> str:
        return self.store.name(int(self.rows[index]))

    def labelled_by(self, classes: Sequence[str], owner: str) -> "Examples":
        """Numbers the labels by name, as in `classes`, which belong to `owner`."""
        number = {name: label for label, name in enumerate(classes)}
        if unknown := [name for name in self.classes if name not in number]:
            raise UserError(f"the data has classes that {owner} does not: {listed(unknown)}")
        return dataclasses.replace(self, relabel=np.array([number[name] for name in self.classes]))

    def load(self, indices: np.ndarray, framing: Framing) -> Batch:
        """Decodes the examples at `indices`. An index of -1 asks for a row of padding."""
        images = np.empty((len(indices), framing.size, framing.size, 3), np.uint8)
        labels = np.full(len(indices), NO_LABEL, np.int32)
        problems = []
        for place, index in enumerate(indices.tolist()):
            if index >= 0:
                try:
                    picture, label = self.store.read(int(self.rows[index]))
                    images[place], labels[place] = decode(picture, framing), self.relabel[label]
                except UnreadableImage as error:
                    problems.append(f"{self.name(index)}: {error}")
        images[labels == NO_LABEL] = 0
        return Batch(images, labels, tuple(problems))

    def hold_out(self) -> tuple["Examples", "Examples"]:
        """Splits off a tenth of each class, the same every time: (the rest, that tenth)."""
        labels = np.array([self.store.label(row) for row in self.rows.tolist()])
        order = np.random.RandomState(0).permutation(len(labels))
        order = order[np.argsort(labels[order], kind="stable")]
        held = np.zeros(len(labels), bool)
        for members in np.split(order, np.cumsum(np.bincount(labels))[:-1]):
            if len(members) > 1:
                held[members[: max(1, round(HELD_OUT * len(members)))]] = True
        rest, tenth = (dataclasses.replace(self, rows=self.rows[mask]) for mask in (~held, held))
        return rest, tenth


@dataclasses.dataclass(frozen=True)
class Statistics:
    """Of the training set's RGB values on a 0-1 scale (paper §2 and §4.1)."""

    mean: Sequence[float]
    std: Sequence[float]
    eigenvalues: Sequence[float]  # Of the covariance, largest first.
    eigenvectors: Sequence[Sequence[float]]  # One to a row.


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """A training set and a validation set, labelled alike.

    Attributes:
        classes: Sorted class names; a label is an index into them.
        train: None where there are only validation images.
        validation: May be empty, where no class has an image to spare.
        fingerprint: Changes when an image is added, removed, renamed or changes size.
        test: A split that only `evaluate` may look at.
        unsplit: All images, where the source has no splits and a part was held out.
        held_out: Whether the validation set was taken out of the training set.
        names: Readable names for classes, where they are known.
        statistics: Present in prepared data, which has them ready.
        size: The side of the stored images, in prepared data.
    """

    classes: tuple[str, ...]
    train: Examples | None
    validation: Examples
    fingerprint: str
    test: Examples | None = None
    unsplit: Examples | None = None
    held_out: bool = False
    names: Mapping[str, str] = dataclasses.field(default_factory=dict)
    statistics: Statistics | None = None
    size: int | None = None

    @classmethod
    def of(
        cls,
        train: Examples | None,
        validation: Examples | None,
        identity: Iterable[object],
        test: Examples | None = None,
    ) -> "Dataset":
        """Labels the splits by the training set's class names, holding part out if need be.

        Each split is None where the source has none; for a source with no splits at all, see
        `without_splits`. The fingerprint is a hash of `identity`.
        """
        first = train or validation or test
        assert first is not None
        classes = tuple(sorted(first.classes))
        if len(set(classes)) < len(classes):
            twice = sorted({name for name in classes if classes.count(name) > 1})
            raise UserError(f"two classes have the same name: {listed(twice)}")
        held_out = train is not None and validation is None
        if held_out:
            train, validation = first.hold_out()
        elif validation is None:
            validation = dataclasses.replace(first, rows=first.rows[:0])
        digest = hashlib.sha256()
        for part in identity:
            digest.update(part if isinstance(part, bytes) else repr(part).encode())
        return cls(
            classes,
            train and train.labelled_by(classes, "the training set"),
            validation.labelled_by(classes, "the training set"),
            digest.hexdigest()[:16],
            test and test.labelled_by(classes, "the training set"),
            held_out=held_out,
        )

    @classmethod
    def without_splits(cls, images: Examples, identity: Iterable[object]) -> "Dataset":
        """A source that gives its images no roles: a run may train on it, or be scored on it."""
        return dataclasses.replace(cls.of(images, None, identity), unsplit=images)

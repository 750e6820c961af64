"""What every source of data turns into: class names, and splits of labelled images."""

import contextlib
import dataclasses
import functools
import hashlib
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from alexnet_jax.data import holding_out
from alexnet_jax.data.images.decode import Framing, Picture, UnreadableImage, decode
from alexnet_jax.data.keys import among
from alexnet_jax.errors import UserError, listed

NO_LABEL = -1  # Marks a row of a batch that holds no image: padding, or an unreadable file.
# With fewer validation images than this, one image is over a point of error and the 95% interval
# can be over ten points either way: the "best" epoch would be the luckiest.
FEWEST_TO_STEER = 100
_MOST_UNEVEN = 3  # Times as many validation images in one class as in another.


class Store(Protocol):
    """Labelled pictures that any thread can read by row."""

    def __len__(self) -> int: ...

    @property
    def keys(self) -> np.ndarray:
        """uint64 [rows, k]: each picture's key, and any others that it is known by."""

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

    def label(self, index: int) -> int:
        return int(self.relabel[self.store.label(int(self.rows[index]))])

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """Of every example; `NO_LABEL` where an unreadable record held it."""
        labels = np.full(len(self), NO_LABEL)
        for index in range(len(self)):
            with contextlib.suppress(UnreadableImage):
                labels[index] = self.label(index)
        return labels

    def counts(self, classes: int) -> np.ndarray:
        return np.bincount(self.labels[self.labels != NO_LABEL], minlength=classes)

    @property
    def keys(self) -> np.ndarray:
        """As `Store.keys`. The first use reads a little of every image in the store."""
        return np.asarray(self.store.keys[self.rows])

    def where(self, mask: np.ndarray) -> "Examples":
        return dataclasses.replace(self, rows=self.rows[mask])

    def without(self, keys: np.ndarray) -> "Examples":
        return self.where(~among(self.keys, keys))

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


def fingerprint_of(identity: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for part in identity:
        digest.update(part if isinstance(part, bytes) else repr(part).encode())
    return digest.hexdigest()[:16]


class Splits(NamedTuple):
    """As a source gives them: each is None where it has none."""

    train: Examples | None
    validation: Examples | None
    test: Examples | None


@dataclasses.dataclass(frozen=True)
class Statistics:
    """Of the training set's RGB values on a 0-1 scale (paper §2 and §4.1)."""

    mean: Sequence[float]
    std: Sequence[float]
    eigenvalues: Sequence[float]  # Of the covariance, largest first.
    eigenvectors: Sequence[Sequence[float]]  # One to a row.


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Images to train on, to validate on and to test on, labelled alike.

    Attributes:
        classes: Sorted class names; a label is an index into them.
        given: The source's own splits. `train`, `validation` and `test` are the ones to use.
        fingerprint: Changes when an image is added, removed, renamed or changes size.
        unsplit: All images, where the source has no splits.
        rule: How validation images are held out, where the source gives none.
        held_out_before: Whether the given validation split was held out, by position, when the
            set was prepared.
        keyed_by_source: False where the keys of the source's files may be lost, as in data
            prepared in format version 1.
        barred: The keys of images that may not count in validation.
        balanced: Whether the run that reads it lets every class count the same.
        names: Readable names for classes, where they are known.
        statistics: Present in prepared data, which has them ready.
        framing: How the stored images were made, in prepared data.
    """

    classes: tuple[str, ...]
    given: Splits
    fingerprint: str
    unsplit: Examples | None = None
    rule: str = holding_out.BY_CONTENT
    held_out_before: bool = False
    keyed_by_source: bool = True
    barred: np.ndarray | None = None
    balanced: bool = False
    names: Mapping[str, str] = dataclasses.field(default_factory=dict)
    statistics: Statistics | None = None
    framing: Framing | None = None

    @classmethod
    def of(
        cls,
        train: Examples | None,
        validation: Examples | None,
        identity: Iterable[object],
        test: Examples | None = None,
    ) -> "Dataset":
        """Labels the splits by the training set's class names.

        Each split is None where the source has none; for a source with no splits at all, see
        `without_splits`. The fingerprint is a hash of `identity`.
        """
        first = train or validation or test
        assert first is not None
        classes = tuple(sorted(first.classes))
        if len(set(classes)) < len(classes):
            twice = sorted({name for name in classes if classes.count(name) > 1})
            raise UserError(f"two classes have the same name: {listed(twice)}")
        train, validation = (
            split.labelled_by(classes, "the training set") if split else None
            for split in (train, validation)
        )
        return cls(classes, Splits(train, validation, test or None), fingerprint_of(identity))

    @classmethod
    def without_splits(cls, images: Examples, identity: Iterable[object]) -> "Dataset":
        """A source that gives its images no roles: a run may train on it, or be scored on it."""
        return dataclasses.replace(cls.of(images, None, identity), unsplit=images)

    @property
    def train(self) -> Examples | None:
        return self._sides[0]

    @functools.cached_property
    def validation(self) -> Examples:
        """It may be empty."""
        examples = self._sides[1]
        return examples if self.barred is None else examples.without(self.barred)

    @property
    def barred_images(self) -> int:
        return len(self._sides[1]) - len(self.validation)

    @property
    def test(self) -> Examples | None:
        """Labelled only now, so that a class that training lacks does not stop training."""
        return self.given.test and self.given.test.labelled_by(self.classes, "the training set")

    @property
    def validates_on_test(self) -> bool:
        """Only runs in format version 1 do, which took the test split if there was no other."""
        by_position = self.rule == holding_out.BY_POSITION
        return by_position and bool(self.given.test) and not self.given.validation

    @property
    def held_out(self) -> bool:
        """Whether the validation images were taken out of the training set."""
        taken = self.given.train and not self.given.validation and not self.validates_on_test
        return bool(taken) or self.held_out_before

    def may_steer(self, images: int) -> bool:
        """Whether a score on so many validation images may pick a checkpoint or drop the rate."""
        return images >= FEWEST_TO_STEER and not (self.validates_on_test or self.lopsided)

    @property
    def lopsided(self) -> bool:
        """Whether validation error would reward a balanced run for neglecting its rare classes."""
        if not self.balanced:
            return False
        counts = self.validation.counts(len(self.classes))
        return bool(counts.max() > _MOST_UNEVEN * counts.min())

    def check_suits(self, framing: Framing) -> None:
        """Refuses prepared data whose pictures were made otherwise than a run makes them."""
        if self.framing and (fit := self.framing.fit) != framing.fit:
            raise UserError(
                f"this data was prepared with --fit {fit}, not {framing.fit}: use its source"
            )
        if self.framing and not self.framing.scales_like(framing):
            raise UserError(
                "this data was prepared with another bit depth than the run reads: use its source"
            )

    def split_by(self, rule: str) -> "Dataset":
        """As a run that began with this rule of holding out sees it."""
        if self.held_out_before and rule != self.rule:
            raise UserError(
                "this data was prepared by version 0.1.0, which held out other images than the "
                "run did: use its source, or prepare it anew"
            )
        return dataclasses.replace(self, rule=rule)

    @functools.cached_property
    def _sides(self) -> tuple[Examples | None, Examples]:
        """Worked out on first use, so that opening a set reads none of its images."""
        train, validation, test = self.given
        if validation := (self.test if self.validates_on_test else validation):
            return train, validation
        if not train:
            assert test
            return None, test.where(np.zeros(len(test), bool))
        if self.rule == holding_out.BY_POSITION:
            held = holding_out.by_position(np.array([train.label(i) for i in range(len(train))]))
        else:
            held = holding_out.by_content(train.keys[:, 0], train.label, len(self.classes))
        return train.where(~held), train.where(held)

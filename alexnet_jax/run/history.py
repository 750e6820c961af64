"""The images that a run's weights have been trained on, in that run or in its parents."""

import dataclasses
import io

import numpy as np

from alexnet_jax import files
from alexnet_jax.data.dataset import Dataset
from alexnet_jax.data.earlier_forms import before_additions
from alexnet_jax.data.holding_out import BY_POSITION
from alexnet_jax.errors import UserError
from alexnet_jax.locations import Location

FILE = "trained_on.npy"


@dataclasses.dataclass(frozen=True, eq=False)
class History:
    """Each run holds its parents' history too, so it does not need their folders.

    Attributes:
        keys: Of the images, sorted.
        unlisted: Data sets whose images' keys were not recorded, each as (fingerprint, the rule of
            holding out). Their images are recognised only in that set.
    """

    keys: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.uint64))
    unlisted: frozenset[tuple[str, str]] = frozenset()

    def __or__(self, other: "History") -> "History":
        return History(np.union1d(self.keys, other.keys), self.unlisted | other.unlisted)

    def meeting(self, dataset: Dataset) -> "History":
        """Learns the keys of each unlisted set that this one is, or has grown from."""
        keys, unlisted = self.keys, set(self.unlisted)
        for fingerprint, rule in self.unlisted:
            same = fingerprint == dataset.fingerprint
            found = dataset if same else before_additions(dataset, fingerprint)
            if found and (train := found.split_by(rule).train):
                keys = np.union1d(keys, train.keys)
                if found.keyed_by_source:
                    unlisted.remove((fingerprint, rule))
        return History(keys, frozenset(unlisted))

    def after_training_on(self, dataset: Dataset) -> "History":
        assert dataset.train
        unlisted = [] if dataset.keyed_by_source else [(dataset.fingerprint, dataset.rule)]
        return self.meeting(dataset) | History(dataset.train.keys.ravel(), frozenset(unlisted))

    def may_overlap_unnoticed(self, dataset: Dataset) -> bool:
        """Whether the set could be a changed form of one that a version 1 run was trained on."""
        return dataset.held_out and any(
            rule == BY_POSITION and fingerprint != dataset.fingerprint
            for fingerprint, rule in self.unlisted
        )


def write_keys(run: Location, history: History) -> None:
    if len(history.keys):
        with files.replacing(run / FILE) as partial, open(partial, "wb") as file:
            np.save(file, history.keys)


def read_keys(run: Location) -> np.ndarray:
    try:
        return np.asarray(np.load(io.BytesIO((run / FILE).read_bytes())), np.uint64)
    except (ValueError, EOFError) as error:
        raise UserError(f"{run / FILE} is damaged: {error}") from error

"""Finding, in a folder that has grown, the set that a run in format version 1 was trained on.

Such a run recorded only the set's fingerprint, which any new photo changes.
"""

import dataclasses
import os

import numpy as np

from alexnet_jax.data.dataset import Dataset, fingerprint_of
from alexnet_jax.data.sources.stores import Files

_MOST_NAMES_HASHED = 10_000_000  # About a second's work.


def before_additions(dataset: Dataset, fingerprint: str) -> Dataset | None:
    """Takes away the newest files, one by one, until what is left has the fingerprint."""
    train = dataset.given.train
    if not (train and dataset.held_out and isinstance(files := train.store, Files)):
        return None
    if not (tries := min(len(train) - 1, _MOST_NAMES_HASHED // len(train))):
        return None
    arrivals = [os.lstat(train.name(index)).st_ctime_ns for index in range(len(train))]
    names, kept = np.array(files.names, object), np.ones(len(train), bool)
    for index in np.argsort(arrivals, kind="stable")[::-1][:tries]:
        kept[index] = False
        rows = train.rows[kept]
        listing = dataclasses.replace(
            files, names=names[rows].tolist(), sizes=files.sizes[rows], labels=files.labels[rows]
        )
        if fingerprint_of(listing.identity()) == fingerprint:
            return Dataset.of(train.where(kept), None, listing.identity())
    return None

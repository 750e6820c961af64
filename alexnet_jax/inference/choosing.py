"""Which of a data set's images a score is taken over. None that a net was trained on counts."""

import functools
import logging
import operator
from collections.abc import Sequence
from typing import NamedTuple

from alexnet_jax.data.dataset import Dataset, Examples
from alexnet_jax.data.keys import among
from alexnet_jax.errors import UserError
from alexnet_jax.run.description import Description

_log = logging.getLogger(__name__)


class Chosen(NamedTuple):
    split: str  # "train", "val", "test", or "all" of a source that has no splits.
    examples: Examples  # Labelled by the nets' classes.
    account: str  # Which images these are, in words.


def choose(dataset: Dataset, nets: Sequence[Description], split: str | None = None) -> Chosen:
    """With no `split`: the source's validation split, else its test split, else what is unseen."""
    for net in nets:
        dataset.check_suits(net.preprocessing.framing)
    history = functools.reduce(operator.or_, (net.history for net in nets)).meeting(dataset)
    if split != "train" and history.may_overlap_unnoticed(dataset):
        _log.warning(
            "This net comes from a run of version 0.1.0, which did not list its training images. "
            "This is not the set that it was trained on, so any of them that are here do count."
        )
    if nets[0].fingerprint == dataset.fingerprint:
        dataset = dataset.split_by(nets[0].holding_out)

    def seen(examples: Examples) -> int:
        return int(among(examples.keys, history.keys).sum()) if len(history.keys) else 0

    given = dataset.given
    if split is None and (given.validation or given.test):
        split = "val" if given.validation else "test"
    examples: Examples | None
    if split == "train":
        examples, account = dataset.train, "the training split"
        if dataset.unsplit and seen(dataset.unsplit):
            examples = dataset.unsplit.where(among(dataset.unsplit.keys, history.keys))
            account = "the images that the run was trained on"
    elif split == "test":
        examples, account = given.test, "the test split"
    elif split is None and given.train and seen(given.train):
        split, examples, account = "val", given.train, "every image"
    elif split is None and dataset.unsplit:
        split, examples, account = "all", dataset.unsplit, "every image"
    else:
        split, examples = "val", None if dataset.validates_on_test else dataset.validation
        account = "the tenth that is held out" if dataset.held_out else "the validation split"
    if not examples:
        raise UserError(f"the data has no images in the split {split!r}")

    if split != "train" and (count := seen(examples)):
        if count == len(examples):
            raise UserError(
                f"the run was trained on all {count:,} of these images, so none can count: "
                "give it others, or ask for --split train"
            )
        examples = examples.without(history.keys)
        account += f", except for {count:,} that the run was trained on"
    return Chosen(split, examples.labelled_by(nets[0].classes, "the run"), account)

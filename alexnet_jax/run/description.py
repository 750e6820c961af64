"""`run.json`: all that inference needs besides the weights, and what a resume must agree with."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from alexnet_jax import files
from alexnet_jax.data.dataset import Dataset, Statistics
from alexnet_jax.data.holding_out import BY_CONTENT, BY_POSITION
from alexnet_jax.data.keys import NO_KEY, among
from alexnet_jax.data.preprocessing import Preprocessing
from alexnet_jax.errors import UserError
from alexnet_jax.locations import Location, absolute
from alexnet_jax.model.tables import Architecture
from alexnet_jax.run import checkpoints
from alexnet_jax.run import history as history_file
from alexnet_jax.run.history import History

FORMAT_VERSION = 2
FILE = "run.json"


@dataclasses.dataclass(frozen=True)
class Description:
    """What a run is.

    Attributes:
        architecture: The whole layer table, so that the run does not depend on today's tables.
        classes: The class of each logit.
        names: Readable names for classes, where they are known.
        preprocessing: How an image becomes the net's input.
        statistics: Of the training set. None in an imported run, like the two fields below.
        fingerprint: Of the data that the run was trained on.
        config: The latest training config, by dotted field name.
        holding_out: The rule by which the run holds out validation images.
        history: What it and its parents were trained on. The keys have a file of their own.
        temperature: Divides the logits, to calibrate the softmax. A checkpoint may have its own.
        preset: The values of the config's preset when the run began. None in format version 1.
    """

    architecture: Architecture
    classes: tuple[str, ...]
    names: Mapping[str, str]
    preprocessing: Preprocessing
    statistics: Statistics | None = None
    fingerprint: str | None = None
    config: Mapping[str, Any] | None = None
    holding_out: str = BY_CONTENT
    history: History = dataclasses.field(default_factory=History, compare=False, repr=False)
    temperature: float = 1.0
    preset: Mapping[str, Any] | None = None

    def began_with(self, dataset: Dataset) -> bool:
        """The images' keys tell of an edit that kept a file's size, which a fingerprint misses."""
        if self.fingerprint != dataset.fingerprint:
            return False
        train = dataset.split_by(self.holding_out).train
        unlisted = (self.fingerprint, self.holding_out) in self.history.unlisted
        if not train or unlisted or not dataset.keyed_by_source:
            return True
        return bool((among(train.keys, self.history.keys) | (train.keys[:, 0] == NO_KEY)).all())

    def view_of(self, dataset: Dataset) -> Dataset:
        """The set as the run trains on it: split by its rule, validating on unseen images only."""
        dataset, balanced = dataset.split_by(self.holding_out), (self.config or {}).get("balance")
        return dataclasses.replace(dataset, barred=self.history.keys, balanced=bool(balanced))

    def to_json(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self) | {"history": sorted(self.history.unlisted)}
        return {"format_version": FORMAT_VERSION, **fields}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Description":
        """JSON has no keys of images, so the run's own data is among its history's unlisted."""
        if fields["format_version"] == 1:
            fields = fields | {"holding_out": BY_POSITION, "history": []}
        own = [(fields["fingerprint"], fields["holding_out"])] if fields["fingerprint"] else []
        return cls(
            Architecture.from_json(fields["architecture"]),
            tuple(fields["classes"]),
            fields["names"],
            Preprocessing.from_json(fields["preprocessing"]),
            fields["statistics"] and Statistics(**fields["statistics"]),
            fields["fingerprint"],
            fields["config"],
            fields["holding_out"],
            History(unlisted=frozenset([*map(tuple, fields["history"]), *own])),
            float(fields.get("temperature", 1)),
            fields.get("preset"),
        )


def write_description(run: Location, description: Description) -> None:
    files.write_json(run / FILE, description.to_json())
    history_file.write_keys(run, description.history)


def is_run(folder: Location) -> bool:
    """Whether the folder has a `run.json` that this program wrote, in any version."""
    try:
        fields = json.loads((folder / FILE).read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return False
    return isinstance(fields, dict) and {"format_version", "architecture"} <= fields.keys()


def read_description(run: Location) -> Description:
    return _read(run, set())


def _read(run: Location, descendants: set[Location]) -> Description:
    if not run.exists():
        raise UserError(f"the run folder {run} does not exist")
    if not (run / FILE).is_file():
        raise UserError(f"{run} is not a run folder: it has no {FILE}")
    try:
        fields = json.loads((run / FILE).read_bytes())
        if fields["format_version"] > FORMAT_VERSION:
            raise UserError(f"{run} was written by a newer alexnet-jax: upgrade to open it")
        description = Description.from_json(fields)
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{run / FILE} is damaged: {error!r}") from error
    history = description.history
    if (run / history_file.FILE).exists():
        history = History(history_file.read_keys(run), frozenset(map(tuple, fields["history"])))
    elif source := (description.config or {}).get("init.run"):
        # Format version 1 kept nothing of a parent but its path.
        parent, descendants = checkpoints.split_path(source)[0], descendants | {absolute(run)}
        if is_run(parent) and absolute(parent) not in descendants:
            history |= _read(parent, descendants).history
    return dataclasses.replace(description, history=history)

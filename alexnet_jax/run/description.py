"""`run.json`: all that inference needs besides the weights, and what a resume must agree with."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from alexnet_jax import files
from alexnet_jax.data.dataset import Statistics
from alexnet_jax.data.preprocessing import Preprocessing
from alexnet_jax.errors import UserError
from alexnet_jax.model.tables import Architecture

FORMAT_VERSION = 1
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
    """

    architecture: Architecture
    classes: tuple[str, ...]
    names: Mapping[str, str]
    preprocessing: Preprocessing
    statistics: Statistics | None = None
    fingerprint: str | None = None
    config: Mapping[str, Any] | None = None

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Description":
        return cls(
            Architecture.from_json(fields["architecture"]),
            tuple(fields["classes"]),
            fields["names"],
            Preprocessing.from_json(fields["preprocessing"]),
            fields["statistics"] and Statistics(**fields["statistics"]),
            fields["fingerprint"],
            fields["config"],
        )


def write_description(run: Path, description: Description) -> None:
    files.write_json(run / FILE, description.to_json())


def read_description(run: Path) -> Description:
    if not run.exists():
        raise UserError(f"the run folder {run} does not exist")
    if not (run / FILE).is_file():
        raise UserError(f"{run} is not a run folder: it has no {FILE}")
    try:
        fields = json.loads((run / FILE).read_bytes())
        if fields["format_version"] > FORMAT_VERSION:
            raise UserError(f"{run} was written by a newer alexnet-jax: upgrade to open it")
        return Description.from_json(fields)
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{run / FILE} is damaged: {error!r}") from error

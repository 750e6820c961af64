"""A run keeps the recipe that it began with, though its preset may have changed since."""

import copy
import logging
from typing import Any

from ml_collections import ConfigDict

from alexnet_jax.config import check, load_config
from alexnet_jax.run.description import Description
from alexnet_jax.training.settings import recorded

_log = logging.getLogger(__name__)

# Format version 1 did not record its preset. These are the values that have changed since.
_IN_VERSION_1: dict[str, dict[str, Any]] = {
    "fast": {
        "epochs": 30,
        "input.size": 152,
        "input.crop": 128,
        "model.dropout": 0.5,
        "optimizer.learning_rate": 0.01,
        "optimizer.momentum": 0.9,
        "optimizer.muon_rate": 1.0,
        "schedule.kind": "cosine",
    },
    "finetune": {
        "epochs": 15,
        "batch_size": 32,
        "init.run": "",
        "init.freeze": "",
        "optimizer.name": "paper",
        "optimizer.learning_rate": 0.001,
        "optimizer.label_smoothing": 0.0,
        "augment.zoom": 0.0,
    },
}


def preset_of(before: Description, name: str) -> dict[str, Any]:
    """The preset's values when the run began. A field that came later is as in `default`."""
    assert before.config is not None
    then = before.preset
    if then is None:
        now = recorded(load_config(name))
        then = {field: now[field] for field in now.keys() & {"preset", *before.config}}
        then |= _IN_VERSION_1.get(name, {})
    return recorded(load_config()) | dict(then)


def as_begun(config: ConfigDict, before: Description) -> ConfigDict:
    """Undoes each change to the preset, in the fields that the user left to it then and now."""
    if before.config is None:
        return config
    check(config)
    then, now = preset_of(before, config.preset), recorded(load_config(config.preset))
    was, given = then | dict(before.config), recorded(config)
    kept = {name: then[name] for name in now if was[name] == then[name] != now[name] == given[name]}
    if not kept or then["preset"] != config.preset:
        return config
    values = ", ".join(f"{name}={value!r}" for name, value in kept.items())
    _log.info(
        "The %s preset has changed since this run began, which keeps %s.", config.preset, values
    )
    config = copy.deepcopy(config)
    config.update_from_flattened_dict(kept)
    return config

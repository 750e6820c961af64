"""A config as frozen dataclasses. This is the only place where the trainer reads one."""

import dataclasses
import json
import math
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from alexnet_jax.config import check, fields, load_config
from alexnet_jax.data.augment import Augmentation
from alexnet_jax.data.dataset import Dataset
from alexnet_jax.data.feed import Feeding
from alexnet_jax.errors import UserError
from alexnet_jax.model.alexnet import AlexNet
from alexnet_jax.model.initializer import Initializer
from alexnet_jax.model.tables import Architecture
from alexnet_jax.ops.backend import no_slower
from alexnet_jax.parallel.mesh import accelerates_bfloat16
from alexnet_jax.training.optimizer import Optimizer
from alexnet_jax.training.schedule import Schedule


@dataclasses.dataclass(frozen=True)
class Settings(Feeding):
    """configs/default.py explains each field."""

    preset: str
    least_epoch_steps: int
    balance: bool
    max_steps: int
    log_every: int
    checkpoint_every: int
    checkpoint_minutes: float
    keep_checkpoints: int
    keep_log_spaced: int
    precision: str
    steps_per_dispatch: int
    mesh: tuple[int, int]  # (model, data)
    architecture: Architecture  # With one class, until the data is known.
    input_size: int
    input_fit: str
    input_scale: bool
    augmentation: Augmentation
    initializer: Initializer
    init_bias_classes: int
    init_run: str
    init_freeze: str
    optimizer: Optimizer
    label_smoothing: float
    schedule: Schedule
    recorded: dict[str, Any]
    prior: Any = None  # With `balance`: each class's share of the training set.

    @classmethod
    def of(cls, config: ConfigDict) -> "Settings":
        check(config)
        values, init, options = fields(config), config.init, dict(config.optimizer)
        plain = {name.replace(".", "_"): value for name, value in values.items()}
        plain["architecture"], plain["input_size"] = _architecture(config)
        plain |= {
            "mesh": (config.mesh.model, config.mesh.data),
            "augmentation": Augmentation(**config.augment),
            "initializer": Initializer(init.scheme, init.std, init.middle_std, init.bias),
            "label_smoothing": options.pop("label_smoothing"),
            "schedule": Schedule(options.pop("learning_rate"), config.epochs, **config.schedule),
            "optimizer": Optimizer(options.pop("name"), options),
            "recorded": recorded(config),
        }
        return cls(**{f.name: plain[f.name] for f in dataclasses.fields(cls) if f.name in plain})

    def for_data(self, dataset: Dataset) -> "Settings":
        """With the schedule laid out for the training set."""
        train, prior = dataset.train, None
        assert train
        passes = max(1, -(-self.least_epoch_steps * self.batch_size // len(train)))
        steps = -(-passes * len(train) // self.batch_size)
        if self.balance:
            counts = train.counts(len(dataset.classes)).clip(1)
            prior = np.float32(counts / counts.sum())
        schedule = replace(self.schedule, steps_per_epoch=steps)
        return replace(self, schedule=schedule, passes=passes, prior=prior)

    @property
    def last_step(self) -> int:
        return min(self.schedule.steps, self.max_steps or self.schedule.steps)

    def model(self, architecture: Architecture) -> AlexNet:
        automatic = "bfloat16" if accelerates_bfloat16(jax.local_devices()[0]) else "float32"
        dtype = automatic if self.precision == "auto" else self.precision
        share = architecture.classes / max(architecture.classes, self.init_bias_classes)
        bias = self.initializer.bias * math.sqrt(share)
        return AlexNet(architecture, no_slower(dtype), replace(self.initializer, bias=bias))

    def frozen_layers(self, architecture: Architecture) -> list[str]:
        layers, last = architecture.layer_names[:-1], self.init_freeze
        if last.isdecimal() and last not in layers:
            return layers[: int(last)]
        if last and last not in layers:
            raise UserError(f"config.init.freeze must be one of {', '.join(layers)}, not {last!r}")
        return layers[: layers.index(last) + 1] if last else []


def recorded(config: ConfigDict) -> dict[str, Any]:
    """Every field by its dotted name, as run.json holds it."""
    return dict(json.loads(json.dumps(fields(config), default=_as_json)))


def _architecture(config: ConfigDict) -> tuple[Architecture, int]:
    """And the input's size. A table's own values hold where the config keeps its defaults."""
    model, default = config.model, load_config()
    changed = {name: value for name, value in model.items() if value != default.model[name]}
    table = Architecture.from_table(changed.pop("table", model.table), 1)
    lrn = {name[4:]: changed.pop(name) for name in list(changed) if name.startswith("lrn_")}
    crop, size = config.input.crop, config.input.size
    if crop == default.input.crop != table.crop:
        crop = table.crop
        size = round(size * crop / default.input.crop) if size == default.input.size else size
    if crop > size:
        raise UserError(f"config.input.crop is larger than config.input.size ({size})")
    changed |= {"use_lrn": model.lrn, "lrn": replace(table.lrn, **lrn), "crop": crop}
    return Architecture.from_table(table, 1, **changed), size


def _as_json(value: Any) -> Any:
    """A table in full, and an optimizer's function by its name."""
    if isinstance(value, Architecture):
        return dataclasses.asdict(value)
    return getattr(value, "func", value).__name__

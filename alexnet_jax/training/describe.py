"""From a config and a data set to the run's description and the step's recipe."""

import dataclasses
import json
import logging
from pathlib import Path
from typing import Any

from jax.sharding import Mesh
from ml_collections import ConfigDict

from alexnet_jax.config import fields
from alexnet_jax.data.augment import Augmentation
from alexnet_jax.data.dataset import Dataset
from alexnet_jax.data.images.decode import Framing
from alexnet_jax.data.preprocessing import Preprocessing
from alexnet_jax.data.statistics import compute_statistics, fit_framing
from alexnet_jax.errors import UserError, listed
from alexnet_jax.model.alexnet import AlexNet
from alexnet_jax.model.initial import Initial
from alexnet_jax.model.tables import Architecture
from alexnet_jax.ops.backends import ops_for
from alexnet_jax.ops.lrn import LRN
from alexnet_jax.parallel.mesh import platform_of, split_of
from alexnet_jax.run.description import Description
from alexnet_jax.run.history import History
from alexnet_jax.training.optimizer import Optimizer
from alexnet_jax.training.step import Recipe

_log = logging.getLogger(__name__)

# A run cannot go on with other values of these: they say what its weights and its steps mean.
_FIXED = ("seed", "batch_size", "model.", "input.", "init.freeze")
_MIDDLE, _BIASED = ("conv3", "conv4", "conv5"), ("conv2", "conv4", "conv5", "fc6", "fc7")


def architecture_of(config: ConfigDict, classes: int) -> Architecture:
    model = config.model
    architecture = Architecture.from_table(
        model.table,
        classes,
        model.width,
        model.lrn,
        crop=config.input.crop,
        activation=model.activation,
        lrn=LRN(model.lrn_k, model.lrn_n, model.lrn_alpha, model.lrn_beta),
        pool_window=model.pool_window,
        dropout=model.dropout,
        inverted_dropout=model.inverted_dropout,
    )
    for shapes in architecture.shapes():
        if min(shapes.output) < 1:
            raise UserError(
                f"config.input.crop is too small: nothing is left after {shapes.layer.name}"
            )
    return architecture


def describe_new(config: ConfigDict, dataset: Dataset, source: Description | None) -> Description:
    """A fine-tuned run takes its layers and preprocessing, but for bit depth, from `source`."""
    assert dataset.train
    framing = source.preprocessing.framing if source else Framing(config.input.size)
    framing = fit_framing(framing, dataset)
    statistics = dataset.statistics or compute_statistics(dataset.train, framing)
    if source:
        architecture = source.architecture.with_classes(len(dataset.classes))
        preprocessing = dataclasses.replace(source.preprocessing, framing=framing)
    else:
        architecture = architecture_of(config, len(dataset.classes))
        std = tuple(max(255 * std, 1.0) if config.input.scale else 1.0 for std in statistics.std)
        preprocessing = Preprocessing(framing, tuple(255 * mean for mean in statistics.mean), std)
    names = dict(dataset.names)
    return Description(
        architecture,
        dataset.classes,
        names,
        preprocessing,
        statistics,
        dataset.fingerprint,
        _recorded(config),
        dataset.rule,
        (source.history if source else History()).after_training_on(dataset),
    )


def describe_resumed(
    config: ConfigDict, dataset: Dataset, before: Description, run: Path
) -> Description:
    """Refuses to carry a run on as something that it is not."""

    def refusal(difference: str) -> UserError:
        return UserError(f"cannot resume {run}: {difference}; use another workdir")

    if before.config is None:
        raise refusal("it was imported, and is fine-tuned through config.init.run")
    now = _recorded(config)
    changed = [name for name, value in before.config.items() if now.get(name, value) != value]
    changes = {
        name: f"{name} was {before.config[name]!r} and is now {now[name]!r}" for name in changed
    }
    if fixed := [name for name in changed if name.startswith(_FIXED)]:
        raise refusal(listed(changes[name] for name in fixed))
    if bool(before.config["init.run"]) != bool(config.init.run):
        raise refusal(changes["init.run"])
    if before.classes != dataset.classes:
        new = set(dataset.classes) - set(before.classes)
        gone = set(before.classes) - set(dataset.classes)
        parts = [
            f"{how} {listed(sorted(names))}"
            for how, names in (("adds", new), ("lacks", gone))
            if names
        ]
        raise refusal(f"its classes differ (the data {' and '.join(parts)})")
    if not before.began_with(dataset):
        raise refusal(
            "the data set has changed since it began (images added, removed, renamed or edited)"
        )
    dataset.check_suits(before.preprocessing.framing)
    if changes:
        _log.info("Changed since the run began: %s.", "; ".join(changes.values()))
    history = before.history.after_training_on(dataset.split_by(before.holding_out))
    return dataclasses.replace(before, config=now, history=history)


def recipe_of(config: ConfigDict, description: Description, mesh: Mesh) -> Recipe:
    assert description.statistics
    architecture, platform = description.architecture, platform_of(mesh)
    model = AlexNet(
        architecture,
        precision_of(config, platform),
        _initial(config, architecture),
        split_of(mesh),
        ops_for(platform),
    )
    rule = {field.name: config.optimizer[field.name] for field in dataclasses.fields(Optimizer)}
    return Recipe(
        model,
        description.preprocessing,
        description.statistics,
        Augmentation(**config.augment),
        Optimizer(**rule),
        config.optimizer.label_smoothing,
        _frozen(config.init.freeze, architecture),
    )


def precision_of(config: ConfigDict, platform: str) -> str:
    automatic = "float32" if platform == "cpu" else "bfloat16"
    return automatic if config.precision == "auto" else str(config.precision)


def _initial(config: ConfigDict, architecture: Architecture) -> Initial:
    init, layers = config.init, architecture.layer_names
    if init.scheme == "he":
        return Initial(stds=((layers[-1], init.std),))  # Small logits, so the first steps are tame.
    return Initial(
        tuple((layer, init.middle_std if layer in _MIDDLE else init.std) for layer in layers),
        tuple((layer, init.bias) for layer in _BIASED),
    )


def _frozen(last: str, architecture: Architecture) -> tuple[str, ...]:
    layers = architecture.layer_names[:-1]
    if last and last not in layers:
        raise UserError(f"config.init.freeze must be one of {', '.join(layers)}, not {last!r}")
    return tuple(layers[: layers.index(last) + 1]) if last else ()


def _recorded(config: ConfigDict) -> dict[str, Any]:
    """As it will be read back from JSON."""
    return dict(json.loads(json.dumps(fields(config))))

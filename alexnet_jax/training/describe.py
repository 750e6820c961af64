"""A run's description: made for a new run, and checked against the old one on a resume."""

import dataclasses
import logging
import shlex

from alexnet_jax.config import load_config
from alexnet_jax.data.dataset import Dataset
from alexnet_jax.data.images.decode import Framing
from alexnet_jax.data.preprocessing import Preprocessing
from alexnet_jax.data.statistics import compute_statistics, fit_framing
from alexnet_jax.errors import UserError, listed
from alexnet_jax.locations import Location
from alexnet_jax.run.description import Description
from alexnet_jax.run.history import History
from alexnet_jax.training.recipe import preset_of
from alexnet_jax.training.settings import Settings, recorded

_log = logging.getLogger(__name__)

# A run cannot go on with other values of these: they say what its weights and its steps mean.
_FIXED = (
    "seed",
    "batch_size",
    "least_epoch_steps",
    "model.",
    "input.",
    "init.freeze",
    "optimizer.name",
)


def describe_new(settings: Settings, dataset: Dataset, source: Description | None) -> Description:
    """A fine-tuned run has the layers and preprocessing of `source`, but for bit depth and fit."""
    assert dataset.train
    net = (source or settings).architecture.with_classes(len(dataset.classes))
    framing = source.preprocessing.framing if source else Framing(settings.input_size)
    if settings.input_fit != "crop":  # Which leaves it to the source, or to prepared data.
        framing = dataclasses.replace(framing, fit=settings.input_fit)
    framing = fit_framing(framing, dataset)
    framing = framing.fitted(framing.fit, net.crop)
    statistics = dataset.statistics or compute_statistics(dataset.train, framing)
    if source:
        preprocessing = dataclasses.replace(source.preprocessing, framing=framing)
    else:
        std = tuple(max(255 * std, 1.0) if settings.input_scale else 1.0 for std in statistics.std)
        preprocessing = Preprocessing(framing, tuple(255 * mean for mean in statistics.mean), std)
    return Description(
        net,
        dataset.classes,
        dict(dataset.names),
        preprocessing,
        statistics,
        dataset.fingerprint,
        settings.recorded,
        dataset.rule,
        (source.history if source else History()).after_training_on(dataset),
        preset=recorded(load_config(settings.preset)),
    )


def describe_resumed(
    settings: Settings, dataset: Dataset, before: Description, run: Location
) -> Description:
    """Refuses to carry a run on as something that it is not."""

    def refusal(difference: str) -> UserError:
        return UserError(
            f"cannot resume {run}: {difference}. Use another workdir; to build there on what this "
            f"run has learnt, add --config finetune --config.init.run={shlex.quote(str(run))}"
        )

    if before.config is None:
        raise refusal("it was imported")
    preset = preset_of(before, settings.preset)
    was, now = preset | dict(before.config), settings.recorded
    changed = [name for name, value in was.items() if now.get(name, value) != value]
    changes = {
        name: f"{name} was {was[name]!r:.40} and is now {now[name]!r:.40}" for name in changed
    }
    if fixed := [name for name in changed if name.startswith(_FIXED)]:
        raise refusal(listed(changes[name] for name in fixed))
    if bool(before.config["init.run"]) != bool(settings.init_run):
        raise refusal(changes["init.run"])
    if before.classes != dataset.classes:
        old, new = set(before.classes), set(dataset.classes)
        odd = {"adds": sorted(new - old), "lacks": sorted(old - new)}
        parts = [f"{how} {listed(names)}" for how, names in odd.items() if names]
        raise refusal(f"its classes differ (the data {' and '.join(parts)})")
    if not before.began_with(dataset):
        raise refusal(
            "the data set has changed since it began (images added, removed, renamed or edited)"
        )
    dataset.check_suits(before.preprocessing.framing)
    if changes:
        _log.info("Changed since the run began: %s.", "; ".join(changes.values()))
    history = before.history.after_training_on(dataset.split_by(before.holding_out))
    return dataclasses.replace(before, config=now, history=history, preset=preset)

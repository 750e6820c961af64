"""A net as training would begin it: the control for a trained one."""

import dataclasses
from pathlib import Path

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from alexnet_jax.config import load_config
from alexnet_jax.data.images.decode import Framing
from alexnet_jax.data.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing
from alexnet_jax.errors import UserError
from alexnet_jax.inference.engine import Engine
from alexnet_jax.inference.net import Net
from alexnet_jax.model.alexnet import AlexNet
from alexnet_jax.model.initializer import Initializer
from alexnet_jax.parallel.mesh import provide_cpu_devices
from alexnet_jax.run.description import Description
from alexnet_jax.training.settings import Settings


def untrained(config: str | Path | ConfigDict | Net = "default", seed: int | None = None) -> Net:
    """A net with the weights that training from this seed starts with.

    Args:
        config: A config, its file or a preset's name: the net has 1,000 numbered classes and
            ImageNet's mean. Or a net, whose layers, classes and preprocessing are kept.
        seed: In place of the config's or the run's own.
    """
    provide_cpu_devices(2)  # As `load` does.
    about, model, own_seed = _like(config) if isinstance(config, Net) else _configured(config)
    if (seed := own_seed if seed is None else seed) not in range(2**32):
        raise UserError(f"a seed is a whole number from 0 to 2**32 - 1, not {seed!r}")
    images = jnp.zeros((1, model.architecture.crop, model.architecture.crop, 3))
    params = _init(model, jax.random.key(int(seed)), images)["params"]
    return Net(
        about, 0, Engine(model.clone(initializer=Initializer()), about.preprocessing, params)
    )


_init = jax.jit(AlexNet.init, static_argnums=0)


def _configured(config: str | Path | ConfigDict) -> tuple[Description, AlexNet, int]:
    settings = Settings.of(config if isinstance(config, ConfigDict) else load_config(config))
    if settings.init_run:
        raise UserError("a config with init.run has that run's layers: pass the loaded run itself")
    net, std = settings.architecture.with_classes(1000), IMAGENET_STD
    framing = Framing(settings.input_size).fitted(settings.input_fit, net.crop)
    preprocessing = Preprocessing(
        framing, IMAGENET_MEAN, std if settings.input_scale else (1.0,) * 3
    )
    about = Description(net, tuple(map(str, range(net.classes))), {}, preprocessing)
    return about, settings.model(net).clone(dtype="float32"), settings.seed


def _like(net: Net) -> tuple[Description, AlexNet, int]:
    """Where it is not known how the net began, He's scheme keeps activations at one scale."""
    about, config = net.description, net.description.config or {"init.scheme": "he"}
    drawing = {name: value for name, value in config.items() if name.startswith("init.")}
    settings = Settings.of(load_config("default", {"init.bias_classes": 0} | drawing))
    initializer = settings.model(about.architecture).initializer
    # With the trained net's history, `evaluate` scores both on the same images.
    about = dataclasses.replace(about, config=None)
    return about, net.module.clone(initializer=initializer), config.get("seed", 0)

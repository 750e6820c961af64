"""The 2012 AlexNet in JAX and Flax, with its two towers sharded over a device mesh.

    net = alexnet_jax.load("RUN")
    net.predict(["photo.jpg"])

Each name is imported when it is first used, so importing the package costs and changes nothing.
"""

import importlib
import logging
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from alexnet_jax.config import load_config
    from alexnet_jax.errors import UserError
    from alexnet_jax.inference.net import Net, Prediction, load
    from alexnet_jax.model.alexnet import AlexNet
    from alexnet_jax.model.tables import Architecture
    from alexnet_jax.training.train import train

__all__ = [
    "AlexNet",
    "Architecture",
    "Net",
    "Prediction",
    "UserError",
    "load",
    "load_config",
    "train",
]

_HOMES = {
    "AlexNet": "model.alexnet",
    "Architecture": "model.tables",
    "Net": "inference.net",
    "Prediction": "inference.net",
    "UserError": "errors",
    "load": "inference.net",
    "load_config": "config",
    "train": "training.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    handlers = logging.root.handlers[:]
    module = importlib.import_module(f"{__name__}.{_HOMES[name]}")
    logging.root.handlers[:] = handlers  # Importing Orbax gives the root logger a handler.
    return getattr(module, name)


def __dir__() -> list[str]:
    return __all__

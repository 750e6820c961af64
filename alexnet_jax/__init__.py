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
    from alexnet_jax.model.initializer import Initializer
    from alexnet_jax.model.tables import Architecture, Conv, Dense
    from alexnet_jax.ops.lrn import LRN
    from alexnet_jax.parallel.mesh import make_mesh
    from alexnet_jax.run.weights import saved_steps
    from alexnet_jax.training.optimizer import paper_sgd
    from alexnet_jax.training.step import TrainState, create_state, eval_step, train_step
    from alexnet_jax.training.train import train
    from alexnet_jax.training.untrained import untrained

__all__ = [
    "AlexNet",
    "Architecture",
    "Conv",
    "Dense",
    "Initializer",
    "LRN",
    "Net",
    "Prediction",
    "TrainState",
    "UserError",
    "create_state",
    "eval_step",
    "load",
    "load_config",
    "make_mesh",
    "paper_sgd",
    "saved_steps",
    "train",
    "train_step",
    "untrained",
]

_HOMES = {
    "AlexNet": "model.alexnet",
    "Architecture": "model.tables",
    "Conv": "model.tables",
    "Dense": "model.tables",
    "Initializer": "model.initializer",
    "LRN": "ops.lrn",
    "Net": "inference.net",
    "Prediction": "inference.net",
    "TrainState": "training.step",
    "UserError": "errors",
    "create_state": "training.step",
    "eval_step": "training.step",
    "load": "inference.net",
    "load_config": "config",
    "make_mesh": "parallel.mesh",
    "paper_sgd": "training.optimizer",
    "saved_steps": "run.weights",
    "train": "training.train",
    "train_step": "training.step",
    "untrained": "training.untrained",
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

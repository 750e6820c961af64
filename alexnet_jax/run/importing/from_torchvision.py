"""torchvision's AlexNet, with torchvision's own resize, crop and normalisation."""

import re
from pathlib import Path

import numpy as np

from alexnet_jax.data.images.decode import Framing
from alexnet_jax.data.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing
from alexnet_jax.errors import UserError, listed, require
from alexnet_jax.model.alexnet import Params
from alexnet_jax.model.tables import Architecture
from alexnet_jax.run.description import Description
from alexnet_jax.run.importing.classes import classes_and_names
from alexnet_jax.run.importing.from_safetensors import read_tensors
from alexnet_jax.run.importing.layout import from_channels_first

_MODULES = {
    **{f"conv{n}": f"features.{i}" for n, i in enumerate((0, 3, 6, 8, 10), 1)},
    **{f"fc{n}": f"classifier.{i}" for n, i in enumerate((1, 4, 6), 6)},
}
_PREPROCESSING = Preprocessing(Framing(256, "torchvision"), IMAGENET_MEAN, IMAGENET_STD)


def read(path: Path, class_file: Path | None = None) -> tuple[Description, Params]:
    # DataParallel and torch.compile put their own names into the keys.
    tensors = {
        re.sub(r"\b(module|_orig_mod)\.", "", key): value for key, value in _tensors(path).items()
    }
    wanted = [f"{module}.{part}" for module in _MODULES.values() for part in ("weight", "bias")]
    if odd := sorted(set(wanted) ^ set(tensors)):
        raise UserError(
            f"{path} is not torchvision's AlexNet: it differs in the keys {listed(odd)}"
        )
    net = Architecture.from_table(
        "torchvision", tensors["classifier.6.bias"].size, inverted_dropout=True
    )
    params = {}
    for layer, (*sides, inputs, outputs), _, _ in net.shapes():
        kernel, bias = (
            tensors[f"{_MODULES[layer.name]}.{part}"].astype(np.float32)
            for part in ("weight", "bias")
        )
        if (kernel.shape, bias.shape) != ((outputs, inputs, *sides), (outputs,)):
            raise UserError(
                f"{path} is not torchvision's AlexNet: {_MODULES[layer.name]} is {kernel.shape}"
            )
        params[layer.name] = {"kernel": kernel, "bias": bias}
    classes, names = classes_and_names(net.classes, class_file)
    return Description(net, classes, names, _PREPROCESSING), from_channels_first(net, params)


def _tensors(path: Path) -> dict[str, np.ndarray]:
    if path.suffix.lower() == ".safetensors":
        return read_tensors(path)[0]
    torch = require("torch", "torch")
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        weights = saved.get("state_dict", saved.get("model", saved))
        return {key: value.detach().float().numpy() for key, value in weights.items()}
    except Exception as error:  # PyTorch raises errors of many types, with long texts.
        raise UserError(
            f"{path} is not a file of plain weights ({type(error).__name__}); "
            "save the model's state_dict(), since code is never run from a file"
        ) from error

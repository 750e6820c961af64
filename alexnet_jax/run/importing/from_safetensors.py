"""A safetensors file that `alexnet export` wrote."""

from pathlib import Path

import numpy as np
import safetensors
from flax.traverse_util import flatten_dict, unflatten_dict

from alexnet_jax.errors import UserError
from alexnet_jax.model.alexnet import Params
from alexnet_jax.run.description import Description
from alexnet_jax.run.importing import exported


def read_tensors(path: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError) as error:
        raise UserError(f"{path} cannot be read as safetensors: {error}") from error


def read(path: Path, class_file: Path | None = None) -> tuple[Description, Params]:
    tensors, about = read_tensors(path)
    if exported.KEY not in about:
        raise UserError(f"{path} was not written by `alexnet export`; try --torchvision")
    if class_file:
        raise UserError(f"--classes is not for {path}: an exported net has its own")
    description = exported.description_in(about, path)
    shapes = flatten_dict(description.architecture.weight_shapes(), sep=".")
    if {n: (a.shape, a.dtype) for n, a in tensors.items()} != {
        n: (s.shape, s.dtype) for n, s in shapes.items()
    }:
        raise UserError(f"the weights in {path} do not fit the net that it describes")
    return description, unflatten_dict(tensors, sep=".")

"""A net as one safetensors file, in our own layout, and back."""

import json
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from alexnet_jax.errors import UserError
from alexnet_jax.interop.metadata import metadata
from alexnet_jax.model.alexnet import Params
from alexnet_jax.run.description import FORMAT_VERSION, Description

_DESCRIPTION = "alexnet_jax"


def write(description: Description, params: Params, path: Path) -> None:
    # The config stays behind: it may hold the paths of the user's own folders.
    about = metadata(description) | {
        _DESCRIPTION: json.dumps(description.to_json() | {"config": None})
    }
    tensors = {name: np.ascontiguousarray(a) for name, a in flatten_dict(params, sep=".").items()}
    path.write_bytes(safetensors.numpy.save(tensors, about))


def read_tensors(path: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError) as error:
        raise UserError(f"{path} cannot be read as safetensors: {error}") from error


def read(path: Path) -> tuple[Description, Params]:
    tensors, about = read_tensors(path)
    try:
        fields = json.loads(about[_DESCRIPTION])
        if fields["format_version"] > FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer alexnet-jax: upgrade to open it")
        description = Description.from_json(fields)
    except (KeyError, ValueError, TypeError) as error:
        raise UserError(f"{path} was not written by `alexnet export`; try --torchvision") from error
    shapes = flatten_dict(description.architecture.weight_shapes(), sep=".")
    if {n: (a.shape, a.dtype) for n, a in tensors.items()} != {
        n: (s.shape, s.dtype) for n, s in shapes.items()
    }:
        raise UserError(f"the weights in {path} do not fit the net that it describes")
    return description, unflatten_dict(tensors, sep=".")

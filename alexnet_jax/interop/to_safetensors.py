"""A net as one safetensors file, in our own layout."""

from pathlib import Path

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict

from alexnet_jax.interop.metadata import metadata
from alexnet_jax.model.alexnet import Params
from alexnet_jax.run.description import Description


def write(description: Description, params: Params, path: Path) -> None:
    tensors = {name: np.ascontiguousarray(a) for name, a in flatten_dict(params, sep=".").items()}
    path.write_bytes(safetensors.numpy.save(tensors, metadata(description)))

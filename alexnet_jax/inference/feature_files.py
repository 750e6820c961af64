"""Streaming features to disk: `<layer>.npy`, a row to an image, and `paths.txt`."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from tqdm import tqdm

from alexnet_jax import files
from alexnet_jax.errors import UserError
from alexnet_jax.inference import images as inputs
from alexnet_jax.inference.engine import Arrays
from alexnet_jax.inference.lesions import Lesion
from alexnet_jax.inference.net import Net, in_batches
from alexnet_jax.inference.readout import Readout

PATHS = "paths.txt"


def write_features(
    net: Net,
    paths: Sequence[str],
    readout: Readout,
    out: Path,
    fit: inputs.Fit | None = None,
    lesion: Lesion | None = None,
) -> tuple[int, list[str]]:
    """Returns the count of rows, and what was wrong with the images that got none."""
    readout.check(net.description.architecture)
    framing, masks = net.framing(fit), net.masks(lesion)
    if broken := [path for path in paths if len(path.splitlines()) > 1]:
        raise UserError(f"{broken[0]!r} has a line break in its name, which {PATHS} cannot hold")
    # Arrays left from another call would not follow the new paths.txt.
    for name in (PATHS, *(f"{layer}.npy" for layer in net.layers)):
        if (out / name).exists():
            raise UserError(f"{out / name} exists: write the features into another folder")

    images = list(inputs.with_rows(paths))

    def extract(chunk: Sequence[Any]) -> tuple[Sequence[Any], inputs.Problems, list[Arrays]]:
        problems: inputs.Problems = {}
        batches = inputs.decode_in_runs(chunk, framing, problems)
        found = [net.decoded_features(batch, readout, masks, fit) for batch in batches]
        return chunk, problems, found

    out.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:

        def create(name: str) -> BinaryIO:
            return stack.enter_context(open(stack.enter_context(files.replacing(out / name)), "wb"))

        index = create(PATHS)
        arrays = {layer: create(f"{layer}.npy") for layer in dict.fromkeys(readout.layers)}
        bar = stack.enter_context(tqdm(desc="Features", total=len(images), unit="image", delay=2))
        rows = 0
        shapes: dict[str, tuple[int, ...]] = {}  # Of the rows so far.
        unreadable: list[str] = []
        for chunk, problems, results in in_batches(extract, images):
            index.writelines(
                os.fsencode(str(image)) + b"\n"
                for i, image in enumerate(chunk)
                if i not in problems
            )
            for found in results:
                count = len(found[readout.layers[0]])
                for layer, file in arrays.items() if count or not rows else ():
                    shape = found[layer].shape[1:]
                    inputs.require_one_shape([shapes[layer] if rows else shape, shape])
                    shapes[layer] = shape
                    _append(file, found[layer], rows + count)
                rows += count
            unreadable += problems.values()
            bar.update(len(chunk))
    return rows, unreadable


def _append(file: BinaryIO, block: np.ndarray, rows: int) -> None:
    """Adds rows to a .npy file. NumPy leaves room in the header for the row count to grow."""
    file.seek(0)
    header = {"descr": block.dtype.str, "fortran_order": False, "shape": (rows, *block.shape[1:])}
    np.lib.format.write_array_header_1_0(file, header)
    file.seek(0, os.SEEK_END)
    file.write(np.ascontiguousarray(block).data)

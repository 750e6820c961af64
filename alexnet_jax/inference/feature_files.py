"""Streaming features to disk: `<layer>.npy`, a row to an image, and `paths.txt`."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from tqdm import tqdm

from alexnet_jax import files
from alexnet_jax.errors import UserError
from alexnet_jax.inference import images as inputs
from alexnet_jax.inference.net import Net, in_batches
from alexnet_jax.inference.readout import Readout

PATHS = "paths.txt"


def write_features(net: Net, paths: Sequence[str], readout: Readout, out: Path) -> list[str]:
    """Returns what was wrong with the images that could not be read; they get no row."""
    readout.check(net.description.architecture)
    if broken := [path for path in paths if len(path.splitlines()) > 1]:
        raise UserError(f"{broken[0]!r} has a line break in its name, which {PATHS} cannot hold")
    # Arrays left from another call would not follow the new paths.txt.
    for name in (PATHS, *(f"{layer}.npy" for layer in net.layers)):
        if (out / name).exists():
            raise UserError(f"{out / name} exists: write the features into another folder")

    def extract(
        chunk: Sequence[str],
    ) -> tuple[Sequence[str], dict[int, str], dict[str, np.ndarray]]:
        batch, problems = inputs.decode_all(chunk, net.description.preprocessing.framing)
        return chunk, problems, net.decoded_features(batch, readout)

    out.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:

        def create(name: str) -> BinaryIO:
            return stack.enter_context(open(stack.enter_context(files.replacing(out / name)), "wb"))

        index = create(PATHS)
        arrays = {layer: create(f"{layer}.npy") for layer in dict.fromkeys(readout.layers)}
        bar = stack.enter_context(tqdm(desc="Features", total=len(paths), unit="image", delay=2))
        rows = 0
        unreadable: list[str] = []
        for chunk, problems, found in in_batches(extract, paths):
            index.writelines(
                os.fsencode(path) + b"\n" for i, path in enumerate(chunk) if i not in problems
            )
            rows += len(chunk) - len(problems)
            for layer, file in arrays.items():
                _append(file, found[layer], rows)
            unreadable += problems.values()
            bar.update(len(chunk))
    return unreadable


def _append(file: BinaryIO, block: np.ndarray, rows: int) -> None:
    """Adds rows to a .npy file. NumPy leaves room in the header for the row count to grow."""
    file.seek(0)
    header = {"descr": block.dtype.str, "fortran_order": False, "shape": (rows, *block.shape[1:])}
    np.lib.format.write_array_header_1_0(file, header)
    file.seek(0, os.SEEK_END)
    file.write(np.ascontiguousarray(block).data)

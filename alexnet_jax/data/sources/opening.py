"""One `--data` argument for every kind of source."""

from pathlib import Path

from alexnet_jax.data.dataset import Dataset
from alexnet_jax.data.sources import buckets, folders, ilsvrc, prepared, tables
from alexnet_jax.errors import UserError
from alexnet_jax.locations import location


def open_dataset(source: str | Path, size: int | None = None) -> Dataset:
    """Opens class folders, a table, ILSVRC-2012, prepared data or "tfds:NAME", at `size`."""
    if str(source).startswith("tfds:"):
        from alexnet_jax.data.sources.tfds import open_tfds  # Slow to import.

        return open_tfds(str(source).removeprefix("tfds:"))
    root = location(source)
    if not str(source) or not root.exists():
        kind = "table" if root.suffix.lower() in tables.SUFFIXES else "data folder"
        raise UserError(f"the {kind} {str(source)!r} does not exist")
    if not isinstance(root, Path):
        if not (root / prepared.FINISHED).exists():
            raise UserError(
                f"{root} is not a whole prepared set: write one there with `alexnet prepare`, "
                f"or name a TFDS set as tfds:{root}"
            )
        root = buckets.local_copy(root)
    if not root.is_dir():
        return tables.open_table(root)
    if not prepared.is_prepared(root):
        return ilsvrc.open_ilsvrc(root) if ilsvrc.is_ilsvrc(root) else folders.open_folders(root)
    dataset = prepared.open_prepared(root)
    if size and dataset.framing and (stored := dataset.framing.size) < size:
        raise UserError(
            f"{source} was prepared at {stored} pixels, but the net needs {size}: "
            f"use its source, or prepare that with --size {size}"
        )
    return dataset

"""Image classification sets of TensorFlow Datasets, read without TensorFlow."""

import functools
import os
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core import read_only_builder
from tensorflow_datasets.proto import tf_example_pb2

from alexnet_jax.data.dataset import Dataset, Examples
from alexnet_jax.data.images.decode import UnreadableImage
from alexnet_jax.data.keys import key_of_bytes, keys_of_rows
from alexnet_jax.data.sources.buckets import local_copy
from alexnet_jax.data.sources.records import ArrayRecordShard, Shards, TFRecordShard
from alexnet_jax.errors import UserError, listed, require
from alexnet_jax.locations import in_bucket, location

_SHARDS: dict[str, type[ArrayRecordShard | TFRecordShard]] = {
    "array_record": ArrayRecordShard,
    "tfrecord": TFRecordShard,
}
# A record can only be read whole, so in a larger split an image is known by its place.
_MOST_BYTES_KEYED = 16 << 30


class _Split(Shards):
    """A `Store` of serialised tf.train.Examples."""

    def __init__(self, info: Any, split: str, keys: tuple[str, str]) -> None:
        file_format = info.file_format.value if info.file_format else "tfrecord"
        if file_format not in _SHARDS:
            raise UserError(f"{info.name} is stored as {file_format}, not ArrayRecord or TFRecord")
        self._shards = [_SHARDS[file_format](Path(p)) for p in info.splits[split].filepaths]
        self._name, self._features = f"tfds:{info.name}/{split}", keys
        self._set, self._bytes = info.full_name, info.splits[split].num_bytes
        super().__init__([len(shard) for shard in self._shards])

    @functools.cached_property
    def keys(self) -> np.ndarray:
        def key(row: int) -> int:
            if self._bytes > _MOST_BYTES_KEYED:
                return key_of_bytes(f"The image {self.name(row)} of {self._set}".encode())
            return key_of_bytes(self._record(row)[0])

        return keys_of_rows(key, len(self))

    def name(self, row: int) -> str:
        return f"{self._name}[{row}]"

    def label(self, row: int) -> int:
        return self.read(row)[1]

    def read(self, row: int) -> tuple[bytes, int]:
        image, label = self._record(row)
        if label < 0:
            raise UnreadableImage("it has no label")
        return image, label

    def _record(self, row: int) -> tuple[bytes, int]:
        shard, row = self.locate(row)
        features = tf_example_pb2.Example.FromString(self._shards[shard][row]).features.feature
        image, label = (features[key] for key in self._features)
        return image.bytes_list.value[0], label.int64_list.value[0]


def open_tfds(name: str) -> Dataset:
    """Opens NAME[/CONFIG][:VERSION] from TFDS's data folder, building it first if need be."""
    info = _builder(name).info
    keys = _key(info, tfds.features.Image, "image"), _key(info, tfds.features.ClassLabel, "label")
    classes = info.features[keys[1]].names

    def first_labelled(*splits: str) -> Examples | None:
        for split in splits:
            if split in info.splits and len(store := _Split(info, split, keys)):
                try:
                    store.label(0)
                except UnreadableImage:
                    continue  # Many sets keep their test labels secret.
                return Examples.of(store, classes)
        return None

    train = first_labelled("train")
    validation = first_labelled("validation", "val", "valid")
    test = first_labelled("test")
    if not (train or validation or test):
        raise UserError(f"{name} has no labelled train, validation or test split")
    sizes = sorted((split, about.num_examples) for split, about in info.splits.items())
    return Dataset.of(train, validation, (info.full_name, sizes), test)


def _builder(name: str) -> Any:
    if ((folder := location(name)) / "dataset_info.json").exists():
        return tfds.builder_from_directory(local_copy(folder))
    if in_bucket(folder):
        raise UserError(f"{name} is not a TFDS set: it has no dataset_info.json")
    home = location(os.environ.get("TFDS_DATA_DIR", ""))
    try:
        builder = read_only_builder.builder_from_files(name)
    except (tfds.core.DatasetNotFoundError, ValueError) as error:
        if in_bucket(home):  # ArrayRecord cannot write there.
            raise UserError(
                f"{home} has no set {name!r}: build it on a disk, and copy it"
            ) from error
    else:
        return _builder(str(builder.data_dir)) if in_bucket(builder.data_path) else builder
    if name.split(":")[0].split("/")[0] not in tfds.list_builders(with_community_datasets=False):
        raise UserError(
            f"TensorFlow Datasets has no set called {name!r}, nor is one in TFDS_DATA_DIR"
        )
    require("tensorflow", "tensorflow")
    try:
        builder = tfds.builder(name, file_format="array_record")
        builder.download_and_prepare()
    except Exception as error:  # Each set's own code downloads and unpacks it.
        raise UserError(f"TensorFlow Datasets could not build {name}: {error}") from error
    return builder


def _key(info: Any, kind: type, usual: str) -> str:
    """The name of the feature that holds the image, or the label."""
    keys = [key for key, feature in info.features.items() if isinstance(feature, kind)]
    named = [key for key in (*(info.supervised_keys or ()), usual) if key in keys]
    if not named and len(keys) != 1:
        raise UserError(
            f"{info.name} has no single {usual} among its features: {listed(info.features)}"
        )
    return str((named or keys)[0])

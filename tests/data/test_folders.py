import shutil
import unicodedata

import numpy as np
import pytest

from alexnet_jax import UserError
from alexnet_jax.data.images.decode import Framing
from alexnet_jax.data.sources.opening import open_dataset
from tests.making import class_folders, picture


def labels(examples):
    return examples.load(np.arange(len(examples)), Framing(8)).labels.tolist()


@pytest.fixture
def data(photos, tmp_path):
    return shutil.copytree(photos, tmp_path / "data")


@pytest.mark.parametrize("name", ["VAL", "Valid", "validation", "test"])
def test_split_folders_go_by_any_usual_name(data, name):
    (data / "train").rename(data / "Train")
    (data / "val").rename(data / name)
    dataset = open_dataset(data)
    assert (dataset.classes, len(dataset.train), len(dataset.validation)) == (
        ("cat", "dog", "owl"),
        42,
        9,
    )


def test_litter_changes_nothing(photos, data):
    for folder in (data, data / "train", data / "train/cat"):
        for name in (".DS_Store", "._00.jpg", "Thumbs.db", "notes.txt"):
            (folder / name).write_text("litter")
        for name in ("__MACOSX", ".ipynb_checkpoints", "@eaDir"):
            shutil.copytree(photos / "val/cat", folder / name)
    assert open_dataset(data).fingerprint == open_dataset(photos).fingerprint


def test_subfolders_links_and_odd_suffixes_are_followed_but_not_circles(photos, data):
    cat = data / "train/cat"
    (cat / "more").symlink_to(photos / "val/cat")
    (cat / "circle").symlink_to(data)
    for name in ("no suffix", "a.JPEG", "png.jpg"):
        picture(0).save(cat / name, "PNG")
    assert labels(open_dataset(data).train).count(0) == 14 + 3 + 3


def test_a_class_missing_from_validation_shifts_nothing_and_a_new_one_is_an_error(data):
    shutil.move(data / "val/cat", data / "cat")
    assert labels(open_dataset(data).validation) == [1, 1, 1, 2, 2, 2]
    shutil.move(data / "cat", data / "val/yak")
    with pytest.raises(UserError, match="classes that the training set does not: yak"):
        open_dataset(data)


def test_accents_match_however_they_are_spelled(data):
    for split, form in (("train", "NFD"), ("val", "NFC")):
        (data / split / "owl").rename(data / split / unicodedata.normalize(form, "émeu"))
    assert labels(open_dataset(data).validation)[-1] == 2


def test_without_a_split_the_same_part_is_held_out_every_time(tmp_path):
    colours = dict.fromkeys(("bus", "test", "train"), (99, 99, 99))
    root = class_folders(tmp_path, [("all", 20)], colours) / "all"
    first, second = open_dataset(root), open_dataset(root)
    assert first.held_out and first.classes == ("bus", "test", "train")
    assert 0 < len(first.validation) < 15
    assert first.validation.rows.tolist() == second.validation.rows.tolist()
    assert sorted([*first.train.rows, *first.validation.rows]) == list(range(60))


def test_an_empty_class_or_an_ambiguous_layout_is_named(data):
    (data / "train/yak").mkdir()
    with pytest.raises(UserError, match="train/yak has no images"):
        open_dataset(data)
    shutil.copytree(data / "val", data / "valid")
    with pytest.raises(UserError, match="both val and valid"):
        open_dataset(data)
    with pytest.raises(UserError, match="has no class folders"):
        open_dataset(data / "val/cat")

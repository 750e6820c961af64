import collections
import io
import os
import tempfile
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from alexnet_jax.data import keys
from alexnet_jax.data.sources.opening import open_dataset
from tests.making import call, class_folders


def bitmap(number):
    """All have one size, and they differ in a single pixel."""
    pixels = np.full((100, 100), 255, np.uint8)
    pixels.flat[37 * number] = 0
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "BMP")
    return buffer.getvalue()


def add(root, photos, prefix):
    for place, (label, number) in enumerate(photos):
        (root / label).mkdir(exist_ok=True)
        (root / label / f"{place}{prefix}.bmp").write_bytes(bitmap(number))


def sides(root):
    dataset = open_dataset(root)
    return [
        {Path(examples.name(index)) for index in range(len(examples))}
        for examples in (dataset.train, dataset.validation)
    ]


PHOTOS = st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 60)), min_size=1, max_size=40)


@given(PHOTOS, PHOTOS)
def test_adding_photos_moves_no_other_and_copies_stay_together(first, more):
    with tempfile.TemporaryDirectory() as folder:
        add(root := Path(folder), first, "old")
        trained, held = sides(root)
        add(root, more, "new")
        now_trained, now_held = sides(root)
        assert len(now_trained) + len(now_held) == len(first) + len(more)
        assert {path.parent for path in now_trained} == set(root.iterdir())
        assert not {p.read_bytes() for p in now_trained} & {p.read_bytes() for p in now_held}

        # The exception: a photo may be all that some class has to train on.
        needed = set()
        for training in (trained, now_trained):
            by_class = collections.defaultdict(set)
            for path in training:
                by_class[path.parent].add(path.read_bytes())
            needed |= {photo for found in by_class.values() if len(found) == 1 for photo in found}
        assert {p.read_bytes() for p in (trained & now_held) | (held & now_trained)} <= needed


def test_about_a_tenth_is_held_out_but_a_lone_photo_is_trained_on(tmp_path):
    add(tmp_path, [("a", number) for number in range(250)], "")
    trained, held = sides(tmp_path)
    assert 15 <= len(held) <= 35
    (tmp_path / "rare").mkdir()
    lone = min(held).rename(tmp_path / "rare/only.bmp")
    assert sides(tmp_path) == [trained | {lone}, held - {min(held)}]


def test_prepared_data_is_split_as_its_source_is(tmp_path):
    source = class_folders(tmp_path, [("all", 14)]) / "all"
    call("prepare", "--data", source, "--out", tmp_path / "out", "--size", 8)
    assert sides(tmp_path / "out") == sides(source) and sides(source)[1]


def test_opening_reads_no_image_and_a_photos_key_reads_little_of_it(tmp_path, monkeypatch):
    for number, name in enumerate("ab"):
        (tmp_path / name).mkdir()
        noise = np.random.default_rng(number).integers(0, 256, (400, 400, 3), np.uint8)
        Image.fromarray(noise).save(tmp_path / name / "photo.jpg", quality=95)
    counts, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda *args: counts.append(args[1]) or pread(*args))
    dataset = open_dataset(tmp_path)
    assert not counts
    assert len(np.unique(dataset.train.keys)) == 2 and 0 < sum(counts) <= 2 * 6144


def test_keys_never_change():
    # From: (printf '\x20\0\0\0\0\0\0\0'; printf %032d 0) | sha256sum
    assert keys.key_of_bytes(b"0" * 32) == int.from_bytes(
        bytes.fromhex("7e6d4a2d7751add7"), "little"
    )

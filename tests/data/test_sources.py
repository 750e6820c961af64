"""The same photos in every form that `--data` takes."""

import io
import shutil
import sys
import tarfile

import numpy as np
import pytest
import scipy.io

from alexnet_jax import UserError
from alexnet_jax.data.images.decode import Framing
from alexnet_jax.data.sources import ilsvrc_labels, preparing
from alexnet_jax.data.sources.opening import open_dataset
from tests import making

WNIDS = {"n00000001": "tabby cat", "n00000002": "dog", "n00000003": "owl"}
DEVKIT_ORDER = ["n00000003", "n00000001", "n00000002"]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    colours = dict(zip(WNIDS, making.COLOURS.values(), strict=True))
    return making.class_folders(
        tmp_path_factory.mktemp("folders"), (("train", 5), ("val", 2)), colours
    )


def assert_same_photos(source, folders, tolerance=0.0):
    ours, theirs = open_dataset(source), open_dataset(folders)
    assert ours.classes == theirs.classes
    others = ours.test or ours.validation
    for pair in ((ours.given.train, theirs.train), (others, theirs.validation)):
        a, b = (examples.load(np.arange(len(examples)), Framing(72)) for examples in pair)
        distances = np.abs(np.float32(a.images)[:, None] - b.images).mean((2, 3, 4))
        assert sorted(distances.argmin(1)) == list(range(len(b.labels)))
        assert distances.min(1).max() <= tolerance
        np.testing.assert_array_equal(a.labels, b.labels[distances.argmin(1)])
    return ours


def tar(members, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def validation_files(folders):
    paths = sorted(folders.glob("val/*/*"), key=lambda path: path.name)
    return {f"ILSVRC2012_val_{number:08d}.JPEG": path for number, path in enumerate(paths, 1)}


@pytest.fixture
def shipped(folders, tmp_path):
    inner = {
        f"{w}.tar": tar({f"{w}_{p.name}": p.read_bytes() for p in folders.glob(f"train/{w}/*")})
        for w in DEVKIT_ORDER
    }
    validation, meta = validation_files(folders), io.BytesIO()
    synsets = [(i, w, f"{WNIDS[w]}, synonym", 0) for i, w in enumerate(DEVKIT_ORDER, 1)] + [
        (4, "n9", "animal", 3)
    ]
    fields = [(name, object) for name in ("ILSVRC2012_ID", "WNID", "words", "num_children")]
    scipy.io.savemat(meta, {"synsets": np.array(synsets, fields)})
    truth = "".join(f"{DEVKIT_ORDER.index(path.parent.name) + 1}\n" for path in validation.values())
    devkit = {"meta.mat": meta.getvalue(), "ILSVRC2012_validation_ground_truth.txt": truth.encode()}
    (root := tmp_path / "shipped").mkdir()
    (root / "ILSVRC2012_img_train.tar").write_bytes(tar(inner))
    (root / "ILSVRC2012_img_val.tar").write_bytes(
        tar({n: p.read_bytes() for n, p in validation.items()})
    )
    (root / "ILSVRC2012_devkit_t12.tar.gz").write_bytes(
        tar({f"ILSVRC2012_devkit_t12/data/{n}": c for n, c in devkit.items()}, "w:gz")
    )
    return root


def test_ilsvrc_is_read_from_its_tars_or_with_validation_unpacked(shipped, folders):
    assert assert_same_photos(shipped, folders).names == WNIDS
    for name, into in (("ILSVRC2012_img_val.tar", "val"), ("ILSVRC2012_devkit_t12.tar.gz", ".")):
        with tarfile.open(shipped / name) as archive:
            archive.extractall(shipped / into, filter="data")
        (shipped / name).unlink()
    assert assert_same_photos(shipped, folders).names == WNIDS


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_kaggles_layout_is_read(folders, tmp_path, line_end):
    home = tmp_path / "ILSVRC/Data/CLS-LOC"
    shutil.copytree(folders / "train", home / "train")
    (home / "val").mkdir()
    solution = ["\ufeffImageId,PredictionString"]
    for name, path in reversed(validation_files(folders).items()):
        shutil.copy(path, home / "val" / name)
        solution.append(f"{name.removesuffix('.JPEG')},{path.parent.name} 1 2 3 4 ")
    (tmp_path / "LOC_val_solution.csv").write_bytes(line_end.join(solution).encode())
    (tmp_path / "LOC_synset_mapping.txt").write_bytes(
        "".join(f"{w} {n}, more{line_end}" for w, n in WNIDS.items()).encode()
    )
    assert assert_same_photos(tmp_path, folders).names == WNIDS


@pytest.mark.parametrize("name", ["ILSVRC2012_img_train.tar", "ILSVRC2012_img_val.tar"])
def test_a_tar_cut_anywhere_is_refused(shipped, name):
    whole = (shipped / name).read_bytes()
    with tarfile.open(shipped / name) as archive:
        second = archive.getmembers()[1]
    for cut in (0, 100, second.offset, second.offset + 100, second.offset_data + 100):
        (shipped / name).write_bytes(whole[:cut])
        with pytest.raises(UserError, match=f"{name} is cut short"):
            open_dataset(shipped)


def test_validation_without_its_labels_says_what_is_missing(shipped):
    (shipped / "ILSVRC2012_devkit_t12.tar.gz").unlink()
    with pytest.raises(UserError, match="put ILSVRC2012_devkit_t12.tar.gz"):
        open_dataset(shipped)


def test_the_real_devkit_gives_the_right_wnid_for_all_50000(public):
    files = {path.name.lower(): path.read_bytes() for path in (public / "labels").iterdir()}
    expected = files["validation_wnids.txt"].decode().split()
    assert (
        ilsvrc_labels.validation_wnids(files) == dict(enumerate(expected, 1))
        and len(expected) == 50_000
    )
    assert ilsvrc_labels.class_names(files)["n01440764"] == "tench"


_BUILD = """
import pathlib, sys
import tensorflow_datasets as tfds
tfds.core.utils.gcs_utils._is_gcs_disabled = True
root, out, names = pathlib.Path(sys.argv[1]), sys.argv[2], sys.argv[3:]

class Pets(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {"photo": tfds.features.Image(), "kind": tfds.features.ClassLabel(names=names)}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, manager):
        return {"train": self._generate_examples("train"), "test": self._generate_examples("val")}

    def _generate_examples(self, split):
        for path in root.glob(f"{split}/*/*"):
            yield str(path), {"photo": path, "kind": path.parent.name}

for kind in ("array_record", "tfrecord"):
    Pets(data_dir=f"{out}/{kind}", file_format=kind).download_and_prepare()
"""
_READ = """
import sys
from tests.data.test_sources import assert_same_photos
assert_same_photos("tfds:pets", sys.argv[1])
assert "tensorflow" not in sys.modules
"""


@pytest.mark.slow
def test_sets_built_by_tfds_are_read_without_tensorflow(folders, tmp_path):
    pytest.importorskip("tensorflow")
    (tmp_path / "build.py").write_text(_BUILD)
    built = making.execute(
        [sys.executable, tmp_path / "build.py", folders, tmp_path, *DEVKIT_ORDER]
    )
    assert built.returncode == 0, built.stderr
    env = making.environment(TFDS_DATA_DIR=str(tmp_path / "array_record"))
    read = making.execute([sys.executable, "-c", _READ, folders], env=env)
    assert read.returncode == 0, read.stderr
    dataset = assert_same_photos(f"tfds:{tmp_path}/tfrecord/pets/1.0.0", folders)
    assert dataset.held_out and len(dataset.train) + len(dataset.validation) == 15
    assert set(dataset.given.train.keys.flat) == set(open_dataset(folders).train.keys.flat)


@pytest.mark.parametrize(("kind", "tolerance"), [("raw", 0), ("jpeg", 2.5)])
def test_prepare_resumes_and_a_half_written_set_is_never_taken_for_whole(
    folders, tmp_path, monkeypatch, kind, tolerance
):
    monkeypatch.setattr(preparing, "SHARD_IMAGES", 4)
    write, written = preparing._write_shard, []

    def dying(index, *arguments):
        written.append(index.name)
        if len(written) == 3:
            raise KeyboardInterrupt
        write(index, *arguments)

    monkeypatch.setattr(preparing, "_write_shard", dying)
    command = "prepare", "--data", folders, "--out", tmp_path, "--format", kind, "--size", 72
    with pytest.raises(KeyboardInterrupt):
        making.call(*command)
    with pytest.raises(UserError, match="only partly prepared"):
        open_dataset(tmp_path)
    with pytest.raises(UserError, match="begun with other size"):
        making.call(*command[:-1], 64)
    making.call(*command)
    assert len(written) == 4 + 2 + 1
    assert (
        assert_same_photos(tmp_path, folders, tolerance).fingerprint
        == open_dataset(folders).fingerprint
    )
    with pytest.raises(UserError, match="prepared at 72 pixels"):
        open_dataset(tmp_path, 256)
    shard = next(path for path in tmp_path.glob("train-00001.*") if path.suffix != ".json")
    shard.write_bytes(shard.read_bytes()[:1000])
    with pytest.raises(UserError, match="train-00001.* damaged"):
        open_dataset(tmp_path)


def test_a_run_carries_on_from_raw_prepared_data_bit_for_bit(run, photos, tmp_path):
    making.call("prepare", "--data", photos, "--out", tmp_path / "raw", "--size", 72)
    making.train(photos, tmp_path / "run", {"max_steps": 3})
    assert making.rows(making.train(tmp_path / "raw", tmp_path / "run")) == making.rows(run)


def test_prepared_data_remembers_what_could_not_be_read(folders, tmp_path):
    data = shutil.copytree(folders, tmp_path / "data")
    (data / "val/n00000002/01.jpg").write_bytes(b"")
    making.call("prepare", "--data", data, "--out", tmp_path / "out", "--size", 16)
    (problem,) = open_dataset(tmp_path / "out").validation.load(np.arange(6), Framing(16)).problems
    assert "n00000002/01.jpg: not in a format" in problem


def test_prepare_leaves_a_folder_of_other_files_alone(folders, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(UserError, match="not empty"):
        making.call("prepare", "--data", folders, "--out", tmp_path)
    assert making.contents(tmp_path) == {"thesis.txt": b"mine"}


@pytest.mark.parametrize("kind", ["raw", "jpeg"])
def test_a_full_disk_stops_prepare_before_it_starts_or_when_it_fills(
    folders, small_disk, monkeypatch, kind
):
    (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - 20_000))
    command = "prepare", "--data", folders, "--out", small_disk / "out", "--format", kind
    with pytest.raises(UserError, match="not enough disk space"):
        making.call(*command)
    monkeypatch.setattr(preparing, "_check_room", lambda *_: None)
    with pytest.raises(OSError, match="No space left"):
        making.call(*command)
    (small_disk / "filler").unlink()
    making.call(*command)
    assert_same_photos(small_disk / "out", folders, 3)

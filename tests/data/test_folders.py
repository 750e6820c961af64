import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alexnet_jax import UserError
from alexnet_jax.data.images.decode import Framing
from alexnet_jax.data.sources.listing import expand
from alexnet_jax.data.sources.opening import open_dataset
from alexnet_jax.locks import sole_writer
from tests.making import call, class_folders, picture


def labels(examples):
    return examples.load(np.arange(len(examples)), Framing(8)).labels.tolist()


@pytest.fixture
def data(photos, tmp_path):
    return shutil.copytree(photos, tmp_path / "data")


@pytest.mark.parametrize("name", ["VAL", "Valid", "validation", "dev"])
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


def lay_out(root, *folders, photos=("a.jpg", "b.jpg")):
    """Files in each folder. Listing goes by name, so they need no pixels."""
    for folder in folders:
        (root / folder).mkdir(parents=True, exist_ok=True)
        for name in photos:
            (root / folder / name).write_text(folder)
    return root


def folders_of(examples, root):
    """The folders that a split's images lie in."""
    names = (examples.name(index) for index in range(len(examples or ())))
    return {str(Path(name).parent.relative_to(root)) for name in names}


@given(
    names=st.sampled_from(
        [
            ("Training", "Validation", "Testing"),
            ("seg_train", "seg_val", "seg_test"),
            ("training_set", "validation_set", "test_set"),
            ("TrainImages", "DevImages", "TestImages"),
            ("train2017", "val2017", "test2017"),
            ("Pets - Train", "Pets - Valid", "Pets - Test"),
        ]
    ),
    present=st.sampled_from([(0, 1), (0, 2), (0, 1, 2)]),
    classes=st.sets(st.sampled_from(["cat", "dog", "0", "007", "sea lion", "bus"]), min_size=2),
    wrapper=st.sampled_from(["", "archive/", "archive/pets/", "train_data/"]),
    doubled=st.booleans(),
    unlabelled=st.booleans(),
)
def test_splits_are_found_however_a_download_names_and_wraps_them(
    tmp_path_factory, names, present, classes, wrapper, doubled, unlabelled
):
    root = tmp_path_factory.mktemp("download")
    homes = [wrapper + f"{name}/" * (1 + doubled) for name in (*names, "seg_pred")]
    expected = [{homes[n] + name for name in classes} if n in present else set() for n in range(3)]
    lay_out(root, *set.union(*expected), *homes[3:] * unlabelled)
    dataset = open_dataset(root)
    assert dataset.classes == tuple(sorted(classes))
    assert folders_of(dataset.train, root) == expected[0]
    assert folders_of(dataset.test, root) == expected[2]
    if 1 in present:
        assert folders_of(dataset.validation, root) == expected[1]
    else:
        assert folders_of(dataset.validation, root) <= expected[0]


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        ("flowers/rose flowers/tulip", "rose tulip"),
        ("cat/images dog/images", "cat dog"),
        ("cat/tabby cat/manx dog/pug dog/collie", "cat dog"),
        ("bullet_train/new bullet_train/old bus car", "bullet_train bus car"),
        ("steam_train/a steam_train/b test_tube/c test_tube/d x", "steam_train test_tube x"),
        ("a/new a/old b/new b/old c d e", "a b c d e"),
        ("Training/cat Training/dog Testing", "cat dog"),
        ("train/cat train/dog test/unknown", "cat dog"),
        ("train/cat train/dog val/cat/new val/cat/old test/cat test/yak", "cat dog"),
        ("train/images/cat train/images/dog val/images/cat", "cat dog"),
        ("train/bus train/train/new train/train/old", "bus train"),
    ],
)
def test_classes_are_told_from_the_folders_around_and_inside_them(tmp_path, folders, classes):
    dataset = open_dataset(lay_out(tmp_path, *folders.split()))
    assert dataset.classes == tuple(classes.split()) and dataset.test is None


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (
            "A/cat A/dog B/cat B/dog",
            "A, .*B hold the same folders .* call them train, val and test",
        ),
        ("A/A/cat A/A/dog B/B/cat B/B/dog more", "A, .*B hold the same folders"),
        ("train/cat train/dog val/cat extra/cat extra/dog", "extra holds the same classes"),
        ("train/cat train/dog holdout/cat holdout/dog", "holdout holds the same classes"),
        ("Training/cat Training/dog samples", "whether .*Training is a split or a class"),
        ("A/images/cat A/images/dog B/images/cat", "A, .*B hold the same folders"),
        ("cat/train cat/test dog/train dog/test", "put the splits above the classes"),
        ("seg_train/cat seg_train/dog samples", "whether .*seg_train is a split or a class"),
        ("train test", "look like splits with no class folders"),
        ("Training/cat Training/dog Validation", "Validation need a folder for each class"),
        ("docs pets/train/cat pets/train/dog pets/test/cat", "pets holds splits of its own"),
        ("rose tulip flowers/rose flowers/tulip", "flowers holds the same class folders"),
    ],
)
def test_an_unclear_layout_stops_with_what_to_do(tmp_path, folders, message):
    with pytest.raises(UserError, match=message):
        open_dataset(lay_out(tmp_path, *folders.split()))


@pytest.mark.parametrize("target", [".", ".."])
def test_links_in_a_circle_are_no_wrappers_or_splits(tmp_path, target):
    for name in ("cat", "dog"):
        (lay_out(tmp_path, name) / name / "circle").symlink_to(target)
    assert open_dataset(tmp_path).classes == ("cat", "dog")


def test_classes_with_like_named_subfolders_are_read_once_they_are_in_train(tmp_path):
    root = lay_out(tmp_path / "pets", "cat/2019", "cat/2020", "dog/2019", "dog/2020")
    with pytest.raises(UserError, match="move all class folders into a folder called train"):
        open_dataset(root)
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/train").symlink_to(root)
    for source in (tmp_path / "linked", tmp_path / "linked/train"):
        dataset = open_dataset(source)
        assert (dataset.classes, dataset.fingerprint) == (("cat", "dog"), "d3e7a32b10ee356e")


@pytest.mark.parametrize(
    ("folders", "fingerprint"),
    [
        ("cat dog/pug dog/Z dog", "33c144749fe984fa"),
        ("train/cat train/dog", "2c15bf935ee769ab"),
        ("train/cat train/dog val/dog", "3f64e6d976cbfc5a"),
        ("train/cat train/dog test/dog", "8ce6aa678b68f487"),
        ("train/cat train/dog val/dog test/cat figures", "3f64e6d976cbfc5a"),
        ("val/cat val/dog", "c0fecfaf0b81e2dc"),
    ],
)
def test_fingerprints_are_those_that_release_0_1_0_gave(tmp_path, folders, fingerprint):
    assert open_dataset(lay_out(tmp_path, *folders.split())).fingerprint == fingerprint


@pytest.mark.parametrize("below", ["", "train"])
@pytest.mark.parametrize(
    ("inside", "source"), [("", "."), ("", "./"), (".sub", ".."), ("", "../link/"), ("", ".sub/..")]
)
def test_any_spelling_of_the_folder_gives_the_same_images(data, monkeypatch, below, inside, source):
    root = data / below
    (root / ".sub").mkdir()
    (root.parent / "link").symlink_to(root)
    expected = open_dataset(root)
    monkeypatch.chdir(root / inside)
    dataset = open_dataset(source)
    assert dataset.fingerprint == expected.fingerprint
    assert labels(dataset.train) == labels(expected.train) and -1 not in labels(dataset.train)


@pytest.fixture(scope="module")
def written(run, photos, tmp_path_factory):
    """A folder from each command that writes one."""
    out = tmp_path_factory.mktemp("written")
    shutil.copytree(run, out / "run")
    call("report", "--checkpoint", run, "--out", out / "report")
    call("prepare", "--data", photos, "--out", out / "prepared", "--size", 16)
    layers = "--layers", "fc7", "--out", out / "features"
    call("features", "--checkpoint", run, *layers, photos / "val")
    with sole_writer(out / "starting"):
        return out


@pytest.mark.parametrize("below", ["", "train"])
@pytest.mark.parametrize("kind", ["run", "report", "prepared", "features", "starting"])
def test_our_own_outputs_are_neither_classes_nor_images(data, written, below, kind):
    before = open_dataset(data / below)
    places = ["out", "runs/x", "train/test", "train/runs/x", "train/cat/out", "train/dog"]
    for place in places + ["", "train"] * (kind != "prepared"):
        shutil.copytree(written / kind, data / place, dirs_exist_ok=True)
    after = open_dataset(data / below)
    assert (after.classes, after.fingerprint) == (("cat", "dog", "owl"), before.fingerprint)


def test_someone_elses_page_hides_no_pictures(tmp_path):
    lay_out(tmp_path, "cat", "dog", photos=("a.png", "index.html", "run.json"))
    assert open_dataset(tmp_path).classes == ("cat", "dog")


def test_data_can_be_prepared_into_its_own_folder(data):
    for _ in range(2):
        call("prepare", "--data", data / "train", "--out", data / "train/small", "--size", 16)
    assert open_dataset(data / "train/small").classes == ("cat", "dog", "owl")


def test_a_picture_that_is_not_read_is_named_but_a_photos_raw_twin_is_left_out(data, caplog):
    before = open_dataset(data).fingerprint
    lay_out(data, "train/cat", "train/dog/RAW", photos=("00.CR3", "01.nef"))
    with caplog.at_level("INFO", "alexnet_jax"):
        assert open_dataset(data).fingerprint == before
    assert "(4): " in caplog.text and "cat/00.CR3" in caplog.text
    assert len(expand([str(data / "train/cat")])) == 14
    lay_out(data, "val/cat", photos=("alone.CR3", "cut.j2k", "cut.jp2", "scan.dcm"))
    problems = open_dataset(data).validation.load(np.arange(13), Framing(8)).problems
    names = [Path(problem.split(": ")[0]).name for problem in problems]
    assert names == ["alone.CR3", "cut.j2k", "cut.jp2", "scan.dcm"]

"""Which images count in a score, and what `evaluate` says of them."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest

import alexnet_jax
from alexnet_jax import UserError
from alexnet_jax.data.sources.opening import open_dataset
from alexnet_jax.inference.evaluation import Evaluation
from tests.making import COLOURS, call, evaluate, picture, rows, train


def names(examples):
    return [examples.name(index) for index in range(len(examples))]


def validated(run):
    return [row.get("val_images", 0) for row in rows(run) if "epoch" in row]


@pytest.fixture
def data(photos, tmp_path):
    return shutil.copytree(photos, tmp_path / "data")


def test_adding_renaming_or_preparing_photos_brings_no_training_image_into_a_score(data, tmp_path):
    data /= "train"
    run = train(data, tmp_path / "run", {"epochs": 1})
    held = evaluate(run, data)[1]
    assert [len(held)] == validated(run) and held == evaluate(run, data, "--split", "val")[1]
    trained = evaluate(run, data, "--split", "train")[1]
    assert sorted(held + trained) == sorted(map(str, data.glob("*/*")))

    picture(1000).save(new := data / "cat/new.jpg")
    Path(trained[0]).rename(data / "cat/renamed.jpg")
    shutil.copy(trained[1], data / "dog/copied.jpg")
    call("prepare", "--data", data, "--out", tmp_path / "prepared", "--size", 72)
    for source in (data, tmp_path / "prepared"):
        assert set(evaluate(run, source)[1]) == {*held, str(new)}


def test_copies_in_a_given_validation_folder_do_not_count(run, data, tmp_path):
    shutil.copy(data / "train/cat/00.jpg", data / "val/cat/copy.jpg")
    assert validated(train(data, tmp_path / "run", {"epochs": 1})) == [9]
    assert evaluate(run, data)[0]["images"] == 9
    call("report", "--checkpoint", run, "--data", data, "--out", tmp_path / "report")
    (page,) = (tmp_path / "report").glob("*.html")
    assert "on 9 images (the validation split, except for 1 " in page.read_text()
    with pytest.raises(UserError, match="trained on all 42 of these images"):
        evaluate(run, data / "train")


def test_what_any_parent_or_member_trained_on_does_not_count(run, photos, tmp_path):
    other = tmp_path / "other"
    shutil.copytree(photos / "val", other / "train")
    shutil.copytree(photos / "train", other / "val")
    picture(1000).save(new := other / "val/cat/new.jpg")
    parent = shutil.copytree(run, tmp_path / "parent")
    for name in ("child", "grandchild"):
        tuned = train(other, tmp_path / name, {"init.run": str(parent), "epochs": 1})
        shutil.rmtree(parent)
        assert validated(tuned) == [1] and evaluate(tuned, other)[1] == [str(new)]
        parent = tuned
    stranger = train(other, tmp_path / "stranger", {"epochs": 1})
    assert evaluate(stranger, other)[0]["images"] == 43
    assert evaluate(stranger, other, "--checkpoint", run)[1] == [str(new)]


def test_an_exported_and_imported_net_knows_its_training_set(data, tmp_path):
    shutil.copy(data / "train/cat/00.jpg", data / "val/cat/copy.jpg")
    trained = train(data, tmp_path / "run", {"max_steps": 1})
    call("export", "--checkpoint", trained, "--format", "safetensors", "--out", tmp_path / "net")
    call("import", "--safetensors", tmp_path / "net", "--out", tmp_path / "again")
    assert evaluate(tmp_path / "again", data)[0]["images"] == 9


def test_an_edit_that_keeps_a_files_size_is_noticed_on_resuming(run, data, tmp_path):
    content = (data / "train/cat/00.jpg").read_bytes()
    (data / "train/cat/00.jpg").write_bytes(content[:-9] + bytes(7) + content[-2:])
    with pytest.raises(UserError, match="data set has changed"):
        train(data, shutil.copytree(run, tmp_path / "run"), {"epochs": 3})


@pytest.mark.parametrize("prepared", [False, True])
def test_a_test_split_is_for_evaluate_alone(data, tmp_path, prepared):
    test = (data / "val").rename(data / "test")
    if prepared:
        call("prepare", "--data", data, "--out", data := tmp_path / "prepared", "--size", 72)
    validation = names(open_dataset(data).validation)
    assert validation and all(Path(name).parent.parent.name == "train" for name in validation)
    run = train(data, tmp_path / "run", {"epochs": 1})
    assert validated(run) == [len(validation)]
    assert evaluate(run, data, "--split", "val")[1] == validation
    summary, scored = evaluate(run, data)
    assert (summary["split"], scored) == ("test", sorted(map(str, test.glob("*/*"))))


def test_a_few_validation_images_pick_no_checkpoint_and_drop_no_rate(photos, tmp_path):
    stalling = {"schedule.patience": 1, "schedule.patience_steps": 0, "epochs": 4}
    run = train(photos, tmp_path, stalling | {"optimizer.learning_rate": 1e-20})
    assert {row["learning_rate"] for row in rows(run)} == {1e-20}
    assert alexnet_jax.load(run).step == 16


def test_a_split_that_is_not_there_is_named(run, photos):
    with pytest.raises(UserError, match="no images in the split 'test'"):
        evaluate(run, photos, "--split", "test")


def test_the_text_says_what_was_scored_and_how_surely(run, photos, capsys):
    call("evaluate", "--checkpoint", run, "--data", photos)
    text = capsys.readouterr().out
    assert text.startswith("9 images: top-1 error") and "95% interval" in text
    assert "the validation split" in text and all(f"  {name}\n" in text for name in COLOURS)


def evaluation(labels, guesses):
    labels, guesses = np.array(labels), np.array(guesses)
    return Evaluation(tuple("abcd"), labels, guesses, np.ones(len(labels)), labels != guesses, [])


@pytest.mark.parametrize(("wrong", "images"), [(0, 6), (6, 6), (23, 100), (1, 1)])
def test_the_interval_is_wilsons(wrong, images):
    found = evaluation([0] * images, [1] * wrong + [0] * (images - wrong)).top1_interval()
    assert found == pytest.approx(binomtest(wrong, images).proportion_ci(method="wilson"), abs=1e-6)


def test_scores_by_class():
    found = evaluation([0, 0, 0, 0, 1, 2, -1], [0, 0, 0, 1, 1, 3, 0])
    assert found.per_class() == {
        "a": {"images": 4, "precision": 1, "recall": 0.75},
        "b": {"images": 1, "precision": 0.5, "recall": 1},
        "c": {"images": 1, "precision": None, "recall": 0},
        "d": {"images": 0, "precision": 0, "recall": None},
    }
    assert found.balanced_error() == pytest.approx((0.25 + 0 + 1) / 3)


def test_the_table_of_images_holds_no_formula_and_replaces_no_file(
    run, photos, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    paths = sorted(Path(shutil.copytree(photos / "val", "=1+1")).glob("*/*"))
    command = "evaluate", "--checkpoint", run, "--data", "=1+1", "--per-image", "each.csv"
    call(*command)
    written = Path("each.csv").read_text("utf-8-sig")
    table, guesses = csv.DictReader(written.splitlines()), alexnet_jax.load(run).predict(paths)
    for row, path, (guess, *_) in zip(table, paths, guesses, strict=True):
        assert float(row.pop("probability")) == pytest.approx(guess.probability, abs=1e-5)
        right = str(int(guess.label == path.parent.name))
        assert list(row.values()) == [f"'{path}", path.parent.name, guess.label, right]
    with pytest.raises(UserError, match="exists already"):
        call(*command)
    assert Path("each.csv").read_text("utf-8-sig") == written

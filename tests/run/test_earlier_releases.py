"""Run folders and prepared data that version 0.1.0 wrote. See tests/fixtures/README.md."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import alexnet_jax
from alexnet_jax import UserError
from alexnet_jax.data.images.decode import Framing, decode
from alexnet_jax.data.sources.opening import open_dataset
from tests.making import ROOT, call, contents, evaluate, picture, rows


def unpacked(name, folder, monkeypatch):
    """Unpacks the archive into the folder, and makes that the current one."""
    with tarfile.open(ROOT / "tests/fixtures" / name) as archive:
        archive.extractall(folder, filter="data")
    monkeypatch.chdir(folder)
    return json.loads(Path("expected.json").read_text())


@pytest.fixture
def expected(tmp_path, monkeypatch):
    return unpacked("0.1.0.tar.xz", tmp_path, monkeypatch)


@pytest.fixture
def presets(tmp_path, monkeypatch):
    return unpacked("0.1.0-presets.tar.xz", tmp_path, monkeypatch)


def train(config, data, run, changes=None):
    alexnet_jax.train(alexnet_jax.load_config("default", config | (changes or {})), data, run)
    return rows(Path(run))


def assert_predicts(run, probabilities):
    found = alexnet_jax.load(run).probabilities(sorted(Path("train-val/val").glob("*/*")))
    np.testing.assert_allclose(found, probabilities, atol=1e-5)


def held_out_in_0_1_0():
    return json.loads(Path("unsplit-jpeg/validation-00000.json").read_text())["names"]


@pytest.mark.parametrize("run", ["towers", "muon", "tuned", "imported"])
def test_a_run_predicts_the_same_and_is_not_changed_by_it(expected, run):
    before = contents(Path(run))
    assert_predicts(run, expected[run]["probabilities"])
    assert contents(Path(run)) == before


def test_an_export_imports(expected):
    call("import", "--safetensors", "muon.safetensors", "--out", "again")
    assert_predicts("again", expected["muon"]["probabilities"])


@pytest.mark.parametrize(
    ("run", "data"),
    [
        ("towers", "unsplit"),
        ("towers", "prepared now"),
        ("muon", "train-test"),
        ("muon", "train-test-raw"),
        ("tuned", "train-val"),
    ],
)
def test_a_run_resumes_with_its_momentum_and_its_split(expected, run, data):
    config, logged = expected[run]["config"], expected[run]["resumed"]
    if data == "prepared now":
        call("prepare", "--data", "unsplit", "--out", data, "--size", 72)
    train(config, data, run, {"max_steps": config["max_steps"] - 2})  # Now in the present format.
    for ours, theirs in zip(train(config, data, run), logged, strict=True):
        del theirs["images_per_second"]
        assert ours == pytest.approx(theirs, rel=1e-4)


@pytest.mark.parametrize("data", ["unsplit", "unsplit-jpeg"])
def test_a_run_is_scored_on_the_images_that_it_held_out(expected, data):
    assert evaluate("towers", data)[1] == held_out_in_0_1_0()
    assert evaluate("towers", data, "--split", "val")[1] == held_out_in_0_1_0()


def test_what_a_parent_trained_on_stays_out_of_scores(expected):
    assert evaluate("tuned", "unsplit")[1] == held_out_in_0_1_0()
    train(expected["tuned"]["config"], "unsplit", "child", {"max_steps": 1})
    shutil.rmtree("towers")
    picture(0).save("unsplit/cat/new.png")
    scored = evaluate("child", "unsplit")[1]
    assert set(scored) - set(held_out_in_0_1_0()) == {"unsplit/cat/new.png"}


def test_photos_added_since_bring_no_training_image_into_a_score(expected):
    added = ["unsplit/cat/00a.png", "unsplit/owl/new.png"]
    for seed, path in enumerate(added):
        picture(seed).save(path)
    assert evaluate("towers", "unsplit")[1] == sorted(held_out_in_0_1_0() + added)


def test_changed_data_is_owned_up_to_until_the_run_has_been_resumed(expected, caplog):
    shutil.copytree("unsplit", "more")
    Path("more/cat/00.png").rename("more/cat/renamed.png")
    evaluate("towers", "more")
    assert "did not list its training images" in caplog.text
    train(expected["towers"]["config"], "unsplit", "towers", {"max_steps": 5})
    caplog.clear()
    assert evaluate("towers", "more")[0]["images"] == len(held_out_in_0_1_0())
    assert "did not list" not in caplog.text


def test_a_test_split_is_known_for_one_and_no_longer_picks_the_checkpoint(expected, monkeypatch):
    monkeypatch.setattr("alexnet_jax.data.dataset.FEWEST_TO_STEER", 1)
    assert evaluate("muon", "train-test-raw")[0]["split"] == "test"
    train(expected["muon"]["config"], "train-test-raw", "muon")
    assert alexnet_jax.load("muon").step == 7


@pytest.mark.parametrize(
    ("data", "source", "size", "tolerance"),
    [("train-test-raw", "train-test", 28, 0), ("unsplit-jpeg", "unsplit", 72, 3)],
)
def test_prepared_data_holds_its_sources_images(expected, data, source, size, tolerance):
    before = contents(Path(data))
    call(
        "prepare", "--data", source, "--out", data, "--size", size, "--format", data.split("-")[-1]
    )
    assert contents(Path(data)) == before
    dataset, count = open_dataset(data), 0
    for examples in filter(None, dataset.given):
        batch = examples.load(np.arange(len(examples)), Framing(size))
        for index, (image, label) in enumerate(zip(batch.images, batch.labels, strict=True)):
            path, count = Path(examples.name(index)), count + 1
            original = decode(path.read_bytes(), Framing(size))
            assert np.abs(np.float32(image) - original).mean() <= tolerance
            assert dataset.classes[label] == path.parent.name
    assert count == len(list(Path(source).rglob("*.png")))


def test_a_new_run_is_not_scored_on_a_tenth_that_was_held_out_by_the_old_rule(expected):
    train(expected["towers"]["config"], "unsplit", "new", {"max_steps": 1})
    with pytest.raises(UserError, match="held out other images"):
        evaluate("new", "unsplit-jpeg")


@pytest.mark.parametrize("preset", ["fast", "finetune"])
def test_the_same_command_resumes_with_the_recipe_of_its_day(presets, preset):
    expected = presets[preset]
    for steps in (4, 6):  # The second time, it is in the present format.
        flags = f"--config.max_steps={steps}", "--config.precision=float32"
        call(*expected["command"].split(), *flags)
    for ours, theirs in zip(rows(Path(preset)), expected["resumed"], strict=True):
        del theirs["images_per_second"]
        assert ours == pytest.approx(theirs, rel=1e-4)


@pytest.mark.parametrize("flags", [[], ["--config.input.size=160"]])
def test_a_fast_run_that_left_its_crop_to_the_preset_resumes(presets, flags):
    """Today's crop would not even fit into images of 160 pixels."""
    about = json.loads(Path("fast/run.json").read_text())
    about["config"] |= {"input.size": 160 if flags else 152, "input.crop": 128}
    Path("fast/run.json").write_text(json.dumps(about))
    command = [word for word in presets["fast"]["command"].split() if "config.input" not in word]
    call(*command, *flags, "--config.max_steps=3")
    assert rows(Path("fast"))[-1]["step"] == 3

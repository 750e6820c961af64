import json
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

import alexnet_jax
from alexnet_jax import UserError
from alexnet_jax.data import pace
from alexnet_jax.run.checkpoints import saved_steps
from tests import making
from tests.making import contents, losses, rows, train, weights


def assert_close_runs(actual, expected):
    np.testing.assert_allclose(losses(actual), losses(expected), rtol=1e-4)
    np.testing.assert_allclose(weights(actual), weights(expected), atol=2e-5)


def test_the_loss_falls_and_each_step_has_one_row(run):
    assert [row["step"] for row in rows(run)] == list(range(1, 9))
    assert losses(run)[-1] < 0.9 * losses(run)[0]
    assert [row["val_images"] for row in rows(run) if "epoch" in row] == [9, 9]


@pytest.mark.parametrize(("data", "model"), [(1, 1), (2, 2), (3, 2), (4, 2), (4, 1)])
def test_every_mesh_gives_the_same_run(run, photos, tmp_path, data, model):
    if data * model > jax.device_count():
        pytest.skip("not enough devices")
    train(photos, tmp_path, {"mesh.data": data, "mesh.model": model})
    assert_close_runs(tmp_path, run)
    for ours, theirs in zip(rows(tmp_path), rows(run), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-3)


def test_several_steps_a_dispatch_on_resident_data_give_the_same_run(run, photos, tmp_path):
    train(photos, tmp_path, {"steps_per_dispatch": 3, "log_every": 4, "data_on_device": "always"})
    np.testing.assert_allclose(
        losses(tmp_path),
        np.average(np.reshape(losses(run), (2, 4)), 1, [10, 11, 10, 11]),
        rtol=1e-4,
    )
    np.testing.assert_allclose(weights(tmp_path), weights(run), atol=2e-5)


@pytest.mark.usefixtures("native_bfloat16")
def test_bfloat16_follows_the_float32_curve(run, photos, tmp_path):
    train(photos, tmp_path, {"precision": "bfloat16"})
    np.testing.assert_allclose(losses(tmp_path), losses(run), rtol=0.03)
    assert losses(tmp_path) != losses(run)


def test_a_cpu_that_would_emulate_bfloat16_trains_in_float32(run, photos, tmp_path, monkeypatch):
    monkeypatch.setattr("alexnet_jax.ops.backend._cpu_multiplies_bfloat16", lambda: False)
    assert losses(train(photos, tmp_path, {"precision": "bfloat16"})) == losses(run)


@pytest.fixture
def steering(monkeypatch):
    """Lets the nine validation photos pick a checkpoint and drop the rate."""
    monkeypatch.setattr("alexnet_jax.data.dataset.FEWEST_TO_STEER", 9)


@pytest.mark.usefixtures("steering")
def test_a_stopped_moved_and_extended_run_equals_one_left_alone(photos, tmp_path, monkeypatch):
    # Validation error soon stalls, so the rate drops between the stops.
    changes = {"log_every": 3, "epochs": 8, "schedule.patience": 1, "schedule.patience_steps": 0}
    alone = train(photos, tmp_path / "alone", changes)
    assert len({row["learning_rate"] for row in rows(alone) if "loss" in row}) > 1
    train(photos, tmp_path / "first", changes | {"max_steps": 5, "input_threads": 1})
    train(photos, tmp_path / "first", changes | {"epochs": 6})
    (tmp_path / "first").rename(tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    train(shutil.copytree(photos, "copied"), "moved", changes)
    assert rows(tmp_path / "moved") == rows(alone)
    np.testing.assert_array_equal(weights("moved"), weights(alone))


@pytest.mark.usefixtures("steering")
def test_the_latest_few_and_the_best_are_kept(photos, tmp_path):
    changes = {
        "optimizer.learning_rate": 0.0,
        "epochs": 3,
        "checkpoint_minutes": 1e-9,
        "steps_per_dispatch": 1,
        "keep_checkpoints": 2,
    }
    assert saved_steps(train(photos, tmp_path, changes)) == [4, 11, 12]
    assert alexnet_jax.load(tmp_path).step == 4
    assert alexnet_jax.load(tmp_path, "latest").step == 12
    assert alexnet_jax.load(tmp_path / "checkpoints" / "11").step == 11


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run, tmp_path / "copy")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.table": "merged"}, "model.table was 'paper' and is now 'merged'"),
        ({"model.lrn": False}, "model.lrn was True"),
        ({"batch_size": 6}, "batch_size was 12"),
    ],
)
def test_another_architecture_is_refused_and_nothing_is_touched(
    run, copy, photos, changes, message
):
    with pytest.raises(UserError, match=message):
        train(photos, copy, changes | {"epochs": 3})
    assert contents(copy) == contents(run)


def test_other_classes_or_images_are_refused(run, copy, photos, tmp_path):
    data = shutil.copytree(photos, tmp_path / "data")
    making.picture(0).save(data / "train/cat/00.jpg")
    with pytest.raises(UserError, match="data set has changed"):
        train(data, copy, {"epochs": 3})
    shutil.copytree(data / "train/cat", data / "train/yak")
    with pytest.raises(UserError, match="classes differ.*adds yak"):
        train(data, copy, {"epochs": 3})
    assert contents(copy) == contents(run)


def test_a_folder_of_someone_elses_results_is_left_alone(photos, tmp_path):
    (tmp_path / "metrics.jsonl").write_text("mine")
    with pytest.raises(UserError, match="not a run folder"):
        train(photos, tmp_path)
    assert contents(tmp_path) == {"metrics.jsonl": b"mine"}


def test_a_second_writer_is_refused(copy, photos):
    from alexnet_jax.locks import sole_writer

    with sole_writer(copy), pytest.raises(UserError, match="another process is writing"):
        train(photos, copy, {"epochs": 3})


@pytest.mark.parametrize("damage", ["flipped", "cut", "no record"])
def test_a_damaged_newest_checkpoint_is_set_aside(run, copy, photos, caplog, damage):
    newest = copy / "checkpoints/8"
    largest = max(
        (newest / "params").rglob("*"), key=lambda path: path.stat().st_size * path.is_file()
    )
    content = bytearray(largest.read_bytes())
    content[len(content) // 2] ^= 1
    if damage == "no record":
        (newest / "checkpoint.json").unlink()
    else:
        largest.write_bytes(content if damage == "flipped" else content[:100])
    with pytest.raises(UserError, match="8 is damaged.*checkpoints/STEP"):
        alexnet_jax.load(copy, "latest")
    train(photos, copy)
    assert "8 is damaged" in caplog.text and (copy / "checkpoints/8.damaged-0").exists()
    assert rows(copy) == rows(run)
    np.testing.assert_array_equal(weights(copy), weights(run))


@pytest.mark.parametrize("checkpoint_every", [1, 100])
def test_a_run_that_diverges_stops_and_saves_nothing_that_is_not_finite(
    run, copy, photos, checkpoint_every
):
    changes = {"epochs": 4, "optimizer.learning_rate": 1e38, "checkpoint_every": checkpoint_every}
    with pytest.raises(UserError, match="not finite"):
        train(photos, copy, changes)
    assert np.isfinite(weights(copy)).all() and 8 in saved_steps(copy)
    for line in (copy / "metrics.jsonl").read_text().splitlines():
        json.loads(line, parse_constant=pytest.fail)


def test_weights_that_are_not_finite_are_never_saved(tmp_path):
    from alexnet_jax.run import checkpoints

    with pytest.raises(UserError, match="params/w is not finite"):
        checkpoints.save(tmp_path, 1, {"params": {"w": np.float32([1, np.inf])}}, {})
    assert not saved_steps(tmp_path)


def test_unreadable_images_are_named_counted_and_skipped_alike_on_any_mesh(
    photos, tmp_path, caplog
):
    data = shutil.copytree(photos, tmp_path / "data")
    for name in ("train/cat/03.jpg", "train/owl/07.jpg", "val/dog/00.jpg"):
        (data / name).write_bytes(b"not a photo")
    one = train(data, tmp_path / "one", {"mesh.model": 1, "epochs": 1})
    assert "cat/03.jpg" in caplog.text and "Only 8 of 9 validation images" in caplog.text
    assert (rows(one)[-1]["skipped_images"], rows(one)[-1]["val_images"]) == (2, 8)
    assert_close_runs(train(data, tmp_path / "two", {"epochs": 1}), one)
    for path in (data / "train/dog").iterdir():
        path.write_bytes(b"")
    with pytest.raises(UserError, match="too many unreadable"):
        train(data, tmp_path / "three")


def test_fine_tuning_keeps_frozen_layers_and_preprocessing(run, tmp_path):
    data = making.class_folders(tmp_path / "data", colours={"a": (200, 200, 60), "b": (60, 60, 60)})
    changes = {
        "init.run": str(run),
        "init.freeze": "conv4",
        "input.scale": False,
        "model.width": 1.0,
        "optimizer.learning_rate": 0.002,
    }
    train(data, tmp_path / "tuned", changes | {"max_steps": 2})
    source = alexnet_jax.load(run)
    tuned = alexnet_jax.load(train(data, tmp_path / "tuned", changes))
    assert tuned.classes == ("a", "b")
    assert tuned.description.preprocessing == source.description.preprocessing
    same = [
        name
        for name in source.params
        if jax.tree.all(jax.tree.map(np.array_equal, source.params[name], tuned.params[name]))
    ]
    assert same == ["conv1", "conv2", "conv3", "conv4"]
    assert np.allclose(source.params["fc7"]["kernel"], tuned.params["fc7"]["kernel"], atol=0.02)


@pytest.mark.parametrize("prepared", [False, True])
def test_a_run_remembers_the_bit_depth_of_its_training_set(photos, tmp_path, prepared):
    data = tmp_path / "data"
    for path in photos.glob("*/*/*"):
        deep = (data / path.relative_to(photos)).with_suffix(".png")
        deep.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint16(Image.open(path).getchannel("R")) * 16).save(deep)
    if prepared:
        making.call("prepare", "--data", data, "--out", data := tmp_path / "out", "--size", 72)
    net = alexnet_jax.load(train(data, tmp_path / "run", {"max_steps": 1}))
    assert net.description.preprocessing.framing.levels == (0, 4095)
    assert net.description.preprocessing.mean[0] == pytest.approx((200 + 60 + 60) / 3, abs=10)


def test_tensorboard_has_the_same_losses(run):
    tensorflow = pytest.importorskip("tensorflow")
    (events,) = (run / "tensorboard").iterdir()
    logged = [
        v.simple_value
        for e in tensorflow.compat.v1.train.summary_iterator(str(events))
        for v in e.summary.value
        if v.tag == "loss"
    ]
    assert logged == pytest.approx(losses(run))


def test_waiting_on_input_is_pointed_out_once(monkeypatch, caplog):
    now = [0.0]
    monkeypatch.setattr(pace.time, "perf_counter", lambda: now[0])
    meter = pace.Pace("Run prepare.")
    for _ in range(3):
        with meter.waiting():
            now[0] += 8
        now[0] += 2
        assert meter.images_per_second(100) == 10
    assert caplog.text.count("waits on input for 80% of its time. Run prepare.") == 1

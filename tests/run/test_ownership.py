import shutil

import numpy as np
import pytest

import alexnet_jax
from alexnet_jax import UserError
from tests.making import contents, rows, train


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run, tmp_path / "copy")


@pytest.mark.parametrize("content", ['{"model": "resnet"}', '{"format_version": 1}', "[]", "text"])
def test_someone_elses_run_is_left_alone(photos, tmp_path, content):
    (tmp_path / "checkpoints/7.partial").mkdir(parents=True)
    for name in ("run.json", "metrics.jsonl", "checkpoints/7.partial/weights"):
        (tmp_path / name).write_text(content)
    before = contents(tmp_path)
    with pytest.raises(UserError, match="not a run folder, but has its own run.json"):
        train(photos, tmp_path)
    assert contents(tmp_path) == before


def test_only_our_own_leftovers_are_cleared_away(photos, copy):
    theirs = "checkpoints/notes.partial", "run.json.partial", "metrics.jsonl.partial"
    for name in theirs:
        (copy / name).write_text("mine")
    (copy / "checkpoints/9.partial").mkdir()
    train(photos, copy, {"epochs": 3, "max_steps": 9})
    assert [(copy / name).read_text() for name in theirs] == ["mine"] * 3
    assert not (copy / "checkpoints/9.partial").exists()


def test_a_run_that_has_lost_its_checkpoints_keeps_its_log(run, photos, copy):
    shutil.rmtree(copy / "checkpoints")
    before = contents(copy)
    with pytest.raises(UserError, match="checkpoints folder is gone"):
        train(photos, copy)
    assert contents(copy) == before
    (copy / "checkpoints").mkdir()  # As a kill before the first checkpoint leaves it.
    train(photos, copy, {"max_steps": 1})
    assert (copy / "metrics.earlier-0.jsonl").read_bytes() == before["metrics.jsonl"]
    assert rows(copy) == rows(run)[:1]


def test_a_rerun_with_nothing_to_do_writes_nothing(run, photos, copy):
    train(photos, copy, {"epochs": 1, "optimizer.learning_rate": 0.5})
    assert contents(copy) == contents(run)


@pytest.mark.parametrize("step", [4, np.int64(4), np.uint8(4), np.array(4)])
def test_any_integer_names_a_step(run, step):
    loaded = alexnet_jax.load(run, step).step
    assert (type(loaded), loaded) == (int, 4)


@pytest.mark.parametrize("step", [True, 4.0, np.float32(4), "4", None, [4], np.array([4, 8])])
def test_nothing_else_is_taken_for_a_step(run, step):
    with pytest.raises(UserError, match="step must be"):
        alexnet_jax.load(run, step)


def test_two_different_steps_are_refused(run):
    with pytest.raises(UserError, match="is step 4, but step 8"):
        alexnet_jax.load(run / "checkpoints/4", 8)

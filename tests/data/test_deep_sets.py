"""A 12-bit sensor's pictures in 16-bit files, from training to export."""

import json
import shutil

import cv2
import numpy as np
import pytest

from alexnet_jax import UserError, load
from alexnet_jax.inference.ensemble import Ensemble
from alexnet_jax.interop.metadata import metadata
from tests import making


def deepened(photos, root, bits):
    for photo in photos.rglob("*.jpg"):
        (path := root / photo.relative_to(photos)).parent.mkdir(parents=True, exist_ok=True)
        values = cv2.imread(str(photo)).astype(np.uint16) << (bits - 8)
        cv2.imwrite(str(path.with_suffix(".png")), values)
    return root


@pytest.fixture(scope="module")
def deep(photos, tmp_path_factory):
    return deepened(photos, tmp_path_factory.mktemp("deep"), 12)


@pytest.fixture(scope="module")
def deep_run(deep, tmp_path_factory):
    return making.train(deep, tmp_path_factory.mktemp("deep-run"), {"max_steps": 1})


def prepared(data, out):
    making.call("prepare", "--data", data, "--out", out, "--size", 72)
    return out


def assert_sees_twelve_bits(run, deep, photos):
    net = load(run)
    np.testing.assert_array_equal(
        net.preprocess(deep / "val/cat/00.png"), net.preprocess(photos / "val/cat/00.jpg")
    )


def test_a_run_remembers_the_depth_and_exports_it(deep_run, deep, photos, run):
    assert_sees_twelve_bits(deep_run, deep, photos)
    ours, plain = (
        json.loads(metadata(load(r).description)["preprocessing"]) for r in (deep_run, run)
    )
    assert ours["levels"] == [0, 4095] and ours["mean"] == pytest.approx(plain["mean"], abs=1)


def test_so_does_a_run_on_prepared_data(deep, deep_run, photos, tmp_path):
    run = making.train(prepared(deep, tmp_path / "data"), tmp_path / "run", {"max_steps": 1})
    assert_sees_twelve_bits(run, deep, photos)
    assert making.losses(run) == making.losses(deep_run)
    assert making.call("evaluate", "--checkpoint", deep_run, "--data", tmp_path / "data") == 0


def test_fine_tuning_takes_the_new_sets_depth_or_else_keeps_the_old(
    run, deep_run, deep, photos, tmp_path
):
    for name, parent, data in (("a", run, deep), ("b", deep_run, photos)):
        tuned = making.train(data, tmp_path / name, {"init.run": str(parent), "max_steps": 1})
        assert_sees_twelve_bits(tuned, deep, photos)


def test_data_prepared_at_another_depth_is_not_scored(deep_run, photos, tmp_path):
    data = prepared(deepened(photos, tmp_path / "source", 14), tmp_path / "data")
    with pytest.raises(UserError, match="another bit depth"):
        making.call("evaluate", "--checkpoint", deep_run, "--data", data)


def test_an_ensemble_skips_a_picture_that_is_too_deep_for_one_net(run, deep_run, photos, tmp_path):
    data = shutil.copytree(photos / "val", tmp_path / "data")
    cv2.imwrite(str(data / "cat/0.png"), np.full((80, 80), 60_000, np.uint16))
    paths = [str(data / name) for name in ("cat/0.png", "dog/00.jpg")]
    ensemble = Ensemble([load(run), load(deep_run)])
    refused, answered = ensemble.predict(paths, 1)
    assert "0 to 4095" in refused[1] and [answered] == list(ensemble.predict(paths[1:], 1))
    evaluation = ensemble.evaluate(ensemble.choose(data).examples)
    assert len(evaluation.problems) == 1 and (evaluation.labels >= 0).sum() == 9

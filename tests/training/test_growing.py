"""The `fast` recipe's smaller crops, alone and with the rest of it."""

import jax
import numpy as np
import pytest

import alexnet_jax
from alexnet_jax import AlexNet, Architecture, load_config
from alexnet_jax.training.growing import crops_until, on_crops
from alexnet_jax.training.schedule import Schedule
from tests import making
from tests.making import losses, rows, weights

# Eight steps: two on 64 pixels, three on 96 and three on 128. Neither stage ends with an epoch.
FAST = {"model.width": 0.1, "batch_size": 12, "epochs": 2, "log_every": 1}
FAST |= {"input.size": 152, "input.crop": 128}
FAST |= {"least_epoch_steps": 0, "schedule.small_crops": 0.7, "precision": "float32"}


def train(photos, run, changes=None):
    alexnet_jax.train(load_config("fast", FAST | (changes or {})), photos, run)
    return run


@pytest.fixture(scope="module")
def alone(photos, tmp_path_factory):
    return train(photos, tmp_path_factory.mktemp("fast"))


@pytest.mark.parametrize(
    ("crop", "share", "stages"),
    [
        (192, 0.8, [96] * 4 + [144] * 4 + [192] * 2),
        (128, 0.8, [64] * 4 + [96] * 4 + [128] * 2),
        (128, 0.0, [128] * 10),
        (96, 0.8, [72] * 8 + [96] * 2),  # Nothing would be left of 48 pixels.
        (64, 0.8, [64] * 10),
    ],
)
def test_the_crop_grows_as_far_as_the_layers_allow(crop, share, stages):
    net = Architecture.from_table("paper", 2, crop=crop)
    crops = crops_until(net, Schedule(0.01, 10, small_crops=share))
    assert [next(c for end, c in crops.items() if step < end) for step in range(10)] == stages


def test_a_single_position_is_read_by_the_weights_of_all_nine():
    model = AlexNet(Architecture.from_table("paper", 3, 0.1, crop=128))
    params = jax.jit(model.init)(jax.random.key(0), np.zeros((1, 128, 128, 3)))["params"]
    images = np.random.default_rng(0).normal(0, 50, (2, 64, 64, 3))
    plain = AlexNet(Architecture.from_table("paper", 3, 0.1, crop=64))
    kernel = np.reshape(params["fc6"]["kernel"], (9, -1, params["fc6"]["bias"].size)).sum(0)
    expected = jax.jit(plain.apply)(
        {"params": params | {"fc6": params["fc6"] | {"kernel": kernel}}}, images
    )
    actual = jax.jit(on_crops(model, 64).apply)({"params": params}, images)
    assert making.relative_error(actual, expected) < 1e-5


@pytest.mark.parametrize("crop", [96, 144])
def test_a_shrunk_kernel_gives_what_stretched_features_would(crop):
    model = AlexNet(Architecture.from_table("paper", 3, 0.1, crop=192))
    variables = jax.jit(model.init)(jax.random.key(0), np.zeros((1, 192, 192, 3)))
    images = np.random.default_rng(0).normal(0, 50, (2, crop, crop, 3))

    @jax.jit
    def stretched(variables, images):
        x, _ = model.apply(variables, images, method="convolutions")
        x = jax.image.resize(x, (2, 5, 5, x.shape[-1]), "linear")
        return model.apply(variables, x, method="fully_connected")[0]

    actual = jax.jit(on_crops(model, crop).apply)(variables, images)
    assert making.relative_error(actual, stretched(variables, images)) < 1e-5


@pytest.mark.slow
def test_a_run_stopped_in_each_stage_equals_one_left_alone(alone, photos, tmp_path):
    for steps in (1, 2, 3, 6, 0):
        train(photos, tmp_path, {"max_steps": steps})
    assert rows(tmp_path) == rows(alone)
    np.testing.assert_array_equal(weights(tmp_path), weights(alone))


@pytest.mark.slow
@pytest.mark.parametrize(("data", "model"), [(1, 1), (3, 2)])
def test_meshes_agree(alone, photos, tmp_path, data, model):
    train(photos, tmp_path, {"mesh.data": data, "mesh.model": model, "steps_per_dispatch": 1})
    np.testing.assert_allclose(losses(tmp_path), losses(alone), rtol=1e-4)
    assert making.relative_error(weights(tmp_path), weights(alone)) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{"augment.zoom": 0.0}, {"input.fit": "pad"}])
def test_what_is_saved_midway_is_the_plain_net_that_was_validated(photos, tmp_path, changes):
    train(photos, tmp_path, changes | {"max_steps": 4})
    net, paths = alexnet_jax.load(tmp_path), sorted(photos.glob("val/*/*"))
    assert type(net.module) is AlexNet
    own = net.probabilities(paths)[np.arange(9), np.arange(9) // 3]
    assert -np.log(own).mean() == pytest.approx(rows(tmp_path)[-1]["val_loss"], rel=1e-4)

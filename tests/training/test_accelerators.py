"""What a GPU or TPU runs, on CPU devices, against the plain definitions on one."""

import types

import numpy as np
import pytest

from alexnet_jax.ops.backend import tuned_for
from alexnet_jax.parallel.mesh import accelerates_bfloat16
from tests import making
from tests.making import losses, relative_error, weights

# Eleven steps an epoch: a whole dispatch, and one that is cut short.
RECIPE = {"batch_size": 4, "epochs": 1, "optimizer.learning_rate": 0.001}
ACCELERATED = RECIPE | {
    "precision": "bfloat16",
    "steps_per_dispatch": 10,
    "data_on_device": "always",
    "mesh.data": 4,
    "mesh.model": 2,
}


@pytest.fixture(scope="module")
def assert_follows_plain(photos, tmp_path_factory):
    alone = RECIPE | {"mesh.model": 1, "mesh.data": 1, "steps_per_dispatch": 1}
    still = {"optimizer.learning_rate": 0.0, "max_steps": 1}
    with tuned_for("plain"):
        plain = making.train(photos, tmp_path_factory.mktemp("plain"), alone)
        start = weights(making.train(photos, tmp_path_factory.mktemp("start"), alone | still))

    def check(run, in_loss, in_update):
        assert len(losses(run)) == 11
        np.testing.assert_allclose(losses(run), losses(plain), rtol=in_loss)
        validated = [making.rows(each)[-1]["val_loss"] for each in (run, plain)]
        np.testing.assert_allclose(*validated, rtol=in_loss)
        assert (error := relative_error(weights(run) - start, weights(plain) - start)) < in_update
        return error

    return check


@pytest.mark.parametrize(
    ("precision", "in_loss", "in_update"),
    [("bfloat16", 0.005, 0.06), pytest.param("float32", 1e-4, 2e-3, marks=pytest.mark.slow)],
)
def test_on_eight_devices(photos, tmp_path, assert_follows_plain, precision, in_loss, in_update):
    with tuned_for("gpu"):
        making.train(photos, tmp_path, ACCELERATED | {"precision": precision})
    error = assert_follows_plain(tmp_path, in_loss, in_update)
    assert precision == "float32" or error > 0.002, "it did not run in bfloat16"


@pytest.mark.slow
def test_in_two_processes(photos, tmp_path, assert_follows_plain):
    flags = [f"--config.{name}={value}" for name, value in (making.TINY | ACCELERATED).items()]
    prelude = "from alexnet_jax.ops.backend import tuned_for; (on := tuned_for('tpu')).__enter__()"
    making.in_two_processes([*flags, "--data", photos, "--workdir", tmp_path], prelude)
    assert_follows_plain(tmp_path, 0.005, 0.06)


@pytest.mark.parametrize(
    ("platform", "capability", "expected"),
    [("gpu", "7.0", False), ("gpu", "7.5", False), ("gpu", "8.0", True), ("gpu", "12.0", True)]
    + [("gpu", "gfx942", True), ("tpu", None, True), ("cpu", None, False)],
)
def test_bfloat16_is_chosen_only_where_the_hardware_has_it(platform, capability, expected):
    known = {"compute_capability": capability} if capability else {}
    assert accelerates_bfloat16(types.SimpleNamespace(platform=platform, **known)) is expected


def test_profile_writes_a_trace_of_steps_and_changes_nothing(run, photos, tmp_path):
    from jax.profiler import ProfileData

    making.call(*making.TINY_FLAGS, "--data", photos, "--workdir", tmp_path, "--profile")
    (trace,) = tmp_path.glob("profile/plugins/profile/*/*.xplane.pb")
    lines = [line for plane in ProfileData.from_file(str(trace)).planes for line in plane.lines]
    assert any("PjitFunction(train" in event.name for line in lines for event in line.events)
    assert making.rows(tmp_path) == making.rows(run)

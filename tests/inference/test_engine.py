import concurrent.futures

import jax
import numpy as np
import pytest

import alexnet_jax as ax
from alexnet_jax.ops.backend import tuned_for
from alexnet_jax.ops.cpu import scratch
from tests.making import relative_error

SIDE = 67
IMAGES = np.random.default_rng(0).integers(256, size=(101, SIDE, SIDE, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    changes = {"model.width": 0.25, "input.size": SIDE, "input.crop": SIDE, "init.scheme": "he"}
    net = ax.untrained(ax.load_config("default", changes | {"input.scale": True}))
    net.save(folder := tmp_path_factory.mktemp("engine") / "run")
    return folder


@pytest.fixture(scope="module")
def expected(folder):
    net = ax.load(folder)
    with tuned_for("plain"):
        apply = jax.jit(ax.AlexNet(net.description.architecture).apply)
        return np.asarray(apply({"params": net.params}, net.preprocess(IMAGES)))


# The counts skip zeros, transpose the weights, pad small pieces, and fill large ones.
@pytest.mark.parametrize("count", [3, 5, 35, 101])
def test_every_way_of_cutting_a_batch_gives_the_definition(folder, expected, count):
    found = ax.load(folder).features(IMAGES[:count], "fc8")["fc8"]
    assert relative_error(found, expected[:count]) < 2e-5


@pytest.mark.parametrize("count", [1, 20, 50])  # The last takes the spectral algorithm.
def test_bfloat16_rounds_and_does_no_more(folder, expected, native_bfloat16, count):
    found = ax.load(folder, precision="bfloat16").features(IMAGES[:count], "fc8")["fc8"]
    assert found.dtype == np.float32 and 1e-4 < relative_error(found, expected[:count]) < 0.03


def test_threads_that_share_working_memory_keep_their_own_results(folder, expected, monkeypatch):
    monkeypatch.setattr(scratch, "_SMALLEST_BYTES", 1 << 14)
    monkeypatch.setattr(scratch, "_REUSED_BYTES", 0)
    net, starts = ax.load(folder), range(0, 48, 6)

    def logits(start):
        return net.features(IMAGES[start : start + 48], ["pool2", "fc8"])["fc8"]

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        for start, found in zip(starts, threads.map(logits, starts), strict=True):
            assert relative_error(found, expected[start : start + 48]) < 2e-5

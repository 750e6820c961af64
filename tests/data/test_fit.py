"""`input.fit`: how a picture becomes a square."""

import io

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import alexnet_jax
from alexnet_jax import UserError
from alexnet_jax.data.augment import Augmentation, augment
from alexnet_jax.data.dataset import Statistics
from alexnet_jax.data.images.decode import Framing, decode
from alexnet_jax.data.preprocessing import Preprocessing
from tests import making

SIDES = st.integers(1, 400)


@given(SIDES, SIDES)
def test_padding_keeps_the_shape_and_centres_the_picture(height, width):
    square = decode(np.full((height, width, 3), 255, np.uint8), Framing(64, fit="pad"))
    assert square.shape == (64, 64, 3) and set(np.unique(square)) <= {128, 255}
    for axis, side in ((1, height), (0, width)):
        (filled,) = np.nonzero(square[..., 0].max(axis) == 255)
        assert len(filled) == pytest.approx(64 * side / max(height, width), abs=1)
        assert filled.mean() == pytest.approx(31.5, abs=0.5)


@pytest.mark.parametrize("size", [(640, 480), (30, 900), (100, 70), (20, 30)])
def test_stretching_agrees_with_pillow(size):
    making.picture(0, size).save(file := io.BytesIO(), "JPEG", quality=95)
    expected = np.float32(Image.open(file).resize((64, 64), Image.Resampling.BILINEAR))
    assert np.abs(decode(file.getvalue(), Framing(64, fit="stretch")) - expected).mean() < 1


def test_fine_stripes_do_not_alias_when_only_one_side_shrinks():
    stripes = np.tile(np.uint8([0, 255])[None, :, None], (20, 500, 3))
    assert np.abs(decode(stripes, Framing(64, fit="stretch")) - 127.5).max() < 20


def test_training_cuts_nothing_off_a_whole_picture():
    image, colours = np.full((32, 32, 3), 128, np.uint8), Statistics([], [], [0] * 3, np.eye(3))
    image[:4, :4, 0] = image[-4:, -4:, 1] = 255
    draws = Augmentation(zoom=0.5).draw(jax.random.key(0), 100, 32, 32, colours, "pad")
    from_grey = Preprocessing(Framing(32, fit="pad"), (128,) * 3, (127,) * 3)
    pixels = np.array(augment(np.stack([image] * 100), draws, 32, from_grey)).sum((1, 2))
    assert pixels[:, :2].min() > 6 and not pixels[:, 2].any()
    assert len(np.unique(pixels[:, 0])) > 50


def test_a_run_and_prepared_data_remember_their_fit(run, photos, tmp_path):
    making.call("prepare", "--data", photos, "--out", padded := tmp_path / "pad", "--fit", "pad")
    net = alexnet_jax.load(making.train(padded, tmp_path / "run", {"max_steps": 1}))
    wide = np.zeros((100, 400, 3), np.uint8)
    wide[:, :8] = 255
    seen = np.array(net.preprocess(wide)[0, 32, :, 0])
    assert seen[0] > 0 > seen[2:].max()
    with pytest.raises(UserError, match="prepared with --fit pad, not stretch"):
        making.train(padded, tmp_path / "other", {"input.fit": "stretch"})
    with pytest.raises(UserError, match="prepared with --fit pad, not crop"):
        making.train(padded, run)
    with pytest.raises(UserError, match="prepared with --fit pad, not crop"):
        making.evaluate(run, padded)
    with pytest.raises(UserError, match="begun with other fit"):
        making.call("prepare", "--data", photos, "--out", padded)

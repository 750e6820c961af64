import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alexnet_jax.data import statistics
from alexnet_jax.data.augment import Augmentation, augment, lighting
from alexnet_jax.data.dataset import Statistics
from alexnet_jax.data.images.decode import Framing
from alexnet_jax.data.pipeline import EpochOrder, in_parallel
from alexnet_jax.data.preprocessing import Preprocessing
from alexnet_jax.data.sources.opening import open_dataset

COLOURS = Statistics(
    [0.5] * 3,
    [0.2] * 3,
    [0.2, 0.02, 0.004],
    np.linalg.qr(np.arange(9.0).reshape(3, 3) ** 2)[0].tolist(),
)


@given(st.integers(1, 300), st.integers(1, 64), st.integers(0, 2**32 - 1), st.integers(1, 5))
def test_each_epoch_visits_each_image_once_in_its_own_order(images, batch_size, seed, threads):
    order = EpochOrder(images, batch_size, seed)
    steps = range(2 * order.steps_per_epoch)
    batches = np.array(list(in_parallel(order.indices, steps, threads)))
    np.testing.assert_array_equal(batches, [order.indices(step) for step in steps])
    first, second = (epoch[epoch >= 0].tolist() for epoch in batches.reshape(2, -1))
    assert sorted(first) == sorted(second) == list(range(images))
    assert first != second or images < 10


def test_statistics_are_those_of_the_pixels(photos):
    examples = open_dataset(photos).train
    found = statistics.compute_statistics(examples, Framing(32))
    pixels = examples.load(np.arange(42), Framing(32)).images.reshape(-1, 3) / 255
    np.testing.assert_allclose(found.mean, pixels.mean(0))
    np.testing.assert_allclose(found.std, pixels.std(0))
    vectors = np.array(found.eigenvectors)
    np.testing.assert_allclose(
        vectors.T * found.eigenvalues @ vectors, np.cov(pixels.T, bias=True), atol=1e-12
    )


@pytest.mark.parametrize("power", [1.0, 0.5])
def test_lighting_follows_the_papers_equation(power):
    alphas = np.random.default_rng(0).normal(0, 0.1, (5, 3))
    p, values = np.array(COLOURS.eigenvectors), COLOURS.eigenvalues
    expected = [
        255 * sum(alpha[i] * values[i] ** power * p[i] for i in range(3)) for alpha in alphas
    ]
    np.testing.assert_allclose(lighting(np.float32(alphas), COLOURS, power), expected, atol=1e-5)


def test_an_image_is_cropped_flipped_lit_and_centred_as_drawn():
    images = np.random.default_rng(0).integers(0, 256, (400, 12, 12, 3), np.uint8)
    draws = Augmentation().draw(jax.random.key(0), 400, 12, 8, COLOURS)
    assert len({tuple(corner) for corner in draws.corner.tolist()}) == 25
    assert 0.4 < draws.flip.mean() < 0.6
    alphas = np.array(draws.light) / 255 @ np.array(COLOURS.eigenvectors).T / COLOURS.eigenvalues
    np.testing.assert_allclose(alphas.std(0), 0.1, rtol=0.15)
    actual = augment(images, draws, 8, Preprocessing(Framing(12), (100, 110, 120), (1, 2, 4)))
    for image, (top, left), flip, light, result in zip(
        images, *jax.device_get((*draws[:3], actual)), strict=True
    ):
        crop = image[top : top + 8, left : left + 8][:, :: -1 if flip else 1]
        np.testing.assert_allclose(result, (crop + light - (100, 110, 120)) / (1, 2, 4), atol=1e-4)


def test_with_zoom_a_crop_is_resized_from_the_box_that_was_drawn():
    draws = Augmentation(lighting=0.0, zoom=0.5).draw(jax.random.key(0), 200, 64, 48, COLOURS)
    corner, flip, _, sides = jax.device_get(draws)
    assert sides.min() == 32 and sides.max() == 64 and (sides[:, 0] != sides[:, 1]).any()
    assert corner.min() >= 0 and (corner + sides).max() <= 64
    # Red and green hold each pixel's own row and column, so the result says where it came from.
    ramp = np.dstack([*np.mgrid[:64, :64], np.zeros((64, 64))]).astype(np.uint8)
    unchanged = Preprocessing(Framing(64), (0, 0, 0), (1, 1, 1))
    actual = np.array(augment(np.stack([ramp] * 200), draws, 48, unchanged))
    actual[flip] = actual[flip, :, ::-1]
    centres = corner[..., None] + sides[..., None] * (np.arange(48) + 0.5) / 48 - 0.5
    np.testing.assert_allclose(actual[:, :, 5, 0], centres[:, 0], atol=0.2)
    np.testing.assert_allclose(actual[:, 5, :, 1], centres[:, 1], atol=0.2)


def test_augmentation_can_be_switched_off():
    draws = Augmentation(False, False, 0.0).draw(jax.random.key(0), 50, 12, 8, COLOURS)
    assert (draws.corner == 2).all() and not draws.flip.any() and not draws.light.any()

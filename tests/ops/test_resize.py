import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from alexnet_jax.ops.backend import tuned_for
from alexnet_jax.ops.resize import resized_boxes

IMAGE = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)
_resized = jax.jit(resized_boxes, static_argnums=(3, 4, 5))


def resized(backend, corner, sides, size, around=0):
    with tuned_for(backend):
        return _resized(IMAGE[None], np.float32([corner]), np.float32([sides]), size, 50, around)[0]


def pair(least, most):
    eighths = st.integers(8 * least, 8 * most).map(lambda n: n / 8 + 0.01)
    return st.tuples(eighths, eighths).map(np.array)


@given(pair(-10, 30), pair(4, 49), st.sampled_from([8, 32, 128]), st.booleans(), st.booleans())
def test_a_cpu_resizes_as_jax_does(corner, sides, size, upside_down, mirrored):
    backwards = sides * [upside_down, mirrored]
    box = corner + backwards, sides - 2 * backwards, size, 128
    np.testing.assert_allclose(resized("cpu", *box), resized("plain", *box), atol=0.01)


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize("size", [8, 32])
def test_a_mirrored_box_is_pillows(backend, size):
    planes = [Image.fromarray(np.float32(plane)) for plane in IMAGE.transpose(2, 0, 1)]
    box = Image.Resampling.BILINEAR, (2.5, 7, 40, 31.25)
    expected = np.dstack([plane.resize((size, size), *box) for plane in planes])[:, ::-1]
    np.testing.assert_allclose(resized(backend, (7, 40), (24.25, -37.5), size), expected, atol=0.01)

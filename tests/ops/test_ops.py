import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from alexnet_jax.ops import conv, dense, lrn, pool, slices
from tests.making import OPTIMISED, relative_error

CASES = range(5)


def assert_same_value_and_gradient(tuned, plain, *arguments, tolerance=2e-5):
    def both(function):
        y, pull_back = jax.vjp(function, *arguments)
        return y, *pull_back(jnp.cos(jnp.arange(y.size, dtype=y.dtype)).reshape(y.shape))

    with jax.default_matmul_precision("highest"):
        results = jax.jit(
            lambda: (both(tuned), both(plain)),
            compiler_options=OPTIMISED | {"xla_disable_hlo_passes": "constant_folding"},
        )()
    for actual, expected in zip(*results, strict=True):
        assert relative_error(actual, np.float64(expected)) < tolerance


def normal(random, *shape):
    return random.standard_normal(shape, np.float32)


def assert_cpu_conv_is_plain(x, kernel, stride, padding):
    def tuned(x, kernel):
        return conv.cpu_conv(x.transpose(1, 2, 0, 3), kernel, stride, padding).transpose(2, 0, 1, 3)

    assert_same_value_and_gradient(
        tuned, lambda *a: conv.plain_conv(*a, stride, padding), x, kernel
    )


@pytest.mark.parametrize("seed", CASES)
@pytest.mark.parametrize(("least", "most"), [(1, 8), (8, 20)], ids=["patches", "spectral"])
def test_a_size_preserving_convolution_equals_the_plain_one(seed, least, most):
    random = np.random.default_rng(seed)
    (height, width), taps = random.integers(1, 28, 2), int(random.choice([3, 5, 7]))
    images, inputs, outputs = random.integers((4, least, 1), (7, most, 12))
    x = normal(random, images, height, width, inputs)
    kernel = normal(random, taps, taps, inputs, outputs)
    assert_cpu_conv_is_plain(x, kernel, 1, (taps // 2, taps // 2))


@pytest.mark.parametrize("seed", CASES)
def test_a_strided_convolution_equals_the_plain_one(seed):
    random = np.random.default_rng(seed)
    stride = int(random.integers(2, 5))
    taps = random.integers(2 * stride, 3 * stride) + 1
    padding = tuple(random.integers(0, 4, 2).tolist())
    x = normal(random, random.integers(1, 4), *random.integers(taps, 70, 2), 3)
    assert_cpu_conv_is_plain(
        x, normal(random, taps, taps, 3, random.integers(1, 9)), stride, padding
    )


@pytest.mark.parametrize("constants", [lrn.LRN(), lrn.LRN(1.0, 3, 0.02, 0.6)])
def test_lrn_follows_the_papers_equation(constants):
    a = 60 * np.random.default_rng(0).random((4, 7))
    expected = np.empty_like(a)
    for i in range(7):
        window = a[:, max(0, i - constants.n // 2) : min(6, i + constants.n // 2) + 1]
        expected[:, i] = (
            a[:, i] / (constants.k + constants.alpha * (window**2).sum(1)) ** constants.beta
        )
    for function in (lrn.lrn, lrn.plain_lrn):
        np.testing.assert_allclose(function(jnp.float32(a), constants), expected, rtol=1e-5)


@pytest.mark.parametrize("seed", CASES)
def test_lrns_own_gradient_equals_the_derived_one(seed):
    random = np.random.default_rng(seed)
    c = lrn.LRN(n=int(random.choice([1, 3, 5])), beta=float(random.choice([0.75, 0.5])))
    a = 80 * normal(random, *random.integers(1, 12, 4))
    assert_same_value_and_gradient(lambda a: lrn.lrn(a, c), lambda a: lrn.plain_lrn(a, c), a)


@pytest.mark.parametrize("window", [2, 3])
def test_pooling_takes_each_windows_maximum(window):
    x = normal(np.random.default_rng(0), 2, 7, 8, 3)
    expected = np.empty((2, 3, 3 if window == 3 else 4, 3))
    for i, j in itertools.product(*map(range, expected.shape[1:3])):
        expected[:, i, j] = x[:, 2 * i : 2 * i + window, 2 * j : 2 * j + window].max((1, 2))
    for function in (pool.max_pool, pool.plain_max_pool):
        np.testing.assert_array_equal(function(x, window), expected)


@pytest.mark.parametrize("seed", CASES)
@pytest.mark.parametrize("window", [2, 3])
def test_pooling_sends_the_gradient_where_the_plain_one_does_even_in_a_tie(seed, window):
    random = np.random.default_rng(seed)
    x = np.float32(random.integers(1, 4, (2, *random.integers(3, 15, 2), 3)))
    assert_same_value_and_gradient(
        lambda x: pool.max_pool(x, window), lambda x: pool.plain_max_pool(x, window), x
    )


@pytest.mark.parametrize("seed", CASES)
def test_one_images_dense_product_equals_the_plain_one(seed):
    random = np.random.default_rng(seed)
    x = normal(random, 1, random.integers(9, 70))
    x[:, 1:] *= random.random(x.shape[1] - 1) < seed / 4
    assert_same_value_and_gradient(dense.cpu_dense, jnp.matmul, x, normal(random, x.shape[1], 5))


@pytest.mark.parametrize("images", [1, 5, 6])
def test_slices_keep_every_image_in_its_place(images):
    x = normal(np.random.default_rng(0), images, 200, 200, 2)
    np.testing.assert_array_equal(slices.in_slices(jnp.abs, x), abs(x).transpose(1, 2, 0, 3))

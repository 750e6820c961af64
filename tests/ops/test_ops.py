import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from alexnet_jax.ops import conv, dense, lrn, pool
from tests.making import OPTIMISED, relative_error

CASES = range(5)


def assert_same_value_and_gradient(tuned, plain, *arguments, tolerance=2e-5):
    def both(function):
        y, pull_back = jax.vjp(function, *arguments)
        _, pushed = jax.jvp(function, arguments, tuple(map(jnp.cos, arguments)))
        return y, pushed, *pull_back(jnp.cos(jnp.arange(y.size, dtype=y.dtype)).reshape(y.shape))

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
    assert_same_value_and_gradient(
        lambda *a: conv.conv(*a, stride, padding),
        lambda *a: conv.plain_conv(*a, stride, padding),
        x,
        kernel,
    )


@pytest.mark.parametrize("seed", CASES)
@pytest.mark.parametrize(
    ("least", "most", "batch"),
    [(1, 8, 4), (8, 20, 1), (8, 20, 64)],
    ids=["patches", "winograd", "spectral"],
)
def test_a_size_preserving_convolution_equals_the_plain_one(seed, least, most, batch):
    random, size, towers = np.random.default_rng(seed), (3, 5, 7)[seed % 3], 1 + seed // 3 * 2
    images, inputs, outputs = random.integers((batch, least, 1), (batch + 3, most, 12))
    x = normal(random, images, *random.integers(1, 28, 2), towers * inputs)
    kernel = normal(random, size, size, inputs, towers * outputs)
    assert_cpu_conv_is_plain(x, kernel, 1, (size // 2, size // 2))


@pytest.mark.parametrize(("images", "padding"), [(5, (0, 3)), (7, (2, 2))])
def test_a_batch_that_is_cut_into_slices_keeps_every_image_in_its_place(images, padding):
    random = np.random.default_rng(0)
    x, kernel = normal(random, images, 200, 210, 3), normal(random, 11, 11, 3, 2)
    assert_cpu_conv_is_plain(x, kernel, 4, padding)


def test_each_tower_is_convolved_with_its_own_kernels_alone():
    random = np.random.default_rng(0)
    x, kernel = normal(random, 2, 4, 5, 6), normal(random, 3, 3, 2, 12)
    windows = np.lib.stride_tricks.sliding_window_view(np.float64(x), (3, 3), (1, 2))
    by_tower = windows.reshape(2, 2, 3, 3, 2, 3, 3), kernel.reshape(3, 3, 2, 3, 4)
    expected = np.einsum("nyxtcij,ijctk->nyxtk", *by_tower).reshape(2, 2, 3, 12)
    assert relative_error(conv.plain_conv(x, kernel, 1, (0, 0)), expected) < 1e-6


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
@pytest.mark.parametrize("images", [1, 3, 9])
def test_a_dense_product_equals_the_plain_one(seed, images):
    random = np.random.default_rng(seed)
    x = normal(random, images, random.integers(9, 70))
    x[:, 1:] *= random.random(x.shape[1] - 1) < seed / 4
    assert_same_value_and_gradient(dense.dense, jnp.matmul, x, normal(random, x.shape[1], 5))


@pytest.mark.parametrize("inputs", [512, 513, 1100])
def test_a_kernel_that_is_read_in_blocks_gives_the_same_product(inputs):
    random = np.random.default_rng(0)
    x, kernel = normal(random, 5, inputs), normal(random, inputs, 4096)
    assert_same_value_and_gradient(dense.dense, jnp.matmul, x, kernel)


@pytest.mark.parametrize("images", [2, 8, 64])
def test_bfloat16_is_within_its_rounding_of_the_float32_definitions(images):
    random = np.random.default_rng(0)
    x, kernel, matrix = (normal(random, *s) for s in [(images, 9, 9, 16), (3, 3, 8, 6), (486, 7)])

    def results(convolve, multiply, dtype):
        def net(x, kernel, matrix):
            y = convolve(x.astype(dtype), kernel, 1, (1, 1))
            return multiply(y.reshape(images, -1), matrix).astype("float32")

        y, pull_back = jax.vjp(net, x, kernel, matrix)
        return y, *pull_back(jnp.cos(jnp.arange(y.size)).reshape(y.shape))

    tuned = jax.jit(lambda: results(conv.conv, dense.dense, "bfloat16"))()
    plain = jax.jit(lambda: results(conv.plain_conv, jnp.matmul, "float32"))()
    for actual, expected in zip(tuned, plain, strict=True):
        assert 1e-4 < relative_error(actual, np.float64(expected)) < 0.02

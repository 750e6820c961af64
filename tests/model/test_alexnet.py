import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from alexnet_jax import AlexNet, Architecture, Conv, Dense, UserError
from alexnet_jax.ops.backend import tuned_for
from alexnet_jax.training.loss import metrics_of
from tests.making import OPTIMISED, relative_error


@pytest.mark.parametrize(
    ("table", "count"),
    [
        ("paper", 60_965_224),
        ("merged", 62_378_344),
        ("half", 59_798_312),
        ("torchvision", 61_100_840),
    ],
)
def test_parameter_counts_are_the_published_ones(table, count):
    net = Architecture.from_table(table, 1000)
    images = jnp.zeros((1, 224, 224, 3))
    made = jax.eval_shape(AlexNet(net).init, jax.random.key(0), images)["params"]
    assert sum(weight.size for weight in jax.tree.leaves(made)) == net.parameter_count == count
    assert jax.tree.map(jnp.shape, made) == jax.tree.map(jnp.shape, net.weight_shapes())


def pytorch_gradients(params, images, ours):
    """The paper's net in float64, written from the paper.

    Rounding can tip a ReLU or a pooling window the other way, which moves a gradient by 1e-2. So
    before each of them our values are checked, and then stand in for PyTorch's.
    """
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional
    p = jax.tree.map(lambda w: torch.tensor(w, dtype=torch.float64, requires_grad=True), params)

    def agreed(name, x):
        value = torch.tensor(np.moveaxis(np.float64(ours[name]), -1, 1))
        assert relative_error(value.numpy(), x.detach().numpy()) < 1e-5, name
        return value + (x - x.detach())

    def conv(name, x, **options):
        x = functional.conv2d(x, p[name]["kernel"].permute(3, 2, 0, 1), p[name]["bias"], **options)
        return agreed(f"{name}_pre", x).relu()

    def dense(name, x):
        return agreed(f"{name}_pre", x @ p[name]["kernel"] + p[name]["bias"])

    def normalise(name, x):
        towers = [functional.local_response_norm(t, 5, 5 * 1e-4, 0.75, 2) for t in x.chunk(2, 1)]
        return agreed(name, torch.cat(towers, 1))

    def pool(x):
        return functional.max_pool2d(x, 3, 2)

    x = functional.pad(torch.tensor(images).double().permute(0, 3, 1, 2), (0, 3, 0, 3))
    x = pool(normalise("lrn1", conv("conv1", x, stride=4)))
    x = pool(normalise("lrn2", conv("conv2", x, padding=2, groups=2)))
    x = conv("conv4", conv("conv3", x, padding=1), padding=1, groups=2)
    x = pool(conv("conv5", x, padding=1, groups=2)).permute(0, 2, 3, 1).flatten(1)
    logits = dense("fc8", 0.5 * dense("fc7", 0.5 * dense("fc6", x).relu()).relu())
    functional.cross_entropy(logits, torch.arange(4), reduction="sum").backward()
    return jax.tree.map(lambda w: w.grad.numpy(), p)


@pytest.mark.parametrize("backend", ["plain", "cpu", "gpu"])
def test_every_layer_and_every_gradient_equal_pytorchs(backend):
    net = Architecture.from_table("paper", 7, width=0.25)
    model = AlexNet(net)

    def loss(params, images):
        x, seen = model.apply({"params": params}, images, method="convolutions")
        logits, more = model.apply({"params": params}, x, method="fully_connected")
        return 4 * metrics_of(logits, jnp.arange(4))["loss"], seen | more

    def draw(random, weight):
        deviation = (2 / np.prod(weight.shape[:-1] or 20)) ** 0.5
        return np.float32(random.standard_normal(weight.shape) * deviation)

    gradient = jax.jit(jax.grad(loss, has_aux=True), compiler_options=OPTIMISED)
    for random in map(np.random.default_rng, range(5)):
        params = jax.tree.map(functools.partial(draw, random), net.weight_shapes())
        images = np.float32(random.normal(0, 50, (4, 224, 224, 3)))
        with jax.numpy_rank_promotion("raise"), tuned_for(backend):
            grads, seen = gradient(params, images)
        errors = jax.tree.map(relative_error, grads, pytorch_gradients(params, images, seen))
        assert max(jax.tree.leaves(errors)) < 2e-5, errors


@pytest.mark.parametrize(("inverted", "kept", "at_test"), [(False, 1.0, 0.5), (True, 2.0, 1.0)])
def test_dropout_zeroes_half_and_scales_where_the_table_says(inverted, kept, at_test):
    net = Architecture.from_table("paper", 256, width=1 / 16, crop=64, inverted_dropout=inverted)
    params = jax.tree.map(lambda weight: np.zeros(weight.shape, np.float32), net.weight_shapes())
    params["fc7"]["bias"] += 1
    params["fc8"]["kernel"] += np.eye(256)
    apply = jax.jit(AlexNet(net).apply, static_argnums=2)
    images, rngs = jnp.zeros((8, 64, 64, 3)), {"dropout": jax.random.key(0)}
    dropped = apply({"params": params}, images, True, rngs=rngs)
    assert set(np.unique(dropped)) == {0, kept} and 0.45 < np.mean(dropped == 0) < 0.55
    np.testing.assert_array_equal(apply({"params": params}, images, False), at_test)


def test_init_draws_the_papers_weights_but_for_the_middle_layers():
    net = Architecture.from_table("paper", 10, width=0.25, crop=64)
    params = jax.jit(AlexNet(net).init)(jax.random.key(0), jnp.zeros((1, 64, 64, 3)))["params"]
    layers = [jax.device_get(params[name]) for name in net.layer_names]
    stds = [0.01, 0.01, 0.03, 0.03, 0.03, 0.01, 0.01, 0.01]
    assert [layer["kernel"].std() for layer in layers] == pytest.approx(stds, rel=0.05)
    assert [set(layer["bias"]) for layer in layers] == [{b} for b in (0, 1, 0, 1, 1, 1, 1, 0)]


def small(**fields):
    convs = Conv("a", 16, 5, 2, stride=2, lrn=True, pool=True), Conv("b", 4, 3, 1, pool=True)
    table = {"towers": 2, "convs": convs, "denses": (Dense("c", 6), Dense("head", 3)), "crop": 14}
    return Architecture("small", **table | fields)


def drawn(net, random):
    def draw(weight):
        return np.float32(random.normal(0, np.prod(weight.shape[:-1] or 9) ** -0.5, weight.shape))

    return jax.tree.map(draw, net.weight_shapes())


def test_a_tanh_net_follows_numpy():
    net = small(convs=[Conv("a", 4, 2)], crop=3, activation="tanh")
    random = np.random.default_rng(0)
    p, images = drawn(net, random), random.normal(0, 1, (5, 3, 3, 3))
    windows = np.lib.stride_tricks.sliding_window_view(images, (2, 2), (1, 2))
    x = np.tanh(np.einsum("nyxcij,ijck->nyxk", windows, p["a"]["kernel"]) + p["a"]["bias"])
    x = np.tanh(x.reshape(5, -1) @ p["c"]["kernel"] + p["c"]["bias"])
    expected = x @ p["head"]["kernel"] + p["head"]["bias"]
    assert relative_error(jax.jit(AlexNet(net).apply)({"params": p}, images), expected) < 1e-5


def test_every_transform_works_on_the_module_and_agrees_with_the_definitions():
    net, random = small(), np.random.default_rng(0)
    params, images = drawn(net, random), np.float32(random.normal(0, 30, (2, 14, 14, 3)))

    def logits(scales, image):
        return AlexNet(net).apply({"params": params}, scales * image[None])[0]

    def transformed(scales, images):
        return (
            jax.jvp(lambda image: logits(scales, image), (images[0],), (images[1],))[1],
            jax.hessian(lambda s: logits(s, images[0]).sum())(scales),  # LRN alone is curved.
            jax.vmap(logits, (None, 0))(scales, images),
            jax.grad(jax.remat(lambda image: logits(scales, image)[0]))(images[0]),
        )

    tuned = jax.jit(transformed)(jnp.ones(3), images)
    with tuned_for("plain"):
        plain = jax.jit(transformed)(jnp.ones(3), images)
    errors = list(map(relative_error, tuned, jax.device_get(plain)))
    assert min(errors) > 0 and max(errors) < 1e-4


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"towers": 3}, "3 towers, which do not divide a's kernels"),
        ({"denses": [Dense("pool1", 3)]}, "distinct names.*'pool1'"),
        ({"denses": [Dense("../up", 3)]}, "distinct names.*'../up'"),
        ({"denses": []}, "at least one tower, one Conv and one Dense"),
        ({"crop": 8}, "nothing left after b"),
        ({"convs": [Conv("a", 4, 3, stride=0)]}, "positive size and stride"),
    ],
)
def test_a_table_that_cannot_work_says_why(fields, message):
    with pytest.raises(UserError, match=message):
        small(**fields)

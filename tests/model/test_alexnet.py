import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from alexnet_jax import AlexNet, Architecture
from alexnet_jax.model.scores import score
from alexnet_jax.ops import backends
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


@pytest.mark.parametrize("ops", ["PLAIN", "CPU", "ACCELERATOR"])
def test_every_layer_and_every_gradient_equal_pytorchs(ops):
    net = Architecture.from_table("paper", 7, width=0.25)
    model = AlexNet(net, ops=getattr(backends, ops))
    layers = [f"{name}_pre" for name in net.layer_names] + ["lrn1", "lrn2"]

    def loss(params, images):
        seen = model.apply({"params": params}, images, layers, method="features")
        return score(jax.nn.log_softmax(seen["fc8_pre"]), jnp.arange(4)).loss, seen

    def draw(random, weight):
        deviation = (2 / np.prod(weight.shape[:-1] or 20)) ** 0.5
        return np.float32(random.standard_normal(weight.shape) * deviation)

    gradient = jax.jit(jax.grad(loss, has_aux=True), compiler_options=OPTIMISED)
    for random in map(np.random.default_rng, range(5)):
        params = jax.tree.map(functools.partial(draw, random), net.weight_shapes())
        images = np.float32(random.normal(0, 50, (4, 224, 224, 3)))
        with jax.numpy_rank_promotion("raise"):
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


@pytest.mark.parametrize("classes", [2, 5, 9])
def test_scores_count_real_rows_only(classes):
    random = np.random.default_rng(classes)
    logs, labels = np.log(random.dirichlet(np.ones(classes), 50)), random.integers(-1, classes, 50)
    real = [(row, label) for row, label in zip(logs, labels, strict=True) if label >= 0]
    scores = score(jnp.float32(logs), jnp.int32(labels))
    assert scores.images == len(real)
    assert scores.loss == pytest.approx(-sum(row[label] for row, label in real), rel=1e-5)
    assert scores.top1_wrong == sum(row.argmax() != label for row, label in real)
    assert scores.top5_wrong == sum(label not in np.argsort(-row)[:5] for row, label in real)


def test_a_net_that_cannot_tell_classes_apart_is_not_scored_as_right():
    assert score(jnp.zeros((4, 4)), jnp.arange(4)).top1_wrong == 3
    assert score(jnp.full((4, 4), jnp.nan), jnp.arange(4)).top1_wrong == 4

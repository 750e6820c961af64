import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from alexnet_jax import AlexNet, Architecture
from alexnet_jax.model.scores import score
from alexnet_jax.ops import backends
from tests.making import relative_error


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
    made = jax.eval_shape(AlexNet(net).init, jax.random.key(0), jnp.zeros((1, 224, 224, 3)))[
        "params"
    ]
    assert sum(weight.size for weight in jax.tree.leaves(made)) == net.parameter_count == count
    assert jax.tree.map(jnp.shape, made) == jax.tree.map(jnp.shape, net.weight_shapes())


@functools.cache
def pytorch_reference(seed):
    """The paper's net in float64, written from the paper with nothing of ours."""
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional
    net, random = Architecture.from_table("paper", 7, width=0.25), np.random.default_rng(seed)

    def draw(weight):
        return np.float32(
            random.standard_normal(weight.shape) * (2 / np.prod(weight.shape[:-1] or 20)) ** 0.5
        )

    params = jax.tree.map(draw, net.weight_shapes())
    images = np.float32(random.normal(0, 50, (4, 224, 224, 3)))
    p = jax.tree.map(lambda w: torch.tensor(w, dtype=torch.float64, requires_grad=True), params)

    def conv(name, x, **options):
        return functional.conv2d(
            x, p[name]["kernel"].permute(3, 2, 0, 1), p[name]["bias"], **options
        ).relu()

    def normalise_and_pool(x):
        towers = [functional.local_response_norm(t, 5, 5 * 1e-4, 0.75, 2) for t in x.chunk(2, 1)]
        return functional.max_pool2d(torch.cat(towers, 1), 3, 2)

    x = functional.pad(torch.tensor(images).double().permute(0, 3, 1, 2), (0, 3, 0, 3))
    x = normalise_and_pool(conv("conv1", x, stride=4))
    x = normalise_and_pool(conv("conv2", x, padding=2, groups=2))
    x = conv("conv4", conv("conv3", x, padding=1), padding=1, groups=2)
    x = (
        functional.max_pool2d(conv("conv5", x, padding=1, groups=2), 3, 2)
        .permute(0, 2, 3, 1)
        .flatten(1)
    )
    for name in ("fc6", "fc7"):
        x = 0.5 * (x @ p[name]["kernel"] + p[name]["bias"]).relu()
    logits = x @ p["fc8"]["kernel"] + p["fc8"]["bias"]
    functional.cross_entropy(logits, torch.arange(4), reduction="sum").backward()
    return net, params, images, logits.detach().numpy(), jax.tree.map(lambda w: w.grad.numpy(), p)


@pytest.mark.parametrize("ops", ["PLAIN", "CPU", "ACCELERATOR"])
def test_logits_and_every_gradient_equal_pytorchs(ops):
    def loss(params, images):
        model = AlexNet(pytorch_reference(0)[0], ops=getattr(backends, ops))
        logits = model.apply({"params": params}, images)
        return score(jax.nn.log_softmax(logits), jnp.arange(4)).loss, logits

    gradient, worst = jax.jit(jax.grad(loss, has_aux=True)), []
    for _, params, images, expected_logits, expected_grads in map(pytorch_reference, range(5)):
        with jax.numpy_rank_promotion("raise"):
            grads, logits = gradient(params, images)
        assert relative_error(logits, expected_logits) < 1e-5
        worst.append(max(jax.tree.leaves(jax.tree.map(relative_error, grads, expected_grads))))
    # In some draws rounding tips a ReLU or a pooling window the other way, which shows at 1e-2.
    assert sorted(worst)[1] < 2e-5 and max(worst) < 0.1, worst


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

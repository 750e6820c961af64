import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from alexnet_jax import paper_sgd
from alexnet_jax.training.loss import metrics_of
from alexnet_jax.training.optimizer import Optimizer
from alexnet_jax.training.schedule import Plateau, Schedule


@pytest.mark.parametrize("released", [False, True])
def test_the_update_follows_the_papers_equation_across_a_drop_of_the_rate(released):
    random = np.random.default_rng(0)
    drop = optax.piecewise_constant_schedule(0.01, {3: 0.1})
    rule = paper_sgd(drop, decay_biases=not released, bias_rate=1.0 + released)
    w = {"kernel": 30 * random.standard_normal((1, 6)), "bias": 30 * random.standard_normal(6)}
    v = dict.fromkeys(w, 0.0)
    params = jax.tree.map(jnp.float32, {"fc6": w})
    opt_state = rule.init(params)
    for rate in (0.01, 0.01, 0.01, 0.001, 0.001):
        g = {name: 0.1 * random.standard_normal(w[name].shape) for name in w}
        grads = {"fc6": jax.tree.map(jnp.float32, g)}
        updates, opt_state = rule.update(grads, opt_state, params)
        params = optax.apply_updates(params, updates)
        for name in w:
            decay, own_rate = (0, 2 * rate) if released and name == "bias" else (0.0005, rate)
            v[name] = 0.9 * v[name] - decay * own_rate * w[name] - own_rate * g[name]
            w[name] = w[name] + v[name]
            np.testing.assert_allclose(updates["fc6"][name], v[name], atol=1e-9)
            np.testing.assert_allclose(params["fc6"][name], w[name], rtol=1e-6)


def test_muon_steps_along_each_towers_singular_vectors_and_leaves_other_layers_alone():
    random, shapes = np.random.default_rng(0), {"conv2": (3, 3, 8, 12), "fc6": (8, 4)}
    grads = {
        name: {"kernel": np.float32(random.standard_normal(shape) * np.linspace(1, 9, shape[-1]))}
        for name, shape in shapes.items()
    }
    zero = jax.tree.map(np.zeros_like, grads)
    rule = paper_sgd(0.01, muon_rate=2.0, towers=2)
    moved, _ = rule.update(grads, rule.init(zero), zero)
    np.testing.assert_allclose(moved["fc6"]["kernel"], -0.01 * grads["fc6"]["kernel"], rtol=1e-6)
    for tower in (slice(6), slice(6, 12)):
        u, _, vt = np.linalg.svd(grads["conv2"]["kernel"].reshape(72, 12)[:, tower], False)
        along = u.T @ np.reshape(moved["conv2"]["kernel"], (72, 12))[:, tower] @ vt.T / -0.02
        np.testing.assert_allclose(along, np.diag(np.diag(along)), atol=1e-4)
        np.testing.assert_allclose(np.diag(along), 1, atol=0.35)  # The iteration is rough.


def test_muon_decays_a_kernel_by_its_own_rate():
    weights = {"conv1": {"kernel": np.ones((3, 3, 2, 4), "f4")}}
    rule = paper_sgd(0.01, weight_decay=0.0, muon_rate=2.0, muon_decay=0.25)
    moved, _ = rule.update(jax.tree.map(np.zeros_like, weights), rule.init(weights), weights)
    np.testing.assert_allclose(moved["conv1"]["kernel"], -0.005, rtol=1e-6)


@pytest.mark.parametrize(("name", "asked"), [("paper", True), ("sgd", True), ("muon", False)])
def test_nesterov_is_turned_on_when_asked_for_and_never_off(name, asked):
    options = {"momentum": 0.5, "weight_decay": 0.0, "nesterov": asked}
    ours = Optimizer(name, options).build(1, ())
    theirs = optax.sgd(1.0, 0.5, nesterov=True) if asked else optax.contrib.muon(1.0)
    weights = {"fc6": {"bias": jnp.arange(1.0, 4)}}
    state = ours.init(weights)._replace(hyperparams={"learning_rate": jnp.float32(1)})
    moved = ours.update(weights, state, weights)[0]["fc6"]["bias"]
    expected = theirs.update(weights, theirs.init(weights), weights)[0]["fc6"]["bias"]
    np.testing.assert_allclose(moved, expected, rtol=1e-5)


def test_the_rate_drops_each_time_validation_stalls_but_only_three_times():
    schedule, plateau, rates = Schedule(0.01, 90, 100, patience=2), Plateau(), []
    for epoch, error in enumerate([0.9, 0.8, 0.85, 0.7, 0.7, 0.71, 0.6] + [0.6] * 8, 1):
        plateau = schedule.after_validation(plateau, 100 * epoch, error)
        rates.append(schedule.rate(100 * epoch, plateau))
    assert rates == pytest.approx([1e-2] * 5 + [1e-3] * 3 + [1e-4] * 2 + [1e-5] * 5)


def test_fixed_schedules_follow_the_epochs():
    steps = Schedule(1.0, 90, 10, "steps", drop_epochs=(25, 51, 79))
    assert [steps.rate(s, Plateau()) for s in (249, 250, 510, 790)] == pytest.approx(
        [1, 0.1, 0.01, 0.001]
    )
    cosine = Schedule(1.0, 10, 10, "cosine", warmup=0.1)
    assert [cosine.rate(s, Plateau()) for s in (0, 50, 100)] == pytest.approx([0.1, 0.5, 0])
    linear = Schedule(1.0, 10, 10, "linear")
    assert [linear.rate(s, Plateau()) for s in (0, 25, 99)] == pytest.approx([1, 0.75, 0.01])


@pytest.mark.parametrize(("classes", "smoothing"), [(2, 0.0), (9, 0.0), (9, 0.2)])
def test_the_loss_and_errors_count_real_rows_only(classes, smoothing):
    random = np.random.default_rng(classes)
    logs, labels = np.log(random.dirichlet(np.ones(classes), 50)), random.integers(-1, classes, 50)
    found = metrics_of(jnp.float32(logs + 3), jnp.int32(labels), smoothing)
    logs, labels = logs[labels >= 0], labels[labels >= 0]
    targets = (1 - smoothing) * np.eye(classes)[labels] + smoothing / classes
    hits = np.argsort(-logs) == labels[:, None]
    assert found["loss"] == pytest.approx(-(targets * logs).sum(1).mean(), rel=1e-5)
    assert found["top1_error"] == pytest.approx(1 - hits[:, 0].mean())
    assert found["top5_error"] == pytest.approx(1 - hits[:, :5].any(1).mean())


def test_a_net_that_cannot_tell_classes_apart_is_not_scored_as_right():
    assert metrics_of(jnp.zeros((4, 4)), jnp.arange(4))["top1_error"] == 0.75
    assert metrics_of(jnp.full((4, 4), jnp.nan), jnp.arange(4))["top1_error"] == 1


def test_a_label_past_the_last_class_is_not_taken_for_a_loss_of_zero():
    assert np.isnan(metrics_of(jnp.zeros((2, 4)), jnp.array([0, 4]))["loss"])

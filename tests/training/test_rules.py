import jax
import jax.numpy as jnp
import numpy as np
import pytest

from alexnet_jax import load_config
from alexnet_jax.data.dataset import Statistics
from alexnet_jax.parallel.mesh import make_mesh
from alexnet_jax.run.description import Description
from alexnet_jax.training import describe, start
from alexnet_jax.training.optimizer import Optimizer
from alexnet_jax.training.schedule import Plateau, Schedule


@pytest.mark.parametrize("released", [False, True])
def test_the_update_follows_the_papers_equation_across_a_drop_of_the_rate(released):
    random = np.random.default_rng(0)
    rule = Optimizer(decay_biases=not released, bias_rate=1.0 + released)
    w = {"kernel": 30 * random.standard_normal(6), "bias": 30 * random.standard_normal(6)}
    v = {name: np.zeros(6) for name in w}
    params, memory = jax.tree.map(jnp.float32, ({"fc6": w}, {"velocity": {"fc6": v}}))
    for rate in (0.01, 0.01, 0.01, 0.001, 0.001):
        g = {name: 0.1 * random.standard_normal(6) for name in w}
        grads = {"fc6": jax.tree.map(jnp.float32, g)}
        params, memory = rule.update(params, memory, grads, rate, towers=2)
        for name in w:
            decay, own_rate = (0, 2 * rate) if released and name == "bias" else (0.0005, rate)
            v[name] = 0.9 * v[name] - decay * own_rate * w[name] - own_rate * g[name]
            w[name] = w[name] + v[name]
            np.testing.assert_allclose(memory["velocity"]["fc6"][name], v[name], atol=1e-9)
            np.testing.assert_allclose(params["fc6"][name], w[name], rtol=1e-6)


def test_muon_steps_along_each_towers_singular_vectors_and_leaves_other_layers_alone():
    random, shapes = np.random.default_rng(0), {"conv2": (3, 3, 8, 12), "fc6": (8, 4)}
    grads = {
        name: {"kernel": np.float32(random.standard_normal(shape) * np.linspace(1, 9, shape[-1]))}
        for name, shape in shapes.items()
    }
    zero = jax.tree.map(np.zeros_like, grads)
    moved, _ = Optimizer(muon_rate=2.0).update(zero, {"velocity": zero}, grads, 0.01, towers=2)
    np.testing.assert_allclose(moved["fc6"]["kernel"], -0.01 * grads["fc6"]["kernel"], rtol=1e-6)
    for tower in (slice(6), slice(6, 12)):
        u, _, vt = np.linalg.svd(grads["conv2"]["kernel"].reshape(72, 12)[:, tower], False)
        along = u.T @ np.reshape(moved["conv2"]["kernel"], (72, 12))[:, tower] @ vt.T / -0.02
        np.testing.assert_allclose(along, np.diag(np.diag(along)), atol=1e-4)
        np.testing.assert_allclose(np.diag(along), 1, atol=0.35)  # The iteration is rough.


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


def test_weights_start_as_in_the_paper_but_for_the_middle_layers():
    config = load_config("default", {"model.width": 0.25, "input.crop": 64})
    about = Description(describe.architecture_of(config, 10), (), {}, None, Statistics(*[()] * 4))
    params = start.fresh_state(describe.recipe_of(config, about, make_mesh(1, 1, 2, 128)), 0).params
    layers = about.architecture.layer_names
    stds = [0.01, 0.01, 0.03, 0.03, 0.03, 0.01, 0.01, 0.01]
    assert [params[name]["kernel"].std() for name in layers] == pytest.approx(stds, rel=0.05)
    assert [set(params[name]["bias"]) for name in layers] == [{b} for b in (0, 1, 0, 1, 1, 1, 1, 0)]

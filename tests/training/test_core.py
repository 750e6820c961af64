"""The public core, and the trainer with optimizers and tables that the package does not know."""

import functools

import jax
import numpy as np
import optax
import pytest

import alexnet_jax as ax
from tests import making
from tests.making import call, rows, train, weights

NET = ax.Architecture(
    "mine",
    towers=4,
    crop=12,
    convs=(
        ax.Conv("first", 32, 3, 1, lrn=True, pool=True),
        ax.Conv("fc", 16, 3, 1),
        ax.Conv("third", 8, 3, 1, cross_connected=True, pool=True),
    ),
    denses=(ax.Dense("conv", 24), ax.Dense("head", 10, drops_input=True)),
)
MODEL = ax.AlexNet(NET, initializer=ax.Initializer("he", std=0.1))
# Adam's usual epsilon would blow a gradient that is all rounding up to a whole step.
RULES = {
    "adam": optax.adamw(0.01, eps=1e-3),
    "muon": optax.contrib.muon(0.01, eps=1e-3),
    "fast": ax.paper_sgd(0.01, muon_rate=1.0, towers=4),
}
IMAGES = np.float32(np.random.default_rng(0).normal(0, 1, (8, 12, 12, 3)))
LABELS = np.array([0, 1, 2, 3, 9, 8, 7, -1])


@functools.cache
def trained(rule, model, data):
    key = jax.random.key(0)
    state, losses = ax.create_state(MODEL, RULES[rule], ax.make_mesh(model, data), key), []
    for _ in range(3):
        state, metrics = ax.train_step(state, IMAGES, LABELS, key)
        losses.append(float(metrics["loss"]))
    return state, losses


@pytest.mark.parametrize(
    ("rule", "model", "data"),
    [*((rule, 2, data) for rule in ("adam", "muon") for data in (1, 4)), ("fast", 4, 1)],
)
def test_the_mesh_changes_no_result(rule, model, data):
    (state, losses), (alone, expected) = trained(rule, model, data), trained(rule, 1, 1)
    assert losses == pytest.approx(expected, rel=1e-5) and losses[2] < losses[0]
    for ours, theirs in zip(*map(jax.tree.leaves, (state.params, alone.params)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)


def test_an_optimizers_state_lies_where_the_weights_do():
    state, _ = trained("adam", 2, 4)
    for tree in (state.params, state.opt_state[0].mu, state.opt_state[0].nu):
        held = {n: layer["kernel"].addressable_data(0).shape for n, layer in tree.items()}
        assert (held["fc"], held["conv"], held["head"]) == ((3, 3, 8, 8), (32, 3), (24, 5))


def test_the_gradient_on_a_mesh_is_that_of_the_plain_modules_mean_loss():
    model, key = ax.AlexNet(ax.Architecture.from_table(NET, 10, dropout=0.0)), jax.random.key(0)
    params = jax.device_get(trained("adam", 1, 1)[0].params)

    def loss(params):
        logits = model.apply({"params": params}, IMAGES[:7])
        return optax.softmax_cross_entropy_with_integer_labels(logits, LABELS[:7]).mean()

    value, grads = jax.jit(jax.value_and_grad(loss))(params)
    state = ax.create_state(model, optax.sgd(1.0), ax.make_mesh(4, 2), key, params)
    assert ax.eval_step(state, IMAGES, LABELS)["loss"] == pytest.approx(float(value), rel=1e-5)
    state, metrics = jax.jit(ax.train_step)(state, IMAGES, LABELS, key)
    assert (state.step, metrics["images"]) == (1, 7)
    expected = jax.tree.map(np.subtract, params, grads)
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5), state.params, expected)


def test_mistakes_with_the_core_are_named():
    state, key = trained("adam", 2, 4)[0], jax.random.key(0)
    with pytest.raises(ax.UserError, match="4 data devices cannot share a batch of 6"):
        ax.train_step(state, IMAGES[:6], LABELS[:6], key)
    with pytest.raises(ax.UserError, match=r"images \[N, 12, 12, 3\] and int labels"):
        ax.train_step(state, IMAGES.transpose(0, 3, 1, 2), LABELS, key)
    with pytest.raises(ax.UserError, match="3 model devices cannot share 4 towers"):
        ax.create_state(MODEL, RULES["adam"], ax.make_mesh(3), key)
    with pytest.raises(ax.UserError, match="given for 'head' do not fit"):
        ax.create_state(MODEL, RULES["adam"], state.mesh, key, {"head": state.params["conv"]})


def noisy_adam(rate):
    return optax.chain(optax.add_noise(1e-4, 0.5, key=0), optax.adam(rate, mu_dtype="bfloat16"))


OWN = {"model.table": NET, "model.width": 1.0, "input.size": 14, "input.crop": 12}


@pytest.mark.parametrize("optimizer", ["adamw", "muon", noisy_adam])
def test_any_optimizer_resumes_bit_for_bit(photos, tmp_path, optimizer):
    changes = OWN | {"optimizer.name": optimizer, "optimizer.learning_rate": 0.003}
    alone, stopped = train(photos, tmp_path / "alone", changes), tmp_path / "stopped"
    train(photos, stopped, changes | {"max_steps": 3})
    with pytest.raises(ax.UserError, match="optimizer.name was"):
        train(photos, stopped, OWN)
    assert rows(train(photos, stopped, changes)) == rows(alone)
    np.testing.assert_array_equal(weights(stopped), weights(alone))


def test_a_table_of_ones_own_moves_between_meshes_and_serves_every_command(photos, tmp_path):
    changes = OWN | {"optimizer.name": "adamw", "optimizer.learning_rate": 0.003}
    alone, moved = train(photos, tmp_path / "alone", changes), tmp_path / "moved"
    train(photos, moved, changes | {"max_steps": 3})
    train(photos, moved, changes | {"mesh.model": 4, "mesh.data": 2})
    np.testing.assert_allclose(making.losses(moved), making.losses(alone), rtol=1e-4)
    net = ax.load(moved)
    assert net.layers == ["first", "lrn1", "pool1", "fc", "third", "pool3", "conv", "head"]
    found = net.features(making.picture(0), ["fc", "conv", "head"], tower=3)
    assert [x.shape for x in found.values()] == [(1, 5, 5, 4), (1, 6), (1, 3)]
    assert call("report", "--checkpoint", moved, "--out", tmp_path / "report") == 0
    call("export", "--checkpoint", moved, "--format", "onnx", "--out", tmp_path / "net.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "net.onnx")
    inputs = net.preprocess(making.picture(0)).transpose(0, 3, 1, 2)
    assert making.relative_error(session.run(None, {"images": inputs})[0], found["head"]) < 1e-4

"""Starting from a trained net."""

import shlex
import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest

import alexnet_jax
from alexnet_jax import UserError, load_config
from alexnet_jax.data.sources.opening import open_dataset
from alexnet_jax.run.weights import read_weights, write_run
from alexnet_jax.training import last_layer
from alexnet_jax.training.settings import Settings
from alexnet_jax.training.step import eval_step, train_step
from tests import making

SHORT = {"epochs": 1, "least_epoch_steps": 0, "batch_size": 12, "precision": "float32"}


def tune(source, data, run, changes=None):
    config = load_config("finetune", SHORT | {"init.run": str(source)} | (changes or {}))
    alexnet_jax.train(config, data, run)
    return alexnet_jax.load(run)


@pytest.mark.slow
def test_the_preset_starts_from_the_bvlc_net(pretrained, photos, tmp_path):
    alexnet_jax.train(load_config("finetune", SHORT), photos, tmp_path / "run")
    ours, theirs = (alexnet_jax.load(run).params["conv3"] for run in (tmp_path / "run", pretrained))
    assert 0 < making.relative_error(ours["kernel"], theirs["kernel"]) < 0.02


@pytest.mark.slow
def test_the_scale_of_the_activations_changes_nothing(run, photos, tmp_path):
    about, params, _ = read_weights(run)
    net, std = about.architecture, np.array(about.preprocessing.std)
    logs = []
    for scale in (1, 58):  # The same function, with every hidden activation so much larger.
        scaled = {name: w | {"bias": w["bias"] * scale} for name, w in params.items()}
        scaled["fc8"] = params["fc8"] | {"kernel": params["fc8"]["kernel"] / scale}
        same = replace(
            about,
            architecture=replace(net, lrn=replace(net.lrn, alpha=net.lrn.alpha / scale**2)),
            preprocessing=replace(about.preprocessing, std=tuple((std / scale).tolist())),
        )
        write_run(source := tmp_path / f"source{scale}", same, scaled)
        tuned = tune(source, photos, tmp_path / f"tuned{scale}", {"log_every": 1})
        moved = tuned.params["conv3"]["kernel"] - params["conv3"]["kernel"]
        logs.append((making.losses(tmp_path / f"tuned{scale}"), moved))
    assert logs[1][0] == pytest.approx(logs[0][0], rel=1e-3)
    assert making.relative_error(logs[1][1], logs[0][1]) < 0.02


def test_the_refusal_says_how_to_add_a_class_and_the_old_ones_are_kept(run, photos, tmp_path):
    data = shutil.copytree(photos, tmp_path / "data")
    making.class_folders(data, colours={"ant": (220, 220, 40)})  # Every old label moves by one.
    copy = shutil.copytree(run, tmp_path / "my run")
    with pytest.raises(UserError, match="adds ant") as refusal:
        making.train(data, copy)
    advice = shlex.split(str(refusal.value).rpartition(" add ")[2])
    flags = [f"--config.{name}={value}" for name, value in SHORT.items()]
    making.call("--config", "fast", "--data", data, "--workdir", tmp_path / "on", *advice, *flags)
    paths, net = sorted(data.glob("val/*/*")), alexnet_jax.load(tmp_path / "on")
    assert [net.classes[i] for i in net.probabilities(paths).argmax(1)] == [
        path.parent.name for path in paths
    ]


def test_a_known_class_starts_from_its_own_weights(run, photos, monkeypatch):
    monkeypatch.setattr(last_layer, "_STEPS", 0)
    about, params, _ = read_weights(run)
    dataset = open_dataset(photos)
    new = replace(about, classes=("owl", "yak", "cat"))
    kernel = last_layer.with_last_layer(params, about, new, dataset)["fc8"]["kernel"]
    np.testing.assert_array_equal(kernel, params["fc8"]["kernel"][:, [2, 1, 0]] * [1, 0, 1])


def test_the_last_layer_is_a_balanced_logistic_regression():
    linear_model = pytest.importorskip("sklearn.linear_model")
    random, labels = np.random.default_rng(0), np.repeat([0, 1, 2], [40, 15, 5])
    x = np.float32(random.normal(0.3 * random.normal(size=(3, 80))[labels] + 5))
    kernel, bias = last_layer.regress(x, labels, np.zeros((80, 3), "f4"), np.zeros(3, "f4"))
    weights = 1 / np.bincount(labels)[labels]
    variance = np.cov(x.T, aweights=weights, ddof=0).trace()
    square = np.average(x**2, 0, weights).mean()
    scale = (last_layer._PENALTY * variance + last_layer._NOISE * len(x) * square) ** 0.5
    peer = linear_model.LogisticRegression(class_weight="balanced", tol=1e-8, max_iter=9999)
    fresh = random.normal(5, 1, (50, 80))
    expected = peer.fit((np.float64(x) - 5) / scale, labels).predict_proba((fresh - 5) / scale)
    np.testing.assert_allclose(jax.nn.softmax(fresh @ kernel + bias), expected, atol=0.02)


def test_frozen_layers_cost_no_gradients():
    settings = Settings.of(load_config("default", making.TINY))
    net, mesh = settings.architecture.with_classes(3), alexnet_jax.make_mesh(model=1, data=1)
    batch, key = (np.zeros((8, 64, 64, 3), "f4"), np.zeros(8, "i4")), jax.random.key(0)

    def work(step, frozen, *more):
        tx = settings.optimizer.build(net.towers, frozen)
        state = jax.eval_shape(lambda: alexnet_jax.create_state(settings.model(net), tx, mesh, key))
        return step.lower(state, *batch, *more).compile().cost_analysis()["flops"]

    forward = work(eval_step, ())
    assert work(train_step, net.layer_names[:-1], key) < 1.15 * forward
    assert work(train_step, (), key) > 2 * forward

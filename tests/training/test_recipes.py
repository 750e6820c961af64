"""What the presets do on small, uneven sets."""

import math
from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import alexnet_jax
from alexnet_jax import Architecture, load_config
from alexnet_jax.config import PRESETS
from alexnet_jax.data.pipeline import EpochOrder
from alexnet_jax.data.sources.opening import open_dataset
from alexnet_jax.training.loss import metrics_of
from alexnet_jax.training.settings import Settings
from tests import making

NAMES = sorted(path.stem for path in PRESETS.glob("*.py"))


@pytest.mark.parametrize("name", NAMES)
def test_a_preset_knows_its_name(name):
    assert load_config(name).preset == name


@pytest.mark.parametrize(
    ("classes", "changes", "bias"),
    [(1000, {}, 1), (21841, {}, 1), (10, {}, 0.1), (10, {"init.bias_classes": 0}, 1)],
)
def test_the_biases_start_lower_only_below_the_papers_classes(classes, changes, bias):
    net = Architecture.from_table("paper", classes)
    initializer = Settings.of(load_config("default", changes)).model(net).initializer
    np.testing.assert_allclose(initializer.biases(net, net.denses[0])(None, (1,)), bias)


def losses_on_two_classes(name, changes, steps=30):
    """At the preset's own width, rate and initial weights, on small crops that differ in tint.

    So many steps are at the full rate, after the preset's warm-up.
    """
    small = {} if name == "cifar" else {"input.crop": 67}
    settings = Settings.of(load_config(name, small | changes))
    net, random = settings.architecture.with_classes(2), np.random.default_rng(0)
    warm_up, losses = settings.schedule.warmup_steps, []
    tx, mesh = settings.optimizer.build(net.towers, ()), alexnet_jax.make_mesh(model=1, data=1)
    state = alexnet_jax.create_state(settings.model(net), tx, mesh, key := jax.random.key(0))
    for step, labels in enumerate(random.integers(0, 2, (warm_up + steps, 16)), 1):
        rate = np.float32(settings.schedule.learning_rate * min(1, step / max(1, warm_up)))
        state = state.replace(
            opt_state=state.opt_state._replace(hyperparams={"learning_rate": rate})
        )
        tints = np.float32([[40, 0, -40], [-40, 0, 40]])[labels, None, None]
        images = np.float32(random.normal(tints, 50, (16, net.crop, net.crop, 3)))
        images /= 60 if settings.input_scale else 1
        state, metrics = alexnet_jax.train_step(state, images, labels, key)
        losses.append(float(metrics["loss"]))
    return losses


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in NAMES if not load_config(name).init.run])
def test_every_preset_learns_two_classes(name):
    assert np.mean(losses_on_two_classes(name, {})[-5:]) < math.log(2) / 2


@pytest.mark.slow
def test_the_lower_biases_stop_the_loss_from_blowing_up():
    ours, papers = (
        losses_on_two_classes("default", {"init.bias_classes": n}, 8) for n in (1000, 0)
    )
    assert max(ours) < 1 and max(papers) > 4


@given(st.integers(1, 60), st.integers(1, 40), st.integers(1, 5), st.integers(0, 3))
def test_an_epoch_visits_every_image_once_in_each_pass(images, batch, passes, epoch):
    order = EpochOrder(images, batch, 0, passes)
    steps = range(epoch * order.steps_per_epoch, (epoch + 1) * order.steps_per_epoch)
    seen = np.concatenate([order.indices(step) for step in steps])
    assert np.bincount(seen[seen >= 0]).tolist() == [passes] * images


@pytest.mark.parametrize(("name", "steps"), [("default", 1), ("fast", 21), ("finetune", 10)])
def test_a_small_set_gets_enough_steps(photos, name, steps):
    settings = Settings.of(load_config(name)).for_data(open_dataset(photos))
    assert settings.schedule.steps_per_epoch == steps


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_with_a_prior_images_that_say_nothing_favour_no_class(smoothing):
    labels, prior = np.repeat([0, 1, 2], [900, 99, 1]), np.float32([0.9, 0.099, 0.001])

    def loss(logits):
        return metrics_of(jax.numpy.tile(logits, (1000, 1)), labels, smoothing, prior)["loss"]

    np.testing.assert_allclose(jax.grad(loss)(np.zeros(3, "f4")), 0, atol=1e-6)
    assert loss(np.zeros(3, "f4")) == pytest.approx(-prior @ np.log(prior), rel=1e-5)


def uneven(root, validation):
    """Three classes of the same pictures' kind, so only their counts tell them apart."""
    grey = (128, 128, 128)
    for name, train, val in zip("abc", (36, 4, 2), validation, strict=True):
        making.class_folders(root, (("train", train), ("val", val)), {name: grey})
    return root


@pytest.mark.slow
def test_a_balanced_run_does_not_learn_which_class_is_common(tmp_path):
    data, shares = uneven(tmp_path / "data", (1, 1, 1)), []
    for balance in (False, True):
        changes = {"balance": balance, "epochs": 6, "optimizer.learning_rate": 0.001}
        run = making.train(data, tmp_path / str(balance), changes)
        fresh = [making.picture(1000 + seed) for seed in range(8)]
        shares.append(alexnet_jax.load(run).probabilities(fresh)[:, 0].mean())
    assert shares[0] > 0.7 and shares[1] < 0.55


@pytest.mark.parametrize(("validation", "steers"), [((4, 3, 2), True), ((9, 2, 1), False)])
def test_uneven_validation_does_not_steer_a_balanced_run(run, tmp_path, validation, steers):
    about, dataset = alexnet_jax.load(run).description, open_dataset(uneven(tmp_path, validation))
    assert about.view_of(dataset).may_steer(100)
    assert replace(about, config={"balance": True}).view_of(dataset).may_steer(100) == steers

import json
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

import alexnet_jax
from alexnet_jax import UserError
from alexnet_jax.inference import net as net_module
from alexnet_jax.run.description import Description
from alexnet_jax.run.weights import write_run
from tests import making
from tests.making import call, relative_error


@pytest.fixture(scope="module")
def net(run):
    return alexnet_jax.load(run)


@pytest.fixture(scope="module")
def paths(photos):
    return sorted(map(str, photos.glob("val/*/*")))


@pytest.fixture(scope="module")
def other(photos, tmp_path_factory):
    return making.train(photos, tmp_path_factory.mktemp("other"), {"seed": 1, "max_steps": 1})


def printed(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def test_paths_pillow_images_and_arrays_agree(net, tmp_path):
    image = making.picture(0)
    image.save(path := tmp_path / "a.png")
    forms = [path, str(path), image, np.asarray(image), np.asarray(image.convert("RGBA"))]
    inputs = net.preprocess(forms)
    assert inputs.shape == (5, 64, 64, 3) and (inputs == inputs[0]).all()
    assert net.predict(path) == net.predict(np.asarray(image)[None]) and net.predict([]) == []
    with pytest.raises(UserError, match="from 0 to 1"):
        net.predict(np.float32(image))
    with pytest.raises(UserError, match="missing.jpg"):
        net.predict([path, "missing.jpg"])


def test_features_do_not_depend_on_the_batch(net, paths):
    many = net.features(paths * 30, net.layers)
    assert list(many) == net.layers and many["pool1"].shape == (270, 7, 7, 10)
    for layer, alone in net.features(paths[3], net.layers).items():
        for row in (3, 264):
            assert relative_error(many[layer][row], alone[0]) < 2e-5, layer


def test_features_before_the_relu_of_one_tower_and_pooled(net, paths):
    layers = ["conv2", "fc6"]
    whole = net.features(paths, layers)
    before = net.features(paths, layers, before_activation=True, tower=1)
    for layer in layers:
        assert before[layer].min() < 0
        assert relative_error(before[layer].clip(0), np.split(whole[layer], 2, -1)[1]) < 1e-5
    pooled = net.features(paths, "conv2", pool="max")["conv2"]
    assert relative_error(pooled, whole["conv2"].max((1, 2))) < 1e-5
    with pytest.raises(UserError, match="no layer 'pool3'; this net has conv1, lrn1"):
        net.features(paths, ["pool3"])


def test_the_module_works_under_the_users_own_jit_grad_and_vmap(net, paths):
    def first_logit(image):
        return net.module.apply({"params": net.params}, image[None])[0, 0]

    inputs = net.preprocess(paths[:2])
    logits, slopes = jax.jit(jax.vmap(jax.value_and_grad(first_logit)))(inputs)
    np.testing.assert_allclose(logits, net.features(paths[:2], "fc8")["fc8"][:, 0], atol=1e-5)
    nudge = 0.01 * slopes[0] / np.linalg.norm(slopes[0])
    higher, lower = (jax.jit(first_logit)(inputs[0] + sign * nudge) for sign in (1, -1))
    assert (higher - lower) / 2 == pytest.approx(float((slopes[0] * nudge).sum()), rel=0.05)


def test_ten_crops_average_the_softmax(net):
    image = np.asarray(making.picture(0, (72, 72)))
    crops = [image[y : y + 64, x : x + 64] for y, x in ((0, 0), (0, 8), (8, 0), (8, 8), (4, 4))]
    crops = np.float32(crops + [crop[:, ::-1] for crop in crops])
    inputs = (crops - net.description.preprocessing.mean) / net.description.preprocessing.std
    expected = jax.nn.softmax(jax.jit(net.module.apply)({"params": net.params}, inputs)).mean(0)
    np.testing.assert_allclose(net.probabilities(image, ten_crop=True)[0], expected, atol=1e-5)


@pytest.mark.parametrize("batch_size", [2, 9, 128])
def test_evaluate_counts_every_image_once(other, photos, paths, capsys, monkeypatch, batch_size):
    guesses = alexnet_jax.load(other).predict(paths)
    wrong = sum(
        f"/{guess[0].label}/" not in path for guess, path in zip(guesses, paths, strict=True)
    )
    monkeypatch.setattr(net_module, "BATCH_SIZE", batch_size)
    for data in (photos, photos / "val"):
        call("evaluate", "--checkpoint", other, "--data", data, "--json")
        (found,) = printed(capsys)
        assert (found["images"], found["top1_error"]) == (9, wrong / 9)
    assert 0 < wrong < 9


def test_evaluate_labels_by_the_runs_classes_and_owns_up_to_unreadable_images(
    run, net, photos, tmp_path, capsys, caplog
):
    shutil.copytree(photos / "val/owl", tmp_path / "owl")
    wrong = np.mean(
        [guess[0].label != "owl" for guess in net.predict(sorted(tmp_path.glob("owl/*")))]
    )
    (tmp_path / "owl/bad.jpg").write_text("")
    with pytest.raises(UserError, match="1 of 4 images could not be read"):
        call("evaluate", "--checkpoint", run, "--data", tmp_path, "--json")
    (found,) = printed(capsys)
    assert (found["images"], found["top1_error"]) == (3, wrong)
    assert "bad.jpg" in caplog.text
    (tmp_path / "owl").rename(tmp_path / "yak")
    with pytest.raises(UserError, match="classes that the run does not: yak"):
        call("evaluate", "--checkpoint", run, "--data", tmp_path)


def test_an_ensemble_averages_probabilities_and_predict_carries_on_past_a_bad_file(
    run, other, net, paths, capsys
):
    given = [paths[5], "missing.jpg", paths[0]]
    assert call("predict", "--checkpoint", run, "--checkpoint", other, "--json", *given) == 1
    lines = printed(capsys)
    assert [line["path"] for line in lines] == given[::2]
    expected = (
        net.probabilities(given[::2]) + alexnet_jax.load(other).probabilities(given[::2])
    ) / 2
    for line, row in zip(lines, expected, strict=True):
        found = {guess["label"]: guess["probability"] for guess in line["predictions"]}
        assert found == pytest.approx(dict(zip(net.classes, row, strict=True)))
        assert list(found.values()) == sorted(found.values(), reverse=True)


def test_an_ensemble_of_other_classes_is_refused(run, paths, tmp_path):
    about = shutil.copytree(run, tmp_path / "copy") / "run.json"
    about.write_text(about.read_text().replace('"owl"', '"yak"'))
    with pytest.raises(UserError, match="differ in owl, yak"):
        call("predict", "--checkpoint", run, "--checkpoint", about.parent, paths[0])


def test_feature_files_follow_paths_txt(run, net, photos, paths, tmp_path, monkeypatch):
    monkeypatch.setattr(net_module, "BATCH_SIZE", 4)
    command = "features", "--checkpoint", run, "--layers", "pool1,fc7", "--out", tmp_path
    assert call(*command, paths[8], "missing.jpg", photos / "val") == 1
    listed = (tmp_path / "paths.txt").read_text().splitlines()
    assert listed == [paths[8], *paths]
    for layer, expected in net.features(map(Image.open, listed), ["pool1", "fc7"]).items():
        assert relative_error(np.load(tmp_path / f"{layer}.npy"), expected) < 2e-5
    with pytest.raises(UserError, match="exists"):
        call(*command, paths[0])


def test_top_five_error_counts_the_classes_that_five_guesses_miss(net, tmp_path):
    classes = tuple("abcdefgh")
    architecture = net.description.architecture.with_classes(8)
    params = jax.tree.map(lambda w: np.zeros(w.shape, "float32"), architecture.weight_shapes())
    params["fc8"]["bias"] -= np.arange(8)  # Always a, then b, and so on.
    about = Description(architecture, classes, {}, net.description.preprocessing)
    write_run(tmp_path / "run", about, params)
    making.class_folders(tmp_path, [("val", 2)], dict.fromkeys(classes, (99, 99, 99)))
    found = making.evaluate(tmp_path / "run", tmp_path / "val")[0]
    assert (found["top1_error"], found["top5_error"]) == (7 / 8, 3 / 8)

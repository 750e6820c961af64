"""Predictions for a spreadsheet, their calibration, and their explanation."""

import csv
import json
import shutil

import numpy as np
import pytest
from scipy.special import softmax

import alexnet_jax
from alexnet_jax import UserError
from alexnet_jax.data.sources.opening import open_dataset
from alexnet_jax.inference import calibration
from alexnet_jax.inference.engine import Engine
from alexnet_jax.inference.grad_cam import grad_cam, over_pixels
from alexnet_jax.interop import to_torch
from tests import making
from tests.making import call, relative_error


def test_every_photo_has_a_row_and_names_stay_text(run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    about = json.loads((shutil.copytree(run, tmp_path / "run") / "run.json").read_text())
    about["classes"] = ["=cat", "@dog", "-owl"]
    (tmp_path / "run/run.json").write_text(json.dumps(about))
    paths = ['=1+1,"é".jpg', "grey.jpg"]
    net = alexnet_jax.load("run")
    pictures = [making.picture(0, colour=making.COLOURS["cat"]), making.picture(0)]
    for path, place in zip(paths, np.argsort(-net.probabilities(pictures).max(1)), strict=True):
        pictures[place].save(path)
    (sure, _), (doubtful, _) = net.predict(paths, 2)
    assert doubtful.probability < (least := sure.probability - 1e-3)
    line = ["predict", "--checkpoint", "run", "--min-probability", least, *paths]

    assert call(*line, "missing.jpg", "--csv") == 1
    first, second, third = csv.DictReader(capsys.readouterr().out[1:].splitlines())
    assert list(first) == ["path", "prediction", "probability", "name", "note"]
    assert (first["path"], first["prediction"]) == ("'" + paths[0], "'" + sure.label)
    assert float(first["probability"]) == pytest.approx(sure.probability, abs=1e-5)
    assert not second["prediction"] and f"unsure: perhaps {doubtful.label}" in second["note"]
    assert not third["prediction"] and "cannot read missing.jpg" in third["note"]

    call(*line, "--json")
    lines = capsys.readouterr().out.splitlines()
    assert [len(json.loads(line)["predictions"]) for line in lines] == [1, 0]
    call("predict", "--checkpoint", "run", "--csv", "--top", 9, paths[1])
    (row,) = csv.DictReader(capsys.readouterr().out.splitlines())
    assert sum(float(v) for k, v in row.items() if "probability" in k) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("temperature", [0.4, 1, 3])
def test_the_temperature_that_made_the_labels_is_found(temperature):
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (4000, 5))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)  # Drawn from their softmax.
    found = calibration.fit_temperature(temperature * logits, labels)
    assert found == pytest.approx(temperature, rel=0.06)


def test_a_few_right_guesses_do_not_make_a_net_certain():
    labels = np.arange(calibration.FEWEST) % 5
    logits = 3 * np.eye(5)[labels]
    assert 0.84 < softmax(logits[0] / calibration.fit_temperature(logits, labels))[0] < 0.99


def test_training_calibrates_the_checkpoint_in_use_and_exports_keep_it(run, tmp_path):
    data = making.class_folders(tmp_path / "data", (("train", 14), ("val", 9)))
    net = alexnet_jax.load(making.train(data, tmp_path / "run"))
    paths = sorted(data.glob("val/*/*"))
    logits, temperature = net.features(paths, "fc8")["fc8"], net.description.temperature
    expected = calibration.fit_temperature(logits, np.repeat(range(3), 9))
    assert temperature == pytest.approx(expected, rel=1e-3) and abs(temperature - 1) > 0.05
    assert relative_error(net.probabilities(paths), softmax(logits / temperature, 1)) < 1e-5
    assert alexnet_jax.load(run).description.temperature == 1  # It has nine held-out photos.
    call("export", "--checkpoint", tmp_path / "run", "--format", "onnx", "--out", tmp_path / "net")
    call("import", "--onnx", tmp_path / "net", "--out", tmp_path / "back")
    assert alexnet_jax.load(tmp_path / "back").description.temperature == temperature
    (tmp_path / f"run/checkpoints/{net.step}/calibration.json").write_text('{"temperature": 0}')
    with pytest.raises(UserError, match="calibration.json is damaged"):
        alexnet_jax.load(tmp_path / "run")


def test_grad_cam_is_pytorchs_for_each_tower(pretrained):
    torch = pytest.importorskip("torch")
    net = alexnet_jax.load("pretrained:bvlc")
    model, image, kept = to_torch.build(net.description, net.params), making.picture(1), []
    model.relu5.register_forward_hook(lambda _, __, output: kept.append(output))
    logits = model(torch.tensor(net.preprocess(image)).permute(0, 3, 1, 2))
    (gradient,) = torch.autograd.grad(logits[0, 7], kept)
    weighted = (kept[0] * gradient.mean((2, 3), keepdim=True))[0].detach().numpy()
    expected = np.stack([weighted[:8].sum(0), weighted[8:].sum(0)])
    assert relative_error(grad_cam(net, net.preprocess(image)[0], 7), expected) < 1e-4


def test_evidence_is_drawn_where_its_unit_looks(pretrained):
    # BVLC's conv1 is unpadded, so conv5's units are centred on 5 + 4 + 8 = 17, 33, and so on.
    drawn = over_pixels(alexnet_jax.load("pretrained:bvlc"), np.array([[0, 1.0], [0, 0]]))
    assert drawn.shape == (64, 64) and drawn[17, [17, 25, 33]].tolist() == [0, 0.5, 1]
    assert drawn[33, 33] == 0


def test_explain_draws_each_photo_and_replaces_nothing(run, photos, tmp_path):
    namesakes = [photos / "val/cat/00.jpg", photos / "val/dog/00.jpg"]
    line = ["explain", "--checkpoint", run, "--out", tmp_path, *namesakes]
    with pytest.raises(UserError, match="no class 'fox'"):
        call(*line, "--class", "fox")
    assert call(*line, tmp_path / "missing.jpg", "--class", "owl") == 1
    written = making.contents(tmp_path)
    assert sorted(written) == ["00-2.explained.png", "00.explained.png"]
    with pytest.raises(UserError, match="exists already"):
        call(*line)
    assert making.contents(tmp_path) == written
    data = shutil.copytree(photos / "val", tmp_path.with_name(tmp_path.name + "-photos"))
    for place in ("explained", "cat"):  # Among the photos, they are neither a class nor photos.
        shutil.copytree(tmp_path, data / place, dirs_exist_ok=True)
    assert open_dataset(data).fingerprint == open_dataset(photos / "val").fingerprint


@pytest.mark.parametrize(
    "command",
    ["evaluate", "predict", "features", "explain", pytest.param("report", marks=pytest.mark.slow)],
)
def test_every_command_that_runs_a_net_takes_bfloat16(
    command, run, photos, tmp_path, monkeypatch, native_bfloat16
):
    read, seen = Engine.read, []

    def noting(engine, *arguments):
        found = read(engine, *arguments)
        seen.extend((engine.model.dtype, str(array.dtype)) for array in found.values())
        return found

    monkeypatch.setattr(Engine, "read", noting)
    line = [command, "--checkpoint", run, "--precision", "bfloat16"]
    line += ["--layers", "fc8"] * (command == "features")
    line += ["--out", tmp_path / "out"] * (command not in ("evaluate", "predict"))
    line += ["--data", photos] if command in ("evaluate", "report") else [photos / "val/cat/00.jpg"]
    assert call(*line) == 0 and set(seen) == {("bfloat16", "float32")}

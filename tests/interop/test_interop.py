import json
import os
import sys
from dataclasses import replace

import jax
import numpy as np
import onnx
import pytest
import safetensors.numpy
from PIL import Image

import alexnet_jax
from alexnet_jax import Architecture, UserError
from alexnet_jax.data.images.decode import Framing
from alexnet_jax.data.preprocessing import Preprocessing
from alexnet_jax.model.tables import TABLES
from alexnet_jax.run.description import Description
from alexnet_jax.run.weights import write_run
from tests import making
from tests.making import call, relative_error

# With tanh, some windows are all below zero, where padding with zeros would win.
CAFFENET = replace(
    TABLES["paper"],
    convs=[replace(c, pool_first=True, pool_padding=(0, 1)) for c in TABLES["paper"].convs],
    lrn=alexnet_jax.LRN(k=1, alpha=0.1),
    lrn_across_towers=True,
    activation="tanh",
)


@pytest.fixture(scope="module", params=["paper", "merged", "torchvision", "caffenet"])
def untrained(request, tmp_path_factory):
    """Unscaled input and random biases, so that LRN and every weight leave their mark."""
    net = Architecture.from_table(
        TABLES.get(request.param, CAFFENET),
        3,
        width=0.1,
        crop=128,
        inverted_dropout=request.param != "paper",
    )
    random, run = np.random.default_rng(0), tmp_path_factory.mktemp("untrained")
    params = jax.tree.map(
        lambda w: np.float32(random.normal(0, (2 / np.prod(w.shape[:-1])) ** 0.5, w.shape)),
        net.weight_shapes(),
    )
    preprocessing = Preprocessing(Framing(144), (120.0, 110.0, 100.0), (1.0, 1.0, 1.0))
    write_run(run, Description(net, ("a", "b", "c"), {"a": "ant"}, preprocessing), params)
    return run


def exported(run, kind, folder):
    call("export", "--checkpoint", run, "--format", kind, "--out", folder / "net")
    net, images = alexnet_jax.load(run), [making.picture(seed) for seed in range(3)]
    inputs = net.preprocess(images).transpose(0, 3, 1, 2)
    return folder / "net", inputs, net.features(images, ["pool2", "fc8"])


def assert_carries_classes_and_preprocessing(metadata):
    assert json.loads(metadata["classes"]) == ["a", "b", "c"]
    assert json.loads(metadata["names"]) == {"a": "ant"}
    preprocessing = {"size": 144, "crop": 128, "mean": [120, 110, 100], "std": [1, 1, 1]}
    assert json.loads(metadata["preprocessing"]) == preprocessing


def test_onnx_runtime_gives_our_logits_at_any_batch_size(untrained, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    path, inputs, expected = exported(untrained, "onnx", tmp_path)
    onnx.checker.check_model(path, full_check=True)
    session = runtime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for count in (1, 3):
        (logits,) = session.run(None, {"images": inputs[:count]})
        assert relative_error(logits, expected["fc8"][:count]) < 1e-4
    assert_carries_classes_and_preprocessing(session.get_modelmeta().custom_metadata_map)


def test_pytorch_gives_our_logits_from_its_own_modules_alone(untrained, tmp_path):
    torch = pytest.importorskip("torch")
    path, inputs, expected = exported(untrained, "torch", tmp_path)
    with torch.serialization.safe_globals(
        [c for c in vars(torch.nn).values() if isinstance(c, type)]
    ):
        model, hooked = torch.load(path, weights_only=True), []
    model.pool2.register_forward_hook(
        lambda _, __, output: hooked.append(output.permute(0, 2, 3, 1))
    )
    with torch.no_grad():
        assert relative_error(model(torch.tensor(inputs)).numpy(), expected["fc8"]) < 1e-4
    assert relative_error(hooked[0].numpy(), expected["pool2"]) < 1e-4
    assert_carries_classes_and_preprocessing(model.metadata)


@pytest.mark.parametrize("kind", ["safetensors", "onnx"])
def test_an_export_round_trips_exactly(untrained, tmp_path, kind):
    call("export", "--checkpoint", untrained, "--format", kind, "--out", tmp_path / "net")
    call("import", f"--{kind}", tmp_path / "net", "--out", tmp_path / "back")
    before, after = alexnet_jax.load(untrained), alexnet_jax.load(tmp_path / "back")
    assert after.description == before.description
    assert jax.tree.all(jax.tree.map(np.array_equal, after.params, before.params))
    with pytest.raises(UserError, match="not empty"):
        call("import", f"--{kind}", tmp_path / "net", "--out", tmp_path / "back")


def assert_equals_torchvision(model, run, paths):
    import torch
    import torchvision

    modules = [*model.features, *model.classifier]
    places = {"conv1": 1, "pool1": 2, "conv2": 4, "pool2": 5, "conv3": 7, "conv4": 9, "conv5": 11}
    places |= {"pool5": 12, "fc6": 15, "fc7": 18, "fc8": 19}
    expected = {}
    for layer, place in places.items():
        modules[place].register_forward_hook(
            lambda _, __, y, layer=layer: expected.update({layer: y.movedim(1, -1).numpy().copy()})
        )
    transform = torchvision.models.AlexNet_Weights.IMAGENET1K_V1.transforms()
    with torch.no_grad():
        model.eval()(torch.stack([transform(Image.open(path).convert("RGB")) for path in paths]))
    for layer, actual in alexnet_jax.load(run).features(paths, list(places)).items():
        assert max(map(relative_error, actual, expected[layer])) < 1e-3, layer


def test_an_imported_net_gives_torchvisions_features_from_the_same_files(tmp_path):
    torch, torchvision = pytest.importorskip("torch"), pytest.importorskip("torchvision")
    torch.manual_seed(0)
    model = torchvision.models.alexnet()
    for weight in model.parameters():
        if weight.ndim > 1:
            torch.nn.init.kaiming_normal_(weight)
    torch.save(model.state_dict(), tmp_path / "alexnet.pth")
    call("import", "--torchvision", tmp_path / "alexnet.pth", "--out", tmp_path / "run")
    random, paths = np.random.default_rng(0), []
    for number, shape in enumerate([(375, 500), (501, 333), (100, 167), (1200, 1603)]):
        paths.append(tmp_path / f"{number}.jpg")
        Image.fromarray(random.integers(0, 256, (*shape, 3), np.uint8)).save(paths[-1])
    assert_equals_torchvision(model, tmp_path / "run", paths)
    about = json.loads((tmp_path / "run/run.json").read_text())
    assert about["classes"][0] == "n01440764" and about["names"]["n03888257"] == "parachute"


def test_importing_never_runs_code_and_names_what_is_wrong(tmp_path):
    torch = pytest.importorskip("torch")

    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    torch.save({"features.0.weight": Trap()}, tmp_path / "trap.pth")
    with pytest.raises(UserError, match="not a file of plain weights"):
        call("import", "--torchvision", tmp_path / "trap.pth", "--out", tmp_path / "run")
    safetensors.numpy.save_file({"layer1.weight": np.zeros(3)}, tmp_path / "other.safetensors")
    with pytest.raises(UserError, match="not torchvision's AlexNet"):
        call("import", "--torchvision", tmp_path / "other.safetensors", "--out", tmp_path / "run")
    assert not (tmp_path / "sprung").exists() and not (tmp_path / "run").exists()


def test_a_missing_extra_is_named(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UserError, match="the 'torch' extra"):
        call("export", "--checkpoint", run, "--format", "torch", "--out", tmp_path / "net")
    assert not list(tmp_path.iterdir())

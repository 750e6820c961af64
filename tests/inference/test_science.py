"""Exact stimuli, lesions, edits, controls, gradients and receptive fields."""

import dataclasses
import logging

import hypothesis
import jax
import numpy as np
import pytest
from hypothesis import strategies as st
from PIL import Image

import alexnet_jax as ax
from alexnet_jax import UserError
from alexnet_jax.data.images.decode import Framing
from alexnet_jax.data.preprocessing import Preprocessing
from alexnet_jax.inference import images as inputs
from alexnet_jax.inference import net as net_module
from alexnet_jax.inference.engine import Engine
from alexnet_jax.run.description import Description
from tests import making
from tests.making import call, relative_error

STIMULI = np.random.default_rng(0).random((3, 64, 64, 3), np.float32)


@pytest.fixture(scope="module")
def net(run):
    return ax.load(run)


def net_of(architecture, params, mean=(0.0,) * 3, std=(255.0,) * 3):
    preprocessing = Preprocessing(Framing(architecture.crop), mean, std)
    about = Description(architecture, tuple("abcde"[: architecture.classes]), {}, preprocessing)
    return ax.Net(about, 0, Engine(ax.AlexNet(architecture), preprocessing, params))


def normalised(net, pixels):
    return (pixels - net.description.preprocessing.mean) / net.description.preprocessing.std


@pytest.fixture(scope="module")
def twins():
    """The torchvision table at a tenth of its width, in both libraries."""
    torch = pytest.importorskip("torch")
    nn, table = torch.nn, ax.Architecture.from_table("torchvision", 5, 0.1, inverted_dropout=True)
    torch.manual_seed(0)
    layers = {}
    for number, sizes in enumerate(
        [
            (3, 6, 11, 4, 2),
            (6, 20, 5, 1, 2),
            (20, 38, 3, 1, 1),
            (38, 26, 3, 1, 1),
            (26, 26, 3, 1, 1),
        ],
        1,
    ):
        layers |= {f"conv{number}": nn.Conv2d(*sizes), f"relu{number}": nn.ReLU()}
        layers |= {f"pool{number}": nn.MaxPool2d(3, 2)} if number in (1, 2, 5) else {}
    layers |= {"flat": nn.Flatten(), "fc6": nn.Linear(936, 410), "relu6": nn.ReLU()}
    layers |= {"fc7": nn.Linear(410, 410), "relu7": nn.ReLU(), "fc8": nn.Linear(410, 5)}
    params = {}
    for name in table.layer_names:
        kernel = nn.init.kaiming_normal_(layers[name].weight).detach().numpy()
        kernel = kernel.reshape(410, 26, 6, 6) if name == "fc6" else kernel
        kernel = kernel.transpose(2, 3, 1, 0) if kernel.ndim == 4 else kernel.T
        kernel = kernel.reshape(-1, 410) if name == "fc6" else kernel
        params[name] = {"kernel": kernel, "bias": layers[name].bias.detach().numpy()}
    mean, std = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])

    def hooked(images, last, lesion):
        """The output of PyTorch's module `last`, and the input gradient of its sum of squares."""
        hooks = [
            layers[f"relu{name[-1]}"].register_forward_hook(
                lambda _, __, y, chosen=chosen: y.index_fill(1, torch.tensor(list(chosen)), 0)
            )
            for name, chosen in lesion.items()
        ]
        model = nn.Sequential(*list(layers.values())[: list(layers).index(last) + 1])
        images = torch.tensor(images, requires_grad=True)
        output = model(((images - mean) / std).permute(0, 3, 1, 2))
        output.square().sum().backward()
        for hook in hooks:
            hook.remove()
        return output.detach().movedim(1, -1).numpy(), images.grad.numpy()

    return net_of(table, params, *(tuple((255 * v).tolist()) for v in (mean, std))), hooked


@pytest.mark.parametrize(
    ("size", "layer", "module", "lesion"),
    [
        ((128, 300), "pool5", "pool5", {"conv2": range(3, 11), "conv5": [0]}),
        ((9, 41), "conv1", "relu1", {}),  # Too low for any later layer.
        ((224, 227), "fc8", "fc8", {"conv4": [1], "fc6": range(100)}),
    ],
)
def test_features_lesions_and_gradients_are_pytorchs(twins, size, layer, module, lesion):
    (net, hooked), images = twins, np.random.default_rng(0).random((2, *size, 3), np.float32)
    images[1, :, size[1] // 2 :] = 0.5  # On a plain background, pooling meets ties.
    expected, gradient = hooked(images, module, lesion)
    found = net.features(images, layer, fit="none", lesion=lesion)[layer]
    np.testing.assert_allclose(found, expected, atol=1e-4 * abs(expected).max())
    function = net.function(layer, lesion=lesion)
    slopes = jax.grad(lambda x: (function(x)[layer] ** 2).sum())(images)
    assert relative_error(slopes, gradient) < 1e-4


def test_a_faint_grating_arrives_as_it_was_given(net):
    grating = np.tile(0.5 + 1e-4 * np.sin(np.arange(90) * np.pi / 4), (50, 1))
    found = net.preprocess(grating, fit="none")
    np.testing.assert_allclose(found[0], normalised(net, 255 * grating[..., None]), atol=1e-6)
    assert np.ptp(net.preprocess(grating)[..., 0]) > 1e-4  # Scaled, but not rounded.


@pytest.mark.parametrize("resize", ["fast", "torchvision"])
@pytest.mark.parametrize("fit", ["crop", "pad", "stretch", "none"])
def test_floats_are_framed_as_bytes_are(fit, resize):
    pixels = np.asarray(making.picture(0, (200, 90)).convert("RGBA")).copy()
    pixels[:30, :, 3] = 99
    both, _ = inputs.decode_all([pixels, pixels / 255], Framing(40, resize, fit=fit))
    assert both.shape[1:3] == ((90, 200) if fit == "none" else (40, 40))
    np.testing.assert_allclose(both[0], both[1], atol=2 / 255)


def test_files_keep_their_size_too(net, tmp_path):
    making.picture(0, (300, 150)).save(path := tmp_path / "a.jpg")  # Large enough to be halved.
    expected = normalised(net, np.asarray(Image.open(path)))
    np.testing.assert_allclose(net.preprocess(path, fit="none")[0], expected, atol=0.05)
    padded = net.preprocess(path, fit="pad")[0]
    assert np.ptp(padded[:16, :, 0]) == 0 < np.ptp(padded[16, :, 0])


def test_sizes_may_differ_where_the_results_do_not(net):
    images = [STIMULI[0], STIMULI[1, :40], STIMULI[2]]
    found = net.features(images, "conv1", fit="none", pool="max")["conv1"]
    for row, image in zip(found, images, strict=True):
        assert (
            relative_error(row, net.function("conv1")(image[None])["conv1"].max((0, 1, 2))) < 1e-5
        )
    with pytest.raises(UserError, match="different sizes"):
        net.features(images, "conv1", fit="none", pool=None)


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (STIMULI * 255, {}, "from 0 to 1"),
        (STIMULI - 0.5, {}, "from 0 to 1"),
        (STIMULI * np.nan, {}, "from 0 to 1"),
        (STIMULI, {"fit": "zoom"}, "fit must be"),
        (STIMULI[:, :20], {"fit": "none"}, "20×64 pixels is too small to reach fc8"),
        (np.zeros((64, 300)), {"fit": "none"}, "does not fit fc6, which needs 64×64"),
        (np.zeros((4097, 4096), np.uint8), {"fit": "none"}, "at most 16,777,216 pixels"),
        (STIMULI, {"fit": "none", "ten_crop": True}, "rules out"),
        *(
            (STIMULI, {"lesion": lesion}, "a lesion")
            for lesion in (
                *({"pool1": 0}, {"conv1": 10}, {"conv1": [-1]}, {"conv1": 0.5}, {"conv1": "0"}),
                *({"conv1": np.ones(10, bool)}, {"conv1": [[0, 1]]}, {"conv1": range(10**12)}),
                *({"tower": 2}, "conv1", [], [None]),
            )
        ),
    ],
)
def test_what_cannot_be_meant_is_refused(net, images, options, message):
    with pytest.raises(UserError, match=message):
        net.probabilities(images, **options)


def test_a_lesion_comes_after_the_activation_and_a_tower_is_half_of_each_layer(net):
    intact = net.features(STIMULI, net.layers, fit="none", before_activation=True)
    before, after = (
        net.features(STIMULI, net.layers, fit="none", lesion={"tower": 1}, before_activation=flag)
        for flag in (True, False)
    )
    assert relative_error(before["conv1"], intact["conv1"]) < 1e-6 and after["fc8"].all()
    for layer in net.layers[:-1]:
        kept, lost = np.split(after[layer], 2, -1)
        assert kept.any() and not lost.any(), layer
    assert relative_error(after["pool2"][..., :13], intact["pool2"][..., :13]) < 1e-6


@pytest.mark.parametrize(
    ("layers", "lesions"),
    [
        (["fc8"], [{"conv5": 3}, {}, {"conv5": range(9), "fc7": range(50)}]),
        (["fc8"], [{"fc7": range(99)}, {"fc7": 7}]),
        (["pool2", "fc8"], [{"conv4": range(9)}, {"conv3": 2}]),
    ],
)
def test_a_list_of_lesions_is_each_in_turn(net, layers, lesions):
    found = net.features(STIMULI, layers, lesion=lesions)
    for place, lesion in enumerate(lesions):
        for layer, alone in net.features(STIMULI, layers, lesion=lesion).items():
            assert relative_error(found[layer][place], alone) < 1e-5
    assert relative_error(found["fc8"][0], found["fc8"][1]) > 1e-3


def test_neither_another_lesion_nor_other_weights_compile_anything(net, caplog):
    def run(first, second):
        net.with_params({}).probabilities(STIMULI, lesion=first)
        return net.probabilities(STIMULI, lesion=[second, {"conv5": 0}])

    expected = run({"conv1": 0}, {"conv5": 1})
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        found = run({"tower": 0, "fc7": range(9)}, {"conv5": range(20)})
        assert "Compiling" not in caplog.text
        jax.jit(lambda: 0)()
        assert "Compiling" in caplog.text
    np.testing.assert_allclose(found.sum(-1), np.ones((2, 3)), rtol=1e-5)
    np.testing.assert_array_equal(found[1], expected[1])


def test_evaluate_and_features_take_lesions_and_stacks(run, net, photos, tmp_path, monkeypatch):
    flags = "--lesion", "tower:0", "--lesion", "fc6:300-399", "--per-image", tmp_path / "each.csv"
    call("evaluate", "--checkpoint", run, "--data", photos, *flags)
    found = np.loadtxt(tmp_path / "each.csv", delimiter=",", skiprows=1, usecols=3)
    paths, lesion = sorted(photos.glob("val/*/*")), {"tower": 0, "fc6": range(300, 400)}
    assert found == pytest.approx(net.probabilities(paths, lesion=lesion).max(1), abs=1e-5)
    assert found != pytest.approx(net.probabilities(paths).max(1), abs=1e-3)

    monkeypatch.setattr(net_module, "BATCH_SIZE", 2)
    np.save(stack := tmp_path / "grey.npy", STIMULI[:, :40, :, :1])
    np.save(pickled := tmp_path / "objects.npy", np.array([{}]))
    flags = (
        "--fit",
        "none",
        "--lesion",
        "conv1:0-2,7",
        "--layers",
        "pool1",
        "--out",
        tmp_path / "out",
    )
    assert call("features", "--checkpoint", run, *flags, stack, pickled) == 1
    assert (tmp_path / "out/paths.txt").read_text().split() == [f"{stack}[{i}]" for i in range(3)]
    expected = net.function("pool1", lesion={"conv1": [0, 1, 2, 7]})(STIMULI[:, :40, :, :1])
    assert relative_error(np.load(tmp_path / "out/pool1.npy"), expected["pool1"]) < 1e-5
    np.testing.assert_array_equal(net.preprocess(stack), net.preprocess(np.load(stack)))


def test_edits_take_effect_and_are_saved(run, photos, tmp_path):
    net = ax.load(run)
    intact, kernel = net.probabilities(STIMULI), np.zeros((11, 11, 3, 10))
    blind = net.with_params({"conv1": {"kernel": kernel}})
    kernel[:] = 1  # The net has its own copy.
    expected = blind.probabilities(STIMULI)
    assert np.ptp(expected, axis=0).max() < 1e-6 < np.ptp(intact, axis=0).max()
    np.testing.assert_array_equal(net.probabilities(STIMULI), intact)

    net.params["conv1"]["kernel"] = np.zeros((11, 11, 3, 10))
    np.testing.assert_array_equal(net.probabilities(STIMULI), expected)
    with pytest.raises(TypeError, match="immutable"):
        net.params["conv1"]["kernel"][:] = 1

    net.save(saved := tmp_path / "saved")
    np.testing.assert_array_equal(ax.load(saved).probabilities(STIMULI), expected)
    with pytest.raises(UserError, match="trained on all"):
        making.evaluate(saved, photos / "train")
    with pytest.raises(UserError, match="not empty"):
        net.save(saved)
    for wrong in ({"conv1": {"bias": np.zeros(3)}}, {"conv9": {"bias": 0}}, {"conv1": kernel}):
        with pytest.raises(UserError, match="conv[19]"):
            net.with_params(wrong)


def test_log_spaced_checkpoints_begin_with_the_untrained_net_and_change_nothing(
    run, net, photos, tmp_path
):
    making.train(photos, tmp_path, {"keep_log_spaced": 3, "keep_checkpoints": 1, "max_steps": 6})
    making.train(photos, tmp_path, {"keep_checkpoints": 1})  # They outlast the setting.
    assert ax.saved_steps(tmp_path) == [0, 1, 2, 5, 8]
    np.testing.assert_array_equal(making.weights(tmp_path), making.weights(run))

    first, config = ax.load(tmp_path, 0), ax.load_config("default", making.TINY)
    same, other, configured = ax.untrained(net), ax.untrained(net, 3), ax.untrained(config)
    jax.tree.map(lambda *w: np.testing.assert_allclose(*w, rtol=1e-5), same.params, first.params)
    assert relative_error(same.probabilities(STIMULI), first.probabilities(STIMULI)) < 1e-5
    assert relative_error(configured.params["fc7"]["kernel"], first.params["fc7"]["kernel"]) < 1e-5
    assert relative_error(other.params["fc7"]["kernel"], first.params["fc7"]["kernel"]) > 1
    assert len(configured.classes) == 1000


@hypothesis.settings(max_examples=6)
@hypothesis.given(
    st.lists(
        st.builds(
            ax.Conv,
            st.just("c"),
            st.just(4),
            size=st.integers(2, 5),
            padding=st.tuples(st.integers(0, 2), st.integers(0, 2)),
            stride=st.integers(1, 2),
            lrn=st.booleans(),
            pool=st.booleans(),
            pool_padding=st.tuples(st.integers(0, 1), st.integers(0, 1)),
            pool_first=st.booleans(),
        ),
        min_size=2,
        max_size=2,
    ),
    st.integers(2, 3),
)
def test_a_receptive_field_is_the_support_of_the_gradient(convs, window):
    convs = [dataclasses.replace(conv, name=f"conv{n}") for n, conv in enumerate(convs, 1)]
    table = ax.Architecture("any", 2, convs, [ax.Dense("out", 2)], 96, pool_window=window)
    net = net_of(table, jax.tree.map(lambda w: np.full(w.shape, 0.1, "f4"), table.weight_shapes()))
    layer, slope = net.layers[-2], np.linspace(0.1, 0.9, 96, dtype="f4")[:, None, None]
    # A maximum passes on one pixel's gradient, so the light comes from one end and then the other.
    images = np.stack([slope * slope.swapaxes(0, 1), (slope * slope.swapaxes(0, 1))[::-1, ::-1]])
    function = net.function(layer)
    seen = jax.grad(lambda x: function(x)[layer][:, 2, 3].sum())(images).any((0, 3))
    size, stride, offset = net.receptive_field(layer)
    for place, found in zip((2, 3), np.nonzero(seen), strict=True):
        start = offset + place * stride
        assert (found.min(), found.max() + 1) == (max(0, start), min(96, start + size))


def test_no_gradient_leaks_out_of_a_receptive_field(net):
    function, (size, stride, offset) = net.function("conv2"), net.receptive_field("conv2")
    images = np.random.default_rng(0).random((2, 90, 90, 3), np.float32)
    seen = np.array(jax.grad(lambda x: function(x)["conv2"][:, 4, 4].sum())(images))
    inside = slice(offset + 4 * stride, offset + 4 * stride + size)
    assert np.count_nonzero(seen) == np.count_nonzero(seen[:, inside, inside]) > 0


def test_the_papers_receptive_fields_are_the_known_ones(net):
    sizes = {"conv1": 11, "lrn1": 11, "pool1": 19, "conv2": 51, "conv3": 99, "pool5": 195}
    assert {layer: net.receptive_field(layer).size for layer in sizes} == sizes
    assert net.receptive_field("conv5") == (163, 16, -64)

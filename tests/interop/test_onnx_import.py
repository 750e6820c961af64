import dataclasses
import json

import jax
import numpy as np
import onnx
import onnx.version_converter
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.sharding import PartitionSpec as P

import alexnet_jax
from alexnet_jax import UserError
from alexnet_jax.parallel.shardings import BATCH, param_specs
from alexnet_jax.run.importing import from_onnx
from tests import graphs, making
from tests.making import call, relative_error


def imported(model, folder, *flags):
    (folder / "net.onnx").write_bytes(model.SerializeToString())
    call("import", "--onnx", folder / "net.onnx", "--out", folder / "run", *flags)
    return alexnet_jax.load(folder / "run")


def by_onnx_runtime(model, rgb):
    """Every layer's output for one uint8 crop, fed as the model zoo prescribes."""
    runtime = pytest.importorskip("onnxruntime")
    layers = [node for node in model.graph.node if node.op_type in ("Relu", "LRN", "MaxPool")]
    layers.append([node for node in model.graph.node if node.op_type == "Gemm"][-1])
    names = [node.output[0] for node in layers]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    bgr = (rgb - np.float32([123.68, 116.779, 103.939]))[..., ::-1].transpose(2, 0, 1)
    session = runtime.InferenceSession(model.SerializeToString())
    probabilities, *outputs = session.run(None, {"data_0": bgr[None]})
    return probabilities, [np.moveaxis(output, 1, -1) for output in outputs]


def on_two_devices(net, images):
    def forward(params, images):
        x, maps = net.module.apply({"params": params}, images, method="convolutions")
        _, units = net.module.apply({"params": params}, x, method="fully_connected")
        return maps, jax.tree.map(lambda y: y[None], units)

    mesh = alexnet_jax.make_mesh(model=2, data=1)
    specs = (param_specs(net.params, mesh), BATCH)
    outputs = (P("data", None, None, "model"), P(("data", "model")))
    maps, units = jax.jit(jax.shard_map(forward, mesh=mesh, in_specs=specs, out_specs=outputs))(
        jax.device_get(net.params), images
    )
    return maps | {name: copies[1] for name, copies in units.items()}


@pytest.mark.parametrize(
    ("tiny", "caffenet"),
    [pytest.param(False, False, marks=pytest.mark.slow), (True, True)],
    ids=["bvlc", "caffenet"],
)
def test_every_layer_agrees_with_onnx_runtime_on_one_device_and_two(tmp_path, tiny, caffenet):
    model = graphs.bvlc(tiny, caffenet)
    if caffenet:  # As the zoo's newest files are, with dropout's ratio as an input.
        model = onnx.version_converter.convert_version(model, 12)
    net, size, crop = imported(model, tmp_path), *((73, 64) if tiny else (256, 224))
    image, start = np.random.default_rng(1).integers(0, 256, (size, size, 3), "u1"), size - crop
    probabilities, expected = by_onnx_runtime(
        model, image[start // 2 :, start // 2 :][:crop, :crop]
    )
    assert net.layers[1:3] == (["pool1", "lrn1"] if caffenet else ["lrn1", "pool1"])
    assert net.description.architecture.towers == 2 and len(net.layers) == 13
    for found in (net.features(image, net.layers), on_two_devices(net, net.preprocess(image))):
        for layer, theirs in zip(net.layers, expected, strict=True):
            assert abs(found[layer] - theirs).max() < 1e-4 * abs(theirs).max(), layer
    odds = np.exp(found["fc8"] - found["fc8"].max())
    assert relative_error(odds / odds.sum(), probabilities) < 1e-3
    assert net.classes[0] == "n01440764" and net.description.names["n03888257"] == "parachute"


@pytest.mark.slow
def test_gradients_cross_the_towers_edge_as_on_one_device(pretrained):
    net = alexnet_jax.load("pretrained:bvlc")
    table = dataclasses.replace(net.description.architecture, lrn=alexnet_jax.LRN(1, 5, 1e-3))
    images, key, moved = net.preprocess([making.picture(0)]), jax.random.key(0), []
    before = jax.device_get(net.params)
    for towers in (1, 2):
        mesh = alexnet_jax.make_mesh(model=towers, data=1)
        state = alexnet_jax.create_state(
            alexnet_jax.AlexNet(table), optax.sgd(1.0), mesh, key, before
        )
        state, _ = alexnet_jax.train_step(state, images, np.array([3]), key)
        moved.append(np.asarray(state.params["conv1"]["kernel"]) - before["conv1"]["kernel"])
    assert relative_error(*moved) < 1e-3


def set_attribute(node, name, value):
    kept = [attribute for attribute in node.attribute if attribute.name != name]
    del node.attribute[:]
    node.attribute.extend([*kept, onnx.helper.make_attribute(name, value)])


def without_lrn(graph):
    graph.node[7].input[0] = graph.node[6].input[0]
    del graph.node[6]


def outside(graph):
    (tensor,) = (tensor for tensor in graph.initializer if tensor.name == "conv2_w_0")
    onnx.external_data_helper.set_external_data(tensor, "weights.bin")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda g: setattr(g.node[3], "op_type", "AveragePool"), "AveragePool node 'n3'"),
        (lambda g: set_attribute(g.node[8], "dilations", [2, 2]), "'n8' has dilations"),
        (lambda g: set_attribute(g.node[6], "alpha", 0.5), "'n6' differs .* lrn"),
        (lambda g: set_attribute(g.node[7], "strides", [1, 1]), "'n7' does not have a stride"),
        (lambda g: set_attribute(g.node[19], "alpha", 2.0), "'n19' has alpha"),
        (lambda g: g.node[10].input.__setitem__(0, "r7"), "'n10' does not read"),
        (without_lrn, "'n4' begins a layer unlike"),
        (outside, "'n4' has no values inside the file"),
    ],
)
def test_any_other_graph_is_refused_by_naming_the_node(tmp_path, edit, message):
    edit((model := graphs.bvlc(tiny=True)).graph)
    with pytest.raises(UserError, match=message):
        imported(model, tmp_path)
    assert not (tmp_path / "run").exists()


def test_a_damaged_file_is_read_or_refused_in_a_line(tmp_path):
    whole = graphs.bvlc(tiny=True).SerializeToString()

    @settings(max_examples=150)
    @given(st.integers(0, 2200), st.integers(0, 255), st.booleans())
    def check(place, byte, cut):
        rest = b"" if cut else bytes([byte]) + whole[place + 1 :]
        (tmp_path / "net.onnx").write_bytes(whole[:place] + rest)
        try:
            description, params = from_onnx.read(tmp_path / "net.onnx")
        except UserError as error:
            assert "\n" not in str(error)
        else:
            shapes = jax.tree.map(np.shape, description.architecture.weight_shapes())
            assert not cut and jax.tree.map(np.shape, params) == shapes

    check()


def test_an_export_of_0_1_0_comes_back_and_an_edited_one_is_refused(run, tmp_path):
    call("export", "--checkpoint", run, "--format", "onnx", "--out", tmp_path / "export")
    model = onnx.load(tmp_path / "export")
    set_attribute(model.graph.node[0], "pads", [1, 1, 2, 2])
    with pytest.raises(UserError, match="no longer the net that was exported"):
        imported(model, tmp_path)
    model = onnx.load(tmp_path / "export")
    kept = {p.key: p.value for p in model.metadata_props if p.key != "alexnet_jax"}
    onnx.helper.set_model_props(model, kept)
    net, picture = imported(model, tmp_path), making.picture(0)
    assert list(net.classes) == json.loads(kept["classes"])
    expected = alexnet_jax.load(run).probabilities(picture)
    assert relative_error(net.probabilities(picture), expected) < 1e-5

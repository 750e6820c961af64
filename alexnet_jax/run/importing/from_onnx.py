"""BVLC's AlexNet and CaffeNet as the ONNX model zoo has them, and our own exports."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from alexnet_jax.data.images.decode import Framing
from alexnet_jax.data.preprocessing import Preprocessing
from alexnet_jax.errors import UserError
from alexnet_jax.model.alexnet import Params
from alexnet_jax.model.tables import TABLES, Architecture, Conv
from alexnet_jax.run.description import Description
from alexnet_jax.run.importing import exported
from alexnet_jax.run.importing.classes import classes_and_names
from alexnet_jax.run.importing.layout import from_channels_first, groups
from alexnet_jax.run.importing.onnx_graph import Reader

_CAFFE_MEAN = (123.68, 116.779, 103.939)  # In RGB order.


def read(path: Path, class_file: Path | None = None) -> tuple[Description, Params]:
    if path.stat().st_size > onnx.checker.MAXIMUM_PROTOBUF:
        raise UserError(f"{path} is larger than the 2 GB that an ONNX file can be")
    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
        graph = Reader(model.graph, path)
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        if not (ours := model.producer_name == "alexnet-jax"):
            description = _caffe(graph, class_file)
        elif exported.KEY in metadata:
            description = exported.description_in(metadata, path)
        else:
            description = _export_of_0_1_0(graph.architecture, metadata)
    except (DecodeError, ValueError, TypeError, KeyError) as error:
        raise UserError(f"{path} cannot be read as ONNX: {error!r}") from error
    if ours and class_file:
        raise UserError(f"--classes is not for {path}: an exported net has its own")
    net, found = description.architecture, graph.architecture
    if _function(net) != _function(found) or len(description.classes) != net.classes:
        raise UserError(f"the graph in {path} is no longer the net that was exported")
    params = from_channels_first(net, graph.params)
    if not ours:  # Caffe's images are BGR.
        first = params[net.convs[0].name]
        first["kernel"] = np.ascontiguousarray(first["kernel"][:, :, ::-1])
    return description, params


def _caffe(graph: Reader, class_file: Path | None) -> Description:
    """A graph does not say how its input is made, so only the layers of these two will do."""
    net, paper = graph.architecture, TABLES["paper"]

    def plans(net: Architecture) -> list[Any]:
        convs = [(c.size, c.stride, groups(net, c), c.lrn, c.pool) for c in net.convs]
        return convs + [dense is net.denses[-1] for dense in net.denses]

    for name, plan, expected in zip(net.layer_names, plans(net), plans(paper), strict=False):
        if plan != expected:
            graph.refuse(graph.nodes[name], "begins a layer unlike BVLC AlexNet's and CaffeNet's")
    size = 256 if net.crop == 227 else round(net.crop * 256 / 224)
    return Description(
        replace(net, name="caffenet" if net.convs[0].pool_first else "bvlc"),
        *classes_and_names(net.classes, class_file),
        Preprocessing(Framing(size), _CAFFE_MEAN, (1.0,) * 3),
    )


def _export_of_0_1_0(net: Architecture, metadata: dict[str, str]) -> Description:
    classes, names, steps = (json.loads(metadata[k]) for k in ("classes", "names", "preprocessing"))
    framing = Framing(steps["size"], legacy=True)
    preprocessing = Preprocessing(framing, tuple(steps["mean"]), tuple(steps["std"]))
    return Description(net, tuple(classes), names, preprocessing)


def _function(net: Architecture) -> list[Any]:
    """What an exported graph shows of a table: not its dropout, nor the fields that go unused."""

    def stages(conv: Conv) -> list[Any]:
        towers = 1 if net.lrn_across_towers else net.towers
        lrn = (towers, *(f"{value:.3g}" for value in vars(net.lrn).values()))
        return [lrn if s == "lrn" else (net.pool_window, conv.pool_padding) for s in conv.stages]

    convs = [(conv.padding, conv.stride, stages(conv)) for conv in net.convs]
    return [net.crop, net.activation, net.weight_shapes(), convs]

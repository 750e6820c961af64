"""A net as an ONNX graph from `images` [N, 3, crop, crop] to `logits` [N, classes]."""

from pathlib import Path
from typing import Any

import onnx

from alexnet_jax.interop.metadata import metadata
from alexnet_jax.model.alexnet import Params
from alexnet_jax.model.tables import Conv
from alexnet_jax.ops.pool import STRIDE
from alexnet_jax.run.description import Description
from alexnet_jax.run.importing.layout import groups, to_channels_first

_OPSET, _IR_VERSION = 17, 8


def write(description: Description, params: Params, path: Path) -> None:
    net, helper, nodes = description.architecture, onnx.helper, []
    activation = net.activation.capitalize()

    def node(op: str, inputs: list[str], output: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op, inputs, [output], output, **attributes))
        return output

    def lrn(x: str, name: str) -> str:
        """ONNX divides alpha by n, and knows nothing of towers."""
        c = net.lrn
        constants = {
            "size": c.n,
            "alpha": float(c.alpha * c.n),
            "beta": float(c.beta),
            "bias": float(c.k),
        }
        if net.lrn_across_towers:
            return node("LRN", [x], name, **constants)
        parts = [f"{name}_input{tower}" for tower in range(net.towers)]
        nodes.append(helper.make_node("Split", [x], parts, f"{name}_split", axis=1))
        towers = [
            node("LRN", [part], f"{name}_tower{i}", **constants) for i, part in enumerate(parts)
        ]
        return node("Concat", towers, name, axis=1)

    def pool(x: str, name: str, conv: Conv) -> str:
        window, pads = [net.pool_window] * 2, _pads(*conv.pool_padding)
        return node("MaxPool", [x], name, kernel_shape=window, strides=[STRIDE] * 2, pads=pads)

    x = "images"
    for number, conv in enumerate(net.convs, 1):
        x = node(
            "Conv",
            [x, f"{conv.name}.kernel", f"{conv.name}.bias"],
            f"{conv.name}_pre",
            strides=[conv.stride] * 2,
            pads=_pads(*conv.padding),
            group=groups(net, conv),
        )
        x = node(activation, [x], conv.name)
        for stage in conv.stages:
            x = lrn(x, f"lrn{number}") if stage == "lrn" else pool(x, f"pool{number}", conv)
    x = node("Flatten", [x], "flat")
    for dense in net.denses:
        last = dense is net.denses[-1]
        output = "logits" if last else f"{dense.name}_pre"
        x = node("Gemm", [x, f"{dense.name}.kernel", f"{dense.name}.bias"], output, transB=1)
        x = x if last else node(activation, [x], dense.name)

    weights = [
        onnx.numpy_helper.from_array(array, f"{layer}.{name}")
        for layer, pair in to_channels_first(net, params).items()
        for name, array in pair.items()
    ]
    images = helper.make_tensor_value_info(
        "images", onnx.TensorProto.FLOAT, ["batch", 3, net.crop, net.crop]
    )
    logits = helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch", net.classes])
    model = helper.make_model(
        helper.make_graph(nodes, f"alexnet-{net.name}", [images], [logits], weights),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="alexnet-jax",
    )
    helper.set_model_props(model, metadata(description))
    path.write_bytes(model.SerializeToString())


def _pads(before: int, after: int) -> list[int]:
    return [before, before, after, after]

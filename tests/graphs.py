"""BVLC's own ONNX graph, which the `onnx` package ships without its weights, with seeded ones."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

_SHRUNK = {96: 8, 48: 4, 256: 16, 384: 24, 192: 12, 4096: 32, 9216: 16}


def bvlc(tiny=False, caffenet=False):
    """`tiny` has few kernels and 64-pixel crops, and `caffenet` pools before each LRN."""
    model = onnx.load(
        Path(onnx.__file__).parent / "backend/test/data/light/light_bvlc_alexnet.onnx"
    )
    graph, random, model.ir_version = model.graph, np.random.default_rng(0), 7
    shapes = {tensor.name: numpy_helper.to_array(tensor).tolist() for tensor in graph.initializer}
    del graph.initializer[:], graph.input[1:]
    for name, shape in shapes.items():
        shape = [_SHRUNK.get(side, side) for side in shape] if tiny else shape
        values = np.array(shape)
        if name.endswith("__SHAPE"):
            spread = (2 / np.prod(shape[1:])) ** 0.5 / (50 if name.startswith("fc8_w") else 1)
            values = random.standard_normal(shape, np.float32) * float(spread)
        graph.initializer.append(numpy_helper.from_array(values, name.removesuffix("__SHAPE")))
    while graph.node[0].op_type == "ConstantOfShape":
        del graph.node[0]
    for side in graph.input[0].type.tensor_type.shape.dim[2:] if tiny else ():
        side.dim_value = 64
    for place in (2, 6) if caffenet else ():
        lrn, pool = graph.node[place : place + 2]
        lrn.op_type, pool.op_type = pool.op_type, lrn.op_type
        attributes = list(lrn.attribute), list(pool.attribute)
        for node, others in zip((pool, lrn), attributes, strict=True):
            del node.attribute[:]
            node.attribute.extend(others)
    return model

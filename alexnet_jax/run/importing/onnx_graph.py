"""An ONNX graph as a table of layers. It has to be one chain, of nodes that a table can express."""

import collections
import dataclasses
import math
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import onnx

from alexnet_jax.errors import UserError
from alexnet_jax.model.alexnet import Params
from alexnet_jax.model.tables import ACTIVATIONS, Architecture, Conv, Dense
from alexnet_jax.ops.lrn import LRN
from alexnet_jax.ops.pool import STRIDE


class Reader:
    """Reads the nodes in order, each method taking those of one part of the net.

    Attributes:
        architecture: With inverted dropout, which is ONNX's.
        params: Channels first, as the graph has them.
        nodes: For each layer, the node that holds its weights.
    """

    def __init__(self, graph: Any, path: Path) -> None:
        self.params: Params = {}
        self.nodes: dict[str, Any] = {}
        self._path, self._fields = path, dict[str, Any]()
        self._tensors = {tensor.name: tensor for tensor in graph.initializer}
        self._left = collections.deque[Any]()
        for node in graph.node:
            if node.op_type == "Constant" and node.output and node.attribute:
                self._tensors[node.output[0]] = node.attribute[0].t
            else:
                self._left.append(node)

        inputs = [value for value in graph.input if value.name not in self._tensors]
        shapes = [[side.dim_value for side in x.type.tensor_type.shape.dim][1:] for x in inputs]
        crop = shapes[0][-1] if shapes and shapes[0] else 0
        if shapes != [[3, crop, crop]] or not crop:
            raise UserError(f"{path} is no AlexNet: its one input must be [N, 3, side, side]")
        self._value, self._channels, self._side = inputs[0].name, 3, crop

        convs = [self._conv(1)]
        while self._next_is("Conv"):
            convs.append(self._conv(len(convs) + 1))
        self._flatten()
        denses = [self._dense(len(convs) + 1)]
        while self._next_is("Relu", "Tanh"):
            self._activation()
            denses.append(self._dense(len(convs) + len(denses) + 1))
        if self._next_is("Softmax"):
            self._take("Softmax", axis=(1, -1))
        if self._left:
            self.refuse(self._left[0], "comes after the logits")
        if [output.name for output in graph.output] != [self._value]:
            self.refuse(self._node, "is the last, but does not give the graph's one output")

        towers = self._fields.setdefault("towers", 1)
        convs[1:] = [
            dataclasses.replace(conv, cross_connected=conv.cross_connected and towers > 1)
            for conv in convs[1:]
        ]
        self.architecture = Architecture(
            "onnx",
            convs=tuple(convs),
            denses=tuple(denses),
            crop=crop,
            inverted_dropout=True,
            **self._fields,
        )

    def refuse(self, node: Any, why: str) -> NoReturn:
        name = node.name or "".join(node.output[:1])
        raise UserError(f"cannot import {self._path}: the {node.op_type} node {name!r} {why}")

    def _conv(self, number: int) -> Conv:
        given = self._take("Conv", auto_pad=(b"NOTSET",), dilations=([1, 1],))
        groups, (kernel, name) = given.get("group", 1), self._weights(f"conv{number}", 4)
        kernels, reads, size, width = kernel.shape
        if size != width or reads * groups != self._channels or (number == 1 and groups > 1):
            self.refuse(self._node, f"has kernels {list(kernel.shape)} in {groups} groups")
        if groups > 1:
            self._agree(towers=groups)
        stride, padding = self._square(given, "strides", [1, 1]), self._padding(given)
        conv = Conv(name, kernels, size, padding, stride, number > 1 and groups == 1)
        self._channels, self._side = kernels, (self._side + sum(padding) - size) // stride + 1
        self._activation()
        while True:
            if self._next_is("LRN", "Split") and not conv.lrn:
                self._lrn()
                conv = dataclasses.replace(conv, lrn=True, pool_first=conv.pool)
            elif self._next_is("MaxPool") and not conv.pool:
                conv = dataclasses.replace(conv, pool=True, pool_padding=self._pool())
            else:
                return conv

    def _activation(self) -> None:
        self._take(*map(str.capitalize, ACTIVATIONS))
        self._agree(activation=self._node.op_type.lower())

    def _lrn(self) -> None:
        """One node across all towers; or, in our exports, a Split, one for each, and a Concat."""
        parts, split = [self._value], self._next_is("Split")
        if split:
            if "split" in self._take("Split", axis=(1,)) or len(self._node.input) > 1:
                self.refuse(self._node, "does not make equal towers")
            parts = list(self._node.output)
            self._agree(towers=len(parts))
        self._agree(lrn_across_towers=not split)
        outputs = []
        for part in parts:
            self._value = part
            given = {"alpha": 1e-4, "beta": 0.75, "bias": 1.0, "size": 0} | self._take("LRN")
            if (n := int(given["size"])) % 2 == 0 or n < 0:
                self.refuse(self._node, "has no odd size")
            # ONNX divides alpha by n, and the paper does not.
            k, alpha, beta = map(_decimal, (given["bias"], given["alpha"] / n, given["beta"]))
            self._agree(lrn=LRN(k, n, alpha, beta))
            outputs.append(self._value)
        if split:
            self._value = outputs[0]
            self._take("Concat", axis=(1,))
            if list(self._node.input) != outputs:
                self.refuse(self._node, "does not join the towers in order")

    def _pool(self) -> tuple[int, int]:
        given = self._take("MaxPool", auto_pad=(b"NOTSET",), dilations=([1, 1],))
        if given.get("strides") != [STRIDE] * 2:
            self.refuse(self._node, f"does not have a stride of {STRIDE}")
        window, (before, after) = self._square(given, "kernel_shape", []), self._padding(given)
        self._agree(pool_window=window)
        spare = (self._side + before + after - window) % STRIDE
        after += spare * given.get("ceil_mode", 0)
        self._side = (self._side + before + after - window) // STRIDE + 1
        return before, after

    def _flatten(self) -> None:
        self._channels *= self._side**2
        given = self._take("Flatten", "Reshape", axis=(1,))
        if self._node.op_type == "Reshape":
            shape = given.get("shape") or self._constant(1).ravel().tolist()
            if shape[1:] not in ([self._channels], [-1]):
                self.refuse(self._node, f"makes {shape}, not {self._channels} values an image")

    def _dense(self, number: int) -> Dense:
        if drops := self._next_is("Dropout"):
            ratio = self._take("Dropout").get("ratio", 0.5)
            ratio = self._constant(1).sum() if any(self._node.input[1:2]) else ratio
            self._agree(dropout=_decimal(ratio))
        given = self._take("Gemm", alpha=(1,), beta=(1,), transA=(0,))
        kernel, name = self._weights(f"fc{number}", 2, transposed=not given.get("transB"))
        if kernel.shape[1] != self._channels:
            self.refuse(self._node, f"reads {kernel.shape[1]} values, but gets {self._channels}")
        self._channels = len(kernel)
        return Dense(name, len(kernel), drops)

    def _next_is(self, *kinds: str) -> bool:
        return bool(self._left) and self._left[0].op_type in kinds

    def _take(self, *kinds: str, **allowed: tuple[Any, ...]) -> dict[str, Any]:
        """Moves on to the next node, which reads the last one's output; returns its attributes."""
        if not self._left:
            raise UserError(f"{self._path} is no AlexNet: it ends before a {kinds[0]} node")
        self._node = node = self._left.popleft()
        if node.op_type not in kinds or node.domain not in ("", "ai.onnx"):
            self.refuse(node, f"stands where an AlexNet has {' or '.join(kinds)}")
        if node.input[:1] != [self._value] or not node.output:
            self.refuse(node, "does not read the node before it")
        given = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
        for name, values in allowed.items():
            if given.get(name, values[0]) not in values:
                self.refuse(node, f"has {name}={given[name]}")
        self._value = node.output[0]
        return given

    def _agree(self, **fields: Any) -> None:
        """A table has one value of each of these for all its layers."""
        for name, value in fields.items():
            if self._fields.setdefault(name, value) != value:
                self.refuse(self._node, f"differs from the layers before it in its {name}")

    def _square(self, given: dict[str, Any], name: str, default: list[int]) -> int:
        sides = given.get(name, default)
        if len(sides) != 2 or sides[0] != sides[1] or sides[0] < 1:
            self.refuse(self._node, f"has {name}={sides}")
        return int(sides[0])

    def _padding(self, given: dict[str, Any]) -> tuple[int, int]:
        pads = given.get("pads", [0] * 4)
        if len(pads) != 4 or pads[::2] != pads[1::2]:
            self.refuse(self._node, f"has pads={pads}")
        return pads[0], pads[2]

    def _constant(self, place: int) -> np.ndarray:
        """An input's values. A graph may name any file to hold them, so none is opened."""
        tensor = self._tensors.get("".join(self._node.input[place : place + 1]))
        if tensor is None or onnx.external_data_helper.uses_external_data(tensor):
            self.refuse(self._node, f"has no values inside the file for its input {place}")
        return np.asarray(onnx.numpy_helper.to_array(tensor))

    def _weights(self, name: str, axes: int, transposed: bool = False) -> tuple[np.ndarray, str]:
        """Returns the kernel and the layer's name: `name`, unless one of our exports gives it."""
        kernel, bias = self._constant(1), self._constant(2)
        kernel = kernel.T if transposed else kernel
        if kernel.ndim != axes or bias.size != len(kernel) or kernel.dtype.kind != "f":
            self.refuse(self._node, f"has {kernel.dtype} {kernel.shape} with biases {bias.shape}")
        if not math.isfinite(kernel.sum(dtype=float) + bias.sum(dtype=float)):
            self.refuse(self._node, "has weights that are not finite")
        if self._node.input[1].endswith(".kernel"):
            name = self._node.input[1].removesuffix(".kernel")
        kernel, bias = (np.asarray(w, np.float32) for w in (kernel, bias.ravel()))
        self.params[name], self.nodes[name] = {"kernel": kernel, "bias": bias}, self._node
        return kernel, name


def _decimal(value: float) -> float:
    """The number that was meant, before it was rounded to float32."""
    return float(f"{value:.6g}")

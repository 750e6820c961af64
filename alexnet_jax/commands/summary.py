"""`alexnet summary`"""

import argparse
import math

import jax

from alexnet_jax.config import check, load_config
from alexnet_jax.model.tables import Architecture, Conv, Shapes
from alexnet_jax.model.traffic import all_reduce_bytes, bytes_sent
from alexnet_jax.parallel.axes import EVERY, MODEL, Split
from alexnet_jax.parallel.mesh import planned_split
from alexnet_jax.training.describe import architecture_of, precision_of

_ROW = "{:<7}{:<18}{:<13}{:<13}{:>12}{:>15}{:>13}"


def run(args: argparse.Namespace) -> int:
    config = load_config(args.config, args.overrides)
    check(config)
    net, platform = architecture_of(config, args.classes), jax.default_backend()
    # A mesh that is given in full is described whether or not this machine has it.
    devices = None if platform == "cpu" or config.mesh.data else jax.device_count()
    split = planned_split(
        config.mesh.data, config.mesh.model, net.towers, config.batch_size, devices
    )
    precision = precision_of(config, platform)
    print(f"{net.name}: {net.classes} classes, {net.crop}x{net.crop} input, {precision}")
    print(f"Mesh: {split.data} x {split.model} (data x model), batch {config.batch_size}\n")

    print(
        _ROW.format(
            "Layer", "Kernel", "Reads", "Output", "Parameters", "Multiply-adds", "On a device"
        )
    )
    counts = [_counts(shapes, split) for shapes in net.shapes()]
    for shapes, numbers in zip(net.shapes(), counts, strict=True):
        kernel, output = ("x".join(map(str, shape)) for shape in (shapes.kernel, shapes.output))
        print(
            _ROW.format(
                shapes.layer.name, kernel, _reads(shapes, net), output, *map("{:,}".format, numbers)
            )
        )
    print(
        _ROW.format(
            "Total", "", "", "", *(f"{sum(column):,}" for column in zip(*counts, strict=True))
        )
    )

    sent = bytes_sent(net, split, config.batch_size, 4 if precision == "float32" else 2)
    print("\nBytes that a device sends in a step, forwards and backwards:")
    plain = all_reduce_bytes(net.parameter_count, split.size(EVERY))
    for what, count in (
        *sent.items(),
        ("Total", sum(sent.values())),
        ("Plain data parallelism", plain),
    ):
        print(f"  {what:<26}{count:>13,}")
    return 0


def _counts(shapes: Shapes, split: Split) -> tuple[int, int, int]:
    """Parameters, multiply-adds an image, and parameters on one device."""
    *inputs, outputs = shapes.kernel
    here = split.share(outputs, MODEL if isinstance(shapes.layer, Conv) else EVERY)
    fan_in = math.prod(inputs)
    return (fan_in + 1) * outputs, fan_in * math.prod(shapes.before_pool), (fan_in + 1) * here


def _reads(shapes: Shapes, net: Architecture) -> str:
    if shapes.layer is net.convs[0]:
        return "the image"
    if net.towers == 1:
        return "everything"
    return (
        "own tower"
        if isinstance(shapes.layer, Conv) and not shapes.layer.cross_connected
        else "both towers"
    )

"""`alexnet summary`"""

import argparse
import math

import jax
from jax.sharding import AbstractMesh

from alexnet_jax.commands.traffic import all_reduce_bytes, bytes_sent, share_of
from alexnet_jax.config import load_config
from alexnet_jax.model.tables import Architecture, Conv, Shapes
from alexnet_jax.parallel.axes import BOTH_AXES
from alexnet_jax.parallel.mesh import mesh_shape
from alexnet_jax.training.settings import Settings

_ROW = "{:<7}{:<18}{:<13}{:<13}{:>12}{:>15}{:>13}"


def run(args: argparse.Namespace) -> int:
    settings = Settings.of(load_config(args.config, args.overrides))
    net, batch_size = settings.architecture.with_classes(args.classes), settings.batch_size
    # A mesh that is given in full is described whether or not this machine has it.
    devices = None if jax.default_backend() == "cpu" or settings.mesh[1] else jax.device_count()
    model, data = mesh_shape(*settings.mesh, net.towers, batch_size, devices)
    mesh = AbstractMesh((data, model), BOTH_AXES)
    precision = settings.model(net).dtype if settings.precision == "auto" else settings.precision
    print(f"{net.name}: {net.classes} classes, {net.crop}x{net.crop} input, {precision}")
    print(f"Mesh: {data} x {model} (data x model), batch {batch_size}\n")

    print(
        _ROW.format(
            "Layer", "Kernel", "Reads", "Output", "Parameters", "Multiply-adds", "On a device"
        )
    )
    counts = [_counts(shapes, mesh) for shapes in net.shapes()]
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

    sent = bytes_sent(net, mesh, batch_size, 4 if precision == "float32" else 2)
    print("\nBytes that a device sends in a step, forwards and backwards:")
    plain = all_reduce_bytes(net.parameter_count, mesh.size)
    for what, count in (
        *sent.items(),
        ("Total", sum(sent.values())),
        ("Plain data parallelism", plain),
    ):
        print(f"  {what:<30}{count:>13,}")
    return 0


def _counts(shapes: Shapes, mesh: AbstractMesh) -> tuple[int, int, int]:
    """Parameters, multiply-adds an image, and parameters on one device."""
    *inputs, outputs = shapes.kernel
    here = outputs // share_of(shapes, mesh)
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
        else f"{'both' if net.towers == 2 else 'all'} towers"
    )

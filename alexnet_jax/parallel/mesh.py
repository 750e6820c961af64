"""Making the mesh: towers along `model`, the batch along `data`."""

import contextlib
import math
import os
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from alexnet_jax.errors import UserError
from alexnet_jax.parallel import hosts
from alexnet_jax.parallel.axes import BOTH_AXES

MAX_CPU_DEVICES = 64


def make_mesh(model: int = 1, data: int = 1) -> Mesh:
    """A grid of devices, of which `model` share the towers and `data` share the batch.

    A CPU is divided into as many devices as that takes, if JAX has not started yet.
    """
    if min(model, data) < 1:
        raise UserError(f"a mesh needs at least one device each way, not {data} x {model}")
    provide_cpu_devices(size := data * model)
    devices = jax.devices()
    if size > len(devices) or (jax.process_count() > 1 and size < len(devices)):
        raise UserError(
            f"the mesh of {data} x {model} (data x model) needs {size} devices, "
            f"but there are {len(devices)} ({devices[0].platform})"
        )
    # Neighbours in JAX's order share a host, and the towers exchange the most.
    return Mesh(np.array(devices[:size]).reshape(data, model), BOTH_AXES)


def fitted_mesh(model: int, data: int, towers: int, batch_size: int) -> Mesh:
    """Like `make_mesh`, but an axis of size 0 is fitted to the net and the hardware."""
    provide_cpu_devices(math.prod(mesh_shape(model, data, towers, batch_size, None)))
    try:
        backend = jax.default_backend()
    except (RuntimeError, AssertionError) as error:  # With no NVIDIA driver, JAX only asserts.
        reason = str(error) or f"JAX_PLATFORMS is {jax.config.jax_platforms}, but there is no GPU"
        raise UserError(f"JAX found no device to train on: {reason}") from error
    # CPU devices are made to order, so more of them is not more hardware.
    to_order = backend == "cpu" and jax.process_count() == 1 < jax.device_count()
    return make_mesh(
        *mesh_shape(model, data, towers, batch_size, None if to_order else jax.device_count())
    )


def mesh_shape(
    model: int, data: int, towers: int, batch_size: int, devices: int | None
) -> tuple[int, int]:
    """(model, data) on `devices` accelerators or, with None, on a CPU."""
    if towers == 1 and model > 1:  # Nothing to put side by side: those devices share the batch.
        model, data = 0, data * model
    if model and towers % model:
        raise UserError(f"mesh.model is {model}, which does not divide {towers} towers")
    if devices is None:
        devices = (data or 1) * (model or towers) if data or model else 2
    model = model or _largest_divisor(towers, devices // (data or 1))
    data = data or _largest_divisor(batch_size, devices // model)
    if batch_size % data:
        raise UserError(
            f"batch_size {batch_size} is not divisible by the mesh's {data} data devices"
        )
    return model, data


def provide_cpu_devices(count: int) -> None:
    """Asks for so many in all processes together, unless the user has chosen or JAX has started."""
    chosen = jax.config.jax_num_cpu_devices > 0 or "device_count" in os.environ.get("XLA_FLAGS", "")
    if not chosen and (processes := hosts.known_process_count()):
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", min(-(-count // processes), MAX_CPU_DEVICES))


def accelerates_bfloat16(device: Any) -> bool:
    """NVIDIA's GPUs have it from compute capability 8.0, so a V100 or a T4 lacks it."""
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    return device.platform != "cpu" and not (major.isdecimal() and int(major) < 8)


def _largest_divisor(number: int, most: int) -> int:
    return max(n for n in range(1, max(1, most) + 1) if number % n == 0)

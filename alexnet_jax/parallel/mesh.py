"""Choosing the mesh: towers along `model`, the batch along `data`."""

import contextlib
import os
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from alexnet_jax.errors import UserError
from alexnet_jax.parallel.axes import DATA, MODEL, Split

MAX_CPU_DEVICES = 64


def make_mesh(data: int, model: int, towers: int, batch_size: int, processes: int = 1) -> Mesh:
    """Lays the devices out as asked. An axis of size 0 is fitted to the hardware."""
    _provide_cpu_devices(planned_split(data, model, towers, batch_size, None), processes)
    devices = jax.devices()
    # CPU devices are made to order, so more of them is not more hardware.
    made_to_order = devices[0].platform == "cpu" and processes == 1 and len(devices) > 1
    split = planned_split(data, model, towers, batch_size, None if made_to_order else len(devices))
    size = split.data * split.model
    if size > len(devices) or (processes > 1 and size < len(devices)):
        raise UserError(
            f"the mesh of {split.data} x {split.model} (data x model) needs {size} devices, "
            f"but there are {len(devices)} ({devices[0].platform})"
        )
    # Neighbours in JAX's order share a host, and the towers exchange the most.
    return Mesh(np.array(devices[:size]).reshape(split.data, split.model), (DATA, MODEL))


def inference_devices() -> list[Any]:
    """One accelerator; or two CPU devices if they can be had, which keep the cores busier."""
    _provide_cpu_devices(Split(model=2), 1)
    devices = jax.local_devices()
    return devices[: 2 if devices[0].platform == "cpu" else 1]


def planned_split(
    data: int, model: int, towers: int, batch_size: int, devices: int | None
) -> Split:
    """The mesh's shape on `devices` accelerators or, with None, on a CPU."""
    if model > 2:
        raise UserError(f"mesh.model is {model}, but there are at most two towers: use mesh.data")
    if towers == 1 and model == 2:  # Nothing to put side by side: both devices share the batch.
        data, model = 2 * data, 0
    if devices is None:
        devices = (data or 1) * (model or towers) if data or model else 2
    model = model or (towers if devices // (data or 1) >= towers else 1)
    data = data or max(n for n in range(1, max(1, devices // model) + 1) if batch_size % n == 0)
    if batch_size % data:
        raise UserError(
            f"batch_size {batch_size} is not divisible by the mesh's {data} data devices"
        )
    return Split(data, model)


def split_of(mesh: Mesh) -> Split:
    return Split(mesh.shape[DATA], mesh.shape[MODEL])


def platform_of(mesh: Mesh) -> str:
    return str(mesh.devices.flat[0].platform)


def _provide_cpu_devices(split: Split, processes: int) -> None:
    """Asks for enough CPU devices, unless the user has chosen a number or JAX has started."""
    chosen = (
        "device_count" in os.environ.get("XLA_FLAGS", "") or "JAX_NUM_CPU_DEVICES" in os.environ
    )
    if not chosen:
        each = -(-split.data * split.model // processes)
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", min(each, MAX_CPU_DEVICES))

"""Several processes as one program, through `jax.distributed`."""

import jax
import numpy as np
from jax.experimental import multihost_utils

from alexnet_jax.errors import UserError
from alexnet_jax.locations import is_loopback

HEARTBEAT_SECONDS = 30  # A process that is silent for this long counts as dead.

_joined_processes: int | None = None


def join(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Joins the other processes. With no coordinator, JAX asks SLURM, the TPU slice or MPI."""
    global _joined_processes
    # JAX's own handler would swallow SIGTERM; the training loop saves on it instead.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator if is_loopback(coordinator) else None,
            heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
        )
    except ValueError as error:
        raise UserError(f"cannot join the other processes: {error}") from error
    _joined_processes = processes


def known_process_count() -> int | None:
    """`jax.process_count()` without starting JAX. None where a cluster has chosen the number."""
    return _joined_processes if jax.distributed.is_initialized() else 1


def is_lead() -> bool:
    """Whether this is the one process that writes."""
    return jax.process_index() == 0


def largest(*values: int) -> list[int]:
    """Each value's maximum over all processes, which wait here for one another."""
    if jax.process_count() == 1:
        return list(values)
    return [int(value) for value in multihost_utils.process_allgather(np.array(values)).max(0)]


def from_lead(values: list[int]) -> list[int]:
    """The lead's list of numbers that are not negative, in every process."""
    (count,) = largest(len(values) * is_lead())
    return largest(*(values if is_lead() else [0] * count)) if count else []


def barrier() -> None:
    largest(0)

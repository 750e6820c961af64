"""Choosing the checkpoint to resume from, which has to be the same on every host."""

import logging
from typing import Any, NamedTuple

from alexnet_jax.errors import UserError
from alexnet_jax.locations import Location
from alexnet_jax.parallel import hosts
from alexnet_jax.run import checkpoints

_log = logging.getLogger(__name__)


class Resumed(NamedTuple):
    items: dict[str, Any]
    progress: dict[str, Any]
    damaged: list[int]  # The later steps.


def newest_intact(run: Location, steps: list[int], shapes: dict[str, Any]) -> Resumed:
    """Only reads. All hosts must call it, and a checkpoint is damaged only if all find it so."""
    damaged: list[int] = []
    for step in reversed(steps):
        failure = None
        try:
            items = {item: checkpoints.restore(run, step, item, shapes[item]) for item in shapes}
            progress = checkpoints.read_progress(run, step)
        except checkpoints.UnreadableCheckpoint as error:
            failure = error
        harmed = isinstance(failure, checkpoints.DamagedCheckpoint)
        any_failed, may_be_whole = hosts.largest(failure is not None, not harmed)
        if not any_failed:
            return Resumed(items, progress, damaged)
        if may_be_whole:
            reason = (
                f"on this host, {failure}" if failure else f"another host cannot read step {step}"
            )
            raise UserError(f"cannot resume {run}: {reason}. Nothing was changed: try again")
        _log.warning("%s.", failure)
        damaged.append(step)
    raise UserError(f"cannot resume {run}: all of its checkpoints are damaged")

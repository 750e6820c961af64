"""Choosing one of a run's checkpoints, and reading or writing weights alone."""

import contextlib
import dataclasses
import logging
import operator
from typing import Any, Literal

from alexnet_jax import files, locks
from alexnet_jax.errors import UserError, listed
from alexnet_jax.locations import Location, location
from alexnet_jax.model.alexnet import Params
from alexnet_jax.run import checkpoints
from alexnet_jax.run.description import Description, read_description, write_description
from alexnet_jax.run.importing import pretrained
from alexnet_jax.run.temperature import read_temperature

_log = logging.getLogger(__name__)

Choice = int | Literal["best", "latest"]


def locate(path: str | Location, step: Choice = "best") -> tuple[Location, Choice]:
    """Takes RUN, "pretrained:NAME", or RUN/checkpoints/<step>, which names its own step."""
    if isinstance(path, str) and path.startswith(pretrained.PREFIX):
        path = pretrained.cached_run(path, write_run)
    (run, named), step = checkpoints.split_path(path), _checked(step)
    if named is not None and isinstance(step, int) and step != named:
        raise UserError(f"{path} is step {named}, but step {step} was asked for")
    return run, step if named is None else named


def saved_steps(path: str | Location) -> list[int]:
    """The steps that `load` can open in this run, oldest first."""
    read_description(run := locate(path)[0])
    return checkpoints.saved_steps(run)


def _checked(step: Any) -> Choice:
    """Integers of any library become Python's own."""
    if isinstance(step, str) and step in ("best", "latest"):
        return "best" if step == "best" else "latest"
    if not isinstance(step, bool):
        with contextlib.suppress(TypeError):
            return operator.index(step)
    raise UserError(f'step must be "best", "latest" or an integer, not {step!r}')


def read_weights(path: str | Location, step: Choice = "best") -> tuple[Description, Params, int]:
    """Returns the run's description, the weights as NumPy arrays, and their step."""
    run, step = locate(path, step)
    description, saved = read_description(run), checkpoints.saved_steps(run)
    if not saved:
        raise UserError(f"{run} has no checkpoint yet")
    if step not in (*saved, "best", "latest"):
        raise UserError(f"{run} has no checkpoint {step!r}, only {listed(saved)}")
    try:
        chosen, why = (step, "as asked") if isinstance(step, int) else (saved[-1], "the latest")
        if (
            step == "best"
            and (best := checkpoints.read_progress(run, chosen)["best_step"]) in saved
        ):
            chosen, why = best, "the best on validation"
        params = checkpoints.restore(
            run, chosen, "params", description.architecture.weight_shapes()
        )
    except checkpoints.UnreadableCheckpoint as error:
        raise UserError(
            f"{error}; name one of {listed(saved)} as {run / checkpoints.FOLDER}/STEP"
        ) from error
    if temperature := read_temperature(run, chosen):
        description = dataclasses.replace(description, temperature=temperature)
    _log.info("Using step %d of %s (%s).", chosen, run, why)
    return description, params, chosen


def write_run(folder: str | Location, description: Description, params: Params) -> None:
    """Makes a new run folder of weights that were trained elsewhere."""
    if files.contents_of(run := location(folder)):
        raise UserError(f"{run} is not empty: choose a new folder")
    with locks.sole_writer(run):
        checkpoints.save(run, 0, {"params": params}, {"step": 0, "best_step": None})
        write_description(run, description)

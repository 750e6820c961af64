"""`train`: checks everything, opens the run folder, and hands over to the loop."""

import contextlib
import logging
import shlex
from pathlib import Path

from jax.sharding import Mesh
from ml_collections import ConfigDict

from alexnet_jax import files
from alexnet_jax.config import check
from alexnet_jax.data.dataset import FEWEST_TO_STEER, Dataset
from alexnet_jax.data.pipeline import EpochOrder
from alexnet_jax.data.sources.opening import open_dataset
from alexnet_jax.errors import UserError
from alexnet_jax.parallel import hosts, shardings
from alexnet_jax.parallel.mesh import make_mesh, platform_of
from alexnet_jax.run import checkpoints, ownership, weights
from alexnet_jax.run.description import Description, read_description, write_description
from alexnet_jax.training import describe, interrupts, start
from alexnet_jax.training.feed import Feed, fits_on_device
from alexnet_jax.training.journal import Journal
from alexnet_jax.training.loop import Cadence, Loop
from alexnet_jax.training.pace import Pace
from alexnet_jax.training.progress import Progress
from alexnet_jax.training.schedule import Schedule
from alexnet_jax.training.step import Recipe, State

_log = logging.getLogger(__name__)

_STEPS_PER_DISPATCH = 10


def train(config: ConfigDict, data: str | Path, workdir: str | Path) -> None:
    """Trains a net into the run folder `workdir`, or carries on with the run that is there.

    Args:
        config: From `load_config`.
        data: Class folders, ILSVRC-2012, prepared data or "tfds:NAME".
        workdir: The run folder, which `load` opens afterwards.

    Raises:
        UserError: With one line that names the cause. The last good checkpoint is never lost.
        KeyboardInterrupt, SystemExit: On Ctrl-C or SIGTERM, once the run has been saved.
    """
    check(config)
    run = Path(workdir).expanduser()
    ownership.check_workdir(run)
    earlier = _earlier_run(config, run)
    towers = (earlier.architecture if earlier else describe.architecture_of(config, 1)).towers
    mesh = make_mesh(
        config.mesh.data, config.mesh.model, towers, config.batch_size, hosts.process_count()
    )
    dataset = _training_data(
        data, earlier.preprocessing.framing.size if earlier else config.input.size
    )

    with files.sole_writer(run) if hosts.is_lead() else contextlib.nullcontext():
        hosts.barrier()
        about, recipe, state, progress, damaged = _open_run(config, dataset, run, mesh)
        dataset = about.view_of(dataset)
        order = EpochOrder(len(dataset.train or ()), config.batch_size, config.seed)
        cadence = _cadence(config, order, mesh)
        if progress.step >= cadence.last_step:
            _log.info(
                "%s is at step %d already: raise epochs or max_steps to go on.", run, progress.step
            )
            return
        hosts.barrier()  # Nothing in the folder changes until every host has found nothing wrong.
        if hosts.is_lead():
            write_description(run, about)
            for step in damaged:
                checkpoints.set_aside(run, step)
        _announce(recipe, dataset, mesh, run, progress)
        _announce_validation(config, dataset)
        schedule = Schedule(
            config.optimizer.learning_rate, config.epochs, order.steps_per_epoch, **config.schedule
        )
        feed, pace = _feed(config, dataset, recipe, mesh), Pace(_advice(data, dataset, recipe))
        loop = Loop(recipe, mesh, dataset, order, schedule, cadence, feed, pace, state, progress)

        with interrupts.deferred() as stop:
            if hosts.is_lead():
                journal = Journal(run, progress.step, cadence.last_step, config.keep_checkpoints)
                with contextlib.closing(journal):
                    loop.run(stop, journal)
            else:
                loop.run(stop, None)
            hosts.barrier()  # No process leaves before the checkpoint is whole.
            _log.info("Saved step %d in %s.", progress.step, run)


def _earlier_run(config: ConfigDict, run: Path) -> Description | None:
    """The run whose layers this one has: itself on a resume, or the one that it fine-tunes."""
    if checkpoints.saved_steps(run):
        return read_description(run)
    return read_description(weights.locate(config.init.run)[0]) if config.init.run else None


def _training_data(data: str | Path, size: int) -> Dataset:
    dataset = open_dataset(data, size)
    if not dataset.given.train:
        raise UserError(f"{data} has no training split")
    if len(dataset.classes) < 2:
        raise UserError(
            f"{data} has only the class {dataset.classes[0]!r}: training needs two or more"
        )
    return dataset


def _open_run(
    config: ConfigDict, dataset: Dataset, run: Path, mesh: Mesh
) -> tuple[Description, Recipe, State, Progress, list[int]]:
    """Only reads. The list is of the steps whose checkpoints are damaged."""
    if checkpoints.saved_steps(run):
        about = describe.describe_resumed(config, dataset, read_description(run), run)
        recipe = describe.recipe_of(config, about, mesh)
        state, progress, damaged = start.restored_state(recipe, run)
    else:
        source, params, _ = (
            weights.read_weights(config.init.run) if config.init.run else (None, None, 0)
        )
        if source:
            _log.info("Fine-tuning: layers and preprocessing are that run's, not the config's.")
        about = describe.describe_new(config, dataset, source)
        recipe = describe.recipe_of(config, about, mesh)
        state, progress, damaged = start.fresh_state(recipe, config.seed, params), Progress(), []
    return about, recipe, shardings.place_weights(state, mesh), progress, damaged


def _cadence(config: ConfigDict, order: EpochOrder, mesh: Mesh) -> Cadence:
    steps = config.epochs * order.steps_per_epoch
    automatic = 1 if platform_of(mesh) == "cpu" else min(_STEPS_PER_DISPATCH, config.log_every)
    return Cadence(
        min(steps, config.max_steps or steps),
        order.steps_per_epoch,
        config.log_every,
        config.checkpoint_every,
        60 * config.checkpoint_minutes,
        config.steps_per_dispatch or automatic,
    )


def _feed(config: ConfigDict, dataset: Dataset, recipe: Recipe, mesh: Mesh) -> Feed:
    framing = recipe.preprocessing.framing
    fits = fits_on_device(mesh, len(dataset.train or ()) + len(dataset.validation), framing)
    on_device = {"always": True, "never": False, "auto": fits}[config.data_on_device]
    return Feed(mesh, config.batch_size, framing, config.input_threads, on_device)


def _advice(data: str | Path, dataset: Dataset, recipe: Recipe) -> str:
    if dataset.framing:
        return "The raw format of `alexnet prepare`, on a local disk, is the quickest to read."
    size = recipe.preprocessing.framing.size
    command = f"alexnet prepare --data {shlex.quote(str(data))} --size {size}"
    return f"Resize once with `{command} --out DIR`, and carry on with --data DIR."


def _announce(recipe: Recipe, dataset: Dataset, mesh: Mesh, run: Path, progress: Progress) -> None:
    model = recipe.model
    net, split = model.architecture, model.split
    _log.info("Net: %s, %s parameters, in %s.", net.name, f"{net.parameter_count:,}", model.dtype)
    _log.info(
        "Mesh: %d x %d (data x model), %d %s device%s.",
        *(split.data, split.model, mesh.size, platform_of(mesh), "s" * (mesh.size > 1)),
    )
    _log.info(
        "Data: %d classes, %s training and %s validation images%s.",
        len(dataset.classes),
        f"{len(dataset.train or ()):,}",
        f"{len(dataset.validation):,}",
        " (no validation split, so about a tenth is held out)" * dataset.held_out,
    )
    _log.info("Run: %s%s.", run, f", resuming from step {progress.step}" * (progress.step > 0))


def _announce_validation(config: ConfigDict, dataset: Dataset) -> None:
    if dataset.barred_images:
        _log.info(
            "Left out of validation: %s images that this run or a parent is trained on.",
            f"{dataset.barred_images:,}",
        )
    if not dataset.may_steer(len(dataset.validation)):
        few = f"Fewer than {FEWEST_TO_STEER} validation images cannot tell epochs apart"
        _log.info(
            "%s, so the latest checkpoint is the one to be used%s.",
            "A test split steers nothing" if dataset.validates_on_test else few,
            ", and the rate will not drop (schedule.kind=cosine lowers it without validation)"
            * (config.schedule.kind == "plateau"),
        )

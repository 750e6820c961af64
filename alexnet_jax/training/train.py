"""`train`: checks everything, opens the run folder, and hands over to the loop."""

import contextlib
import functools
import logging
from pathlib import Path

import jax
import optax
from jax.sharding import Mesh
from ml_collections import ConfigDict

from alexnet_jax import locks
from alexnet_jax.data.dataset import FEWEST_TO_STEER, Dataset
from alexnet_jax.data.pace import Pace, advice_for
from alexnet_jax.data.sources.opening import open_dataset
from alexnet_jax.errors import UserError
from alexnet_jax.inference.calibration import calibrate
from alexnet_jax.locations import Location, location
from alexnet_jax.parallel import hosts
from alexnet_jax.parallel.mesh import fitted_mesh
from alexnet_jax.run import checkpoints, interrupts, ownership, weights
from alexnet_jax.run.description import Description, read_description, write_description
from alexnet_jax.run.journal import Journal
from alexnet_jax.training import saving
from alexnet_jax.training.describe import describe_new, describe_resumed
from alexnet_jax.training.last_layer import with_last_layer
from alexnet_jax.training.loop import Loop
from alexnet_jax.training.progress import Progress
from alexnet_jax.training.recipe import as_begun
from alexnet_jax.training.settings import Settings
from alexnet_jax.training.step import TrainState, create_state

_log = logging.getLogger(__name__)


def train(
    config: ConfigDict, data: str | Path, workdir: str | Location, *, profile: bool = False
) -> None:
    """Trains a net into the run folder `workdir`, or carries on with the run that is there.

    Args:
        config: From `load_config`.
        data: Class folders, a table of labels, ILSVRC-2012, prepared data or "tfds:NAME".
        workdir: The run folder, local or gs://BUCKET/RUN, which `load` opens afterwards.
        profile: Whether to write a trace of a few steps into it, for XProf.

    Raises:
        UserError: With one line that names the cause. The last good checkpoint is never lost.
        KeyboardInterrupt, SystemExit: On Ctrl-C or SIGTERM, once the run has been saved.
    """
    run = location(workdir)
    ownership.check_workdir(run)
    # A resumed run has its own layers, and a fine-tuned one its source's.
    earlier = read_description(weights.locate(run)[0]) if checkpoints.saved_steps(run) else None
    settings = Settings.of(as_begun(config, earlier) if earlier else config)
    if not earlier and settings.init_run:
        earlier = read_description(weights.locate(settings.init_run)[0])
    size = earlier.preprocessing.framing.size if earlier else settings.input_size
    net = (earlier or settings).architecture
    mesh = fitted_mesh(*settings.mesh, net.towers, settings.batch_size)
    hosts.barrier()  # Connecting has a time limit, and a host may take long over its data.
    tx = settings.optimizer.build(net.towers, settings.frozen_layers(net))
    dataset = _training_data(data, size)

    with contextlib.ExitStack() as stack:
        lease = stack.enter_context(locks.sole_writer(run)) if hosts.is_lead() else None
        about, state, progress, damaged = _open_run(settings, dataset, run, tx, mesh)
        dataset = about.view_of(dataset)
        settings = settings.for_data(dataset)
        if progress.step >= settings.last_step:
            _log.info(
                "%s is at step %d already: raise epochs or max_steps to go on.", run, progress.step
            )
            return
        hosts.barrier()  # Nothing in the folder changes until every host has found nothing wrong.
        _announce(settings, state, dataset)
        _log.info("Run: %s%s.", run, f", resuming from step {progress.step}" * (progress.step > 0))
        pace = Pace(advice_for(data, dataset, size))
        loop = Loop(settings, about, dataset, state, progress, pace)

        stop, journal = stack.enter_context(interrupts.deferred()), None
        if lease:
            write_description(run, about)
            for step in damaged:
                checkpoints.set_aside(run, step)
            last, keep = settings.last_step, settings.keep_checkpoints
            journal = Journal(run, lease, progress.step, last, keep, profile)
        with contextlib.closing(journal) if journal else contextlib.nullcontext():
            loop.run(stop, journal)
        hosts.barrier()  # No process leaves before the checkpoint is whole.
        _log.info("Saved step %d in %s.", progress.step, run)
    del loop, state  # With their working memory, before a net is loaded for inference.
    if lease and not dataset.validates_on_test:
        calibrate(run, dataset.validation)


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
    settings: Settings,
    dataset: Dataset,
    run: Location,
    tx: optax.GradientTransformation,
    mesh: Mesh,
) -> tuple[Description, TrainState, Progress, list[int]]:
    """Only reads. The list is of the steps whose checkpoints are damaged."""
    key = jax.random.key(settings.seed)
    if steps := hosts.from_lead(checkpoints.saved_steps(run)):
        about = describe_resumed(settings, dataset, read_description(run), run)
        create = functools.partial(create_state, settings.model(about.architecture), tx, mesh)
        return about, *saving.restore_state(jax.eval_shape(create, key), run, steps)
    source, params = None, None
    if settings.init_run:
        source, params, step = weights.read_weights(settings.init_run)
        if (agreed := hosts.from_lead([step])[0]) != step:  # That run is still being trained.
            source, params, _ = weights.read_weights(settings.init_run, agreed)
        _log.info("Fine-tuning: layers and preprocessing are that run's, not the config's.")
    about = describe_new(settings, dataset, source)
    if source and params:
        params = with_last_layer(params, source, about, dataset)
    state = create_state(settings.model(about.architecture), tx, mesh, key, params)
    return about, state, Progress(), []


def _announce(settings: Settings, state: TrainState, dataset: Dataset) -> None:
    net, mesh = state.model.architecture, state.mesh
    devices = f"{mesh.size} {jax.default_backend()} device{'s' * (mesh.size > 1)}"
    images = f"{len(dataset.train or ()):,} training and {len(dataset.validation):,} validation"
    held_out = (
        " (no validation split: each image has one chance in ten of being held out)"
        * dataset.held_out
    )
    _log.info(f"Net: {net.name}, {net.parameter_count:,} parameters, in {state.model.dtype}.")
    _log.info("Mesh: %d x %d (data x model), %s.", *mesh.devices.shape, devices)
    _log.info("Data: %d classes, %s images%s.", len(dataset.classes), images, held_out)
    if dataset.barred_images:
        _log.info(
            "Left out of validation: %s images that this run or a parent is trained on.",
            f"{dataset.barred_images:,}",
        )
    if not dataset.may_steer(len(dataset.validation)):
        few = f"Fewer than {FEWEST_TO_STEER} validation images cannot tell epochs apart"
        if len(dataset.validation) >= FEWEST_TO_STEER:
            few = "The error on such uneven validation images says little about the rare classes"
        _log.info(
            "%s, so the latest checkpoint is the one to be used%s.",
            "A test split steers nothing" if dataset.validates_on_test else few,
            ", and the rate will not drop (schedule.kind=cosine lowers it without validation)"
            * (settings.schedule.kind == "plateau"),
        )

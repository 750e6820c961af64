"""The loop around the step: dispatch, log, validate, save, and stop when asked."""

import dataclasses
import logging
import math
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from alexnet_jax.data.dataset import Dataset
from alexnet_jax.data.pipeline import EpochOrder
from alexnet_jax.data.statistics import unreadable_limit
from alexnet_jax.errors import UserError
from alexnet_jax.model.scores import Scores
from alexnet_jax.parallel import hosts, shardings
from alexnet_jax.parallel.mesh import platform_of
from alexnet_jax.training import interrupts
from alexnet_jax.training.feed import Feed
from alexnet_jax.training.journal import Journal
from alexnet_jax.training.pace import Pace
from alexnet_jax.training.progress import Progress
from alexnet_jax.training.schedule import Schedule
from alexnet_jax.training.step import Recipe, State, make_train_steps, make_validation_step

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Cadence:
    """When things happen, in steps unless the name says otherwise."""

    last_step: int
    steps_per_epoch: int
    log_every: int
    checkpoint_every: int
    checkpoint_seconds: float
    steps_per_dispatch: int

    def next_pause(self, step: int) -> int:
        """The first step after `step` at which the host needs the devices' results."""
        periods = self.log_every, self.checkpoint_every, self.steps_per_epoch
        return min(self.last_step, *(step - step % period + period for period in periods))


@dataclasses.dataclass
class Loop:
    recipe: Recipe
    mesh: Mesh
    dataset: Dataset
    order: EpochOrder
    schedule: Schedule
    cadence: Cadence
    feed: Feed
    pace: Pace
    state: State
    progress: Progress

    def __post_init__(self) -> None:
        assert self.dataset.train
        self._train_steps = make_train_steps(self.recipe, self.mesh)
        self._validation_step = make_validation_step(self.recipe, self.mesh)
        if not self.dataset.may_steer(len(self.dataset.validation)):
            self.progress.best_step = self.progress.best_scores = None
        self._resident = self.feed.resident(self.dataset.train)

    def run(self, stop: interrupts.Request, journal: Journal | None) -> None:
        """Every process runs this, and only the lead has a `journal`."""
        assert self.dataset.train
        progress, cadence = self.progress, self.cadence
        batches = self.feed.training(
            self.dataset.train, self.order, range(progress.step, cadence.last_step)
        )
        # A CPU's steps are long and cost nothing to wait for, so it can stop after any of them.
        most = cadence.steps_per_dispatch if platform_of(self.mesh) == "cpu" else math.inf
        saved_at = time.monotonic()
        self.pace.restart()
        while progress.step < cadence.last_step:
            self._advance(
                batches, int(min(cadence.next_pause(progress.step), progress.step + most))
            )
            row: dict[str, Any] = {"step": progress.step}
            if progress.step % cadence.log_every == 0:
                row |= self._training_row()
            if progress.step % cadence.steps_per_epoch == 0:
                row |= self._finish_epoch()
            if journal:
                journal.record(row)

            # Clocks and signals differ between hosts, and all must act together.
            late = time.monotonic() - saved_at > cadence.checkpoint_seconds
            overdue, signal = hosts.largest(late, stop.number)
            due = progress.step % cadence.checkpoint_every == 0
            milestones = cadence.steps_per_epoch, progress.best_step, cadence.last_step
            if due or overdue or signal or progress.step in milestones:
                state = shardings.fetch_weights(self.state, self.recipe.state_shapes())
                if journal:
                    journal.save(state, progress)
                del state
                saved_at = time.monotonic()
            if signal:
                stop.number = signal
                return

    def _advance(self, batches: Iterator[Any], until: int) -> None:
        """Dispatches every step up to `until`, and only then waits for the devices."""
        progress, results, step = self.progress, [], self.progress.step
        while step < until:
            # Whole dispatches, or single steps: two shapes to compile.
            whole = self.cadence.steps_per_dispatch
            steps = range(step, step + (whole if step + whole <= until else 1))
            with self.pace.waiting():
                inputs = [next(batches) for _ in steps]
            rates = np.array([self.schedule.rate(s, progress.plateau) for s in steps], np.float32)
            self.state, scores = self._train_steps(
                self.state,
                inputs,
                self._resident,
                np.uint32(self.order.seed),
                np.array(steps, np.int32),
                rates,
            )
            results.append(scores)
            step = steps.stop
        for scores in jax.device_get(results):
            for one_step in zip(*scores, strict=True):
                self._count(Scores(*one_step))

    def _count(self, scores: Scores) -> None:
        progress = self.progress
        progress.skipped += int((self.order.indices(progress.step) >= 0).sum() - scores.images)
        progress.unlogged = progress.unlogged.plus(scores)
        progress.step += 1
        self.pace.count(int(scores.images))
        if not math.isfinite(scores.loss):
            raise UserError(
                f"the loss is not finite at step {progress.step}; nothing was saved from it. "
                "Lower config.optimizer.learning_rate and run again"
            )
        if progress.skipped > unreadable_limit(self.order.images):
            raise UserError(
                f"too many unreadable training images: {progress.skipped} so far, named above"
            )

    def _training_row(self) -> dict[str, float]:
        progress = self.progress
        means, progress.unlogged = progress.unlogged.means(), Scores()
        rate = self.schedule.rate(progress.step - 1, progress.plateau)
        return {
            "loss": means.pop("loss"),
            "images_per_second": self.pace.images_per_second(),
            "learning_rate": rate,
            **{f"train_{name}": value for name, value in means.items()},
        }

    def _finish_epoch(self) -> dict[str, float]:
        progress, validation = self.progress, self.dataset.validation
        row: dict[str, float] = {"epoch": progress.step // self.cadence.steps_per_epoch}
        if progress.skipped:
            _log.warning("Skipped %d unreadable training images in this epoch.", progress.skipped)
        row["skipped_images"], progress.skipped = progress.skipped, 0

        total = Scores()
        with self.pace.paused():
            results = [
                self._wait_on_cpu(self._validation_step(self.state.params, batch))
                for batch in self.feed.validation(validation)
            ]
            for scores in jax.device_get(results):
                total = total.plus(scores)
        if total.images < len(validation):
            _log.warning(
                "Only %d of %d validation images could be read.", total.images, len(validation)
            )
        if not total.images:
            return row
        means = total.means()
        if not math.isfinite(means["loss"]):
            raise UserError(
                f"the validation loss is not finite at step {progress.step}; "
                "nothing was saved from it"
            )

        if self.dataset.may_steer(total.images):
            self._steer(means["top1_error"], means["loss"])
        return row | {"val_images": total.images} | {f"val_{name}": v for name, v in means.items()}

    def _steer(self, error: float, loss: float) -> None:
        progress, before = self.progress, self.progress.plateau
        progress.plateau = self.schedule.after_validation(before, progress.step, error)
        if progress.plateau.drops > before.drops:
            _log.info("Validation error has stalled: the rate falls to a tenth.")
        if progress.best_scores is None or (error, loss) < progress.best_scores:
            progress.best_step, progress.best_scores = progress.step, (error, loss)

    def _wait_on_cpu(self, scores: Scores) -> Scores:
        """Each dispatch that a CPU has queued holds its own working memory."""
        return jax.block_until_ready(scores) if platform_of(self.mesh) == "cpu" else scores

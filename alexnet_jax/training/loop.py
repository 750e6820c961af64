"""The loop around the step: dispatch, log, validate, save, and stop when asked."""

import dataclasses
import logging
import math
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from alexnet_jax.data.dataset import Dataset
from alexnet_jax.data.feed import Feed
from alexnet_jax.data.pace import Pace
from alexnet_jax.data.statistics import unreadable_limit
from alexnet_jax.errors import UserError
from alexnet_jax.ops import compiling
from alexnet_jax.parallel import hosts
from alexnet_jax.run import interrupts
from alexnet_jax.run.checkpoints import log_spaced
from alexnet_jax.run.description import Description
from alexnet_jax.run.journal import Journal
from alexnet_jax.training import saving
from alexnet_jax.training.dispatch import Dispatch
from alexnet_jax.training.growing import crops_until
from alexnet_jax.training.progress import Progress, Totals
from alexnet_jax.training.settings import Settings
from alexnet_jax.training.step import TrainState

_log = logging.getLogger(__name__)

Row = dict[str, Any]


@dataclasses.dataclass
class Loop:
    settings: Settings
    about: Description
    dataset: Dataset
    state: TrainState
    progress: Progress
    pace: Pace

    def __post_init__(self) -> None:
        settings, net = self.settings, self.about.architecture
        self._feed = Feed(settings, self.dataset, self.about.preprocessing.framing, self.state.mesh)
        self._crops = crops_until(net, settings.schedule)
        self._crop = 0
        self._validation_step = compiling.jit_step(
            Dispatch(settings, self.about, net.crop).validate
        )
        work = settings.batch_size * net.multiply_adds
        self._most_steps = settings.steps_per_dispatch or compiling.steps_per_dispatch(work)
        if not self.dataset.may_steer(len(self.dataset.validation)):
            self.progress.best_step = self.progress.best_scores = None

    def run(self, stop: interrupts.Request, journal: Journal | None) -> None:
        """Every process runs this, and only the lead has a `journal`."""
        progress, settings, last = self.progress, self.settings, self.settings.last_step
        epoch, saves = settings.schedule.steps_per_epoch, settings.checkpoint_every
        batches = self._feed.training(range(progress.step, last), self._most_steps)
        saved_at = time.monotonic()
        kept = log_spaced(settings.keep_log_spaced, last)
        if progress.step == 0 and kept and not progress.kept_steps:
            self._save(journal, keep=True)
        self.pace.restart()
        while progress.step < last and not stop.agreed:
            ends = [period - progress.step % period for period in (epoch, saves)]
            ends += [step - progress.step for step in (*kept, *self._crops) if step > progress.step]
            rows = self._advance(batches, min(self._most_steps, last - progress.step, *ends))
            if progress.step % epoch == 0:
                rows[-1] |= {"epoch": progress.step // epoch} | self._finish_epoch()
            if journal:
                journal.record(rows)

            # Clocks and signals differ between hosts, and all must act together.
            late = time.monotonic() - saved_at > 60 * settings.checkpoint_minutes
            overdue, stop.agreed = hosts.largest(late, stop.number)
            due = progress.step % saves == 0 or progress.step in (epoch, progress.best_step, last)
            if due or overdue or stop.agreed or progress.step in kept:
                self._save(journal, keep=progress.step in kept)
                saved_at = time.monotonic()

    def _save(self, journal: Journal | None, keep: bool) -> None:
        self.progress.kept_steps += [self.progress.step] * keep
        items = saving.fetch_items(self.state)
        if journal:
            journal.save(self.progress.step, items, dataclasses.asdict(self.progress))

    def _advance(self, batches: Iterator[Any], count: int) -> list[Row]:
        """Takes so many steps in one dispatch, and returns a row for each."""
        progress, schedule = self.progress, self.settings.schedule
        with self.pace.waiting():
            inputs = [next(batches) for _ in range(count)]
        inputs += inputs[:1] * (self._most_steps - count)  # Unused: there is one shape to compile.
        rates = [schedule.rate(progress.step + i, progress.plateau) for i in range(len(inputs))]
        key = jax.random.key(self.settings.seed)
        crop = next(crop for end, crop in self._crops.items() if progress.step < end)
        if crop != self._crop:
            self._crop, dispatch = crop, Dispatch(self.settings, self.about, crop)
            self._train_steps = compiling.jit_step(dispatch.train, donate_argnums=0)
        self.state, history = self._train_steps(
            self.state, inputs, np.array(rates, "f4"), np.int32(count), key, self._feed.resident
        )
        history = jax.device_get(history)
        speed = self.pace.images_per_second(int(history["images"].sum()))
        return [
            self._count({k: v[i] for k, v in history.items()}, rates[i], speed)
            for i in range(count)
        ]

    def _count(self, metrics: dict[str, Any], rate: float, speed: float) -> Row:
        progress, order = self.progress, self._feed.order
        progress.skipped += int((order.indices(progress.step) >= 0).sum() - metrics["images"])
        progress.unlogged.add(metrics)
        progress.step += 1
        self._require_finite("loss", metrics["loss"])
        if progress.skipped > unreadable_limit(order.images) * order.passes:
            raise UserError(
                f"too many unreadable training images: {progress.skipped} so far, named above"
            )
        if progress.step % self.settings.log_every:
            return {"step": progress.step}
        means, progress.unlogged = progress.unlogged.means("train_"), Totals()
        row = {"step": progress.step, "loss": means.pop("train_loss"), "images_per_second": speed}
        return row | {"learning_rate": rate} | means

    def _finish_epoch(self) -> Row:
        progress, total, wanted = self.progress, Totals(), len(self.dataset.validation)
        if progress.skipped:
            _log.warning("Skipped %d unreadable training images in this epoch.", progress.skipped)
        row: Row = {"skipped_images": progress.skipped}
        progress.skipped = 0

        with self.pace.paused():
            results = [self._validation_step(self.state, b) for b in self._feed.validation()]
            for metrics in jax.device_get(results):
                total.add(metrics)
            self._validation_step.spares.free()
        if total.images < wanted:
            _log.warning("Only %d of %d validation images could be read.", total.images, wanted)
        self._require_finite("validation loss", total.loss)
        means = total.means("val_")
        if self.dataset.may_steer(total.images):
            self._steer([means["val_top1_error"], means["val_loss"]])
        return row | {"val_images": total.images} | means if total.images else row

    def _steer(self, scores: list[float]) -> None:
        progress, before = self.progress, self.progress.plateau
        progress.plateau = self.settings.schedule.after_validation(before, progress.step, scores[0])
        if progress.plateau.drops > before.drops:
            _log.info("Validation error has stalled: the rate falls to a tenth.")
        if progress.best_scores is None or scores < progress.best_scores:
            progress.best_step, progress.best_scores = progress.step, scores

    def _require_finite(self, name: str, loss: float) -> None:
        if not math.isfinite(loss):
            raise UserError(
                f"the {name} is not finite at step {self.progress.step}; nothing was saved from "
                "it. Lower config.optimizer.learning_rate and run again"
            )

"""All that a training run writes and prints. Only the lead process keeps one."""

import contextlib
import logging
import sys
from typing import Any

from tqdm import tqdm

from alexnet_jax.locations import Location
from alexnet_jax.locks import Lease
from alexnet_jax.run import profile
from alexnet_jax.run.checkpoints import Saver
from alexnet_jax.run.metrics import MetricsWriter

_log = logging.getLogger(__name__)

_TRACED_DISPATCHES = 3


class Journal:
    def __init__(
        self, run: Location, lease: Lease, step: int, last_step: int, keep: int, traced: bool
    ) -> None:
        self._run, self._lease, self._traced = run, lease, traced
        self._saver = Saver(run, keep, self._before_saving)
        self._metrics = MetricsWriter(run, step)
        self._dispatches, self._trace = 0, contextlib.ExitStack()
        seconds = 0.2 if sys.stderr.isatty() else 30  # A log file needs far fewer updates.
        self._bar = tqdm(
            desc="Training",
            initial=step,
            total=last_step,
            unit="step",
            mininterval=seconds,
            smoothing=0.05,
        )

    def record(self, rows: list[dict[str, Any]]) -> None:
        """Takes a dispatch's rows: each step's number, and whatever was measured at it."""
        self._saver.check()
        for row in rows:
            self._write(row)
        self._dispatches += 1
        if self._dispatches > _TRACED_DISPATCHES:
            self._trace.close()
        elif self._dispatches == 1 and self._traced:  # The first is mostly compilation.
            self._trace.enter_context(profile.tracing(self._run))

    def _write(self, row: dict[str, Any]) -> None:
        if len(row) > 1:
            self._metrics.write(row)
        if "loss" in row:
            self._bar.set_postfix_str(
                f"loss {row['loss']:.3f}, {row['images_per_second']:.0f} images/s", refresh=False
            )
        self._bar.update(row["step"] - self._bar.n)
        if "val_top1_error" in row:
            top1, top5 = row["val_top1_error"], row["val_top5_error"]
            more = f", {top5:.1%} top-5" if top5 else ""  # With five classes there never is any.
            _log.info("Epoch %d: validation error %.1f%% top-1%s.", row["epoch"], 100 * top1, more)

    def save(self, step: int, items: dict[str, Any], progress: dict[str, Any]) -> None:
        self._saver.save(step, items, progress)

    def _before_saving(self) -> None:
        self._lease.check()
        self._metrics.sync()

    def close(self) -> None:
        """Waits for the last save."""
        self._bar.close()
        try:
            self._saver.wait()
        finally:
            self._metrics.close()
            self._trace.close()

"""All that a training run writes and prints. Only the lead process keeps one."""

import dataclasses
import logging
import sys
from pathlib import Path
from typing import Any

from tqdm import tqdm

from alexnet_jax.run.checkpoints import Saver
from alexnet_jax.run.metrics import MetricsWriter
from alexnet_jax.training.progress import Progress

_log = logging.getLogger(__name__)


class Journal:
    def __init__(self, run: Path, step: int, last_step: int, keep_checkpoints: int) -> None:
        self._saver = Saver(run, keep_checkpoints)
        self._metrics = MetricsWriter(run, step)
        seconds = 0.2 if sys.stderr.isatty() else 30  # A log file needs far fewer updates.
        self._bar = tqdm(
            desc="Training",
            initial=step,
            total=last_step,
            unit="step",
            mininterval=seconds,
            smoothing=0.05,
        )

    def record(self, row: dict[str, Any]) -> None:
        """Takes the step's number and whatever was measured at it, which may be nothing."""
        self._saver.check()
        if len(row) > 1:
            self._metrics.write(row)
        if "loss" in row:
            self._bar.set_postfix_str(
                f"loss {row['loss']:.3f}, {row['images_per_second']:.0f} images/s", refresh=False
            )
        self._bar.update(row["step"] - self._bar.n)
        if "val_top1_error" in row:
            errors = 100 * row["val_top1_error"], 100 * row["val_top5_error"]
            _log.info(
                "Epoch %d: validation error %.1f%% top-1, %.1f%% top-5.", row["epoch"], *errors
            )

    def save(self, items: dict[str, Any], progress: Progress) -> None:
        self._metrics.sync()
        self._saver.save(progress.step, items, dataclasses.asdict(progress))

    def close(self) -> None:
        """Waits for the last save."""
        self._bar.close()
        try:
            self._saver.wait()
        finally:
            self._metrics.close()

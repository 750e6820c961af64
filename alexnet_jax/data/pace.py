"""How fast training goes by the wall clock, and whether input is what holds it back."""

import contextlib
import logging
import shlex
import time
from collections.abc import Iterator
from pathlib import Path

from alexnet_jax.data.dataset import Dataset

_log = logging.getLogger(__name__)

_WAITING_SHARE = 0.25
_WAITING_SECONDS = 10.0


def advice_for(data: str | Path, dataset: Dataset, size: int) -> str:
    if dataset.framing:
        return "The raw format of `alexnet prepare`, on a local disk, is the quickest to read."
    command = f"alexnet prepare --data {shlex.quote(str(data))} --size {size}"
    return f"Resize once with `{command} --out DIR`, and carry on with --data DIR."


class Pace:
    """`advice` is given once, when training has spent a good part of its time waiting on input."""

    def __init__(self, advice: str) -> None:
        self._advice = advice
        self.restart()

    def restart(self) -> None:
        self._began = self._since = time.perf_counter()
        self._waited = 0.0

    def images_per_second(self, images: int) -> float:
        """For so many since the last call, with input and saving included."""
        now = time.perf_counter()
        rate, self._since = images / (now - self._since), now
        share = self._waited / (now - self._began)
        if self._advice and self._waited > _WAITING_SECONDS and share > _WAITING_SHARE:
            _log.warning(
                "Training waits on input for %.0f%% of its time. %s", 100 * share, self._advice
            )
            self._advice = ""
        return round(rate, 2)

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._waited += time.perf_counter() - start

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For time that is not training's: validation."""
        start = time.perf_counter()
        yield
        pause = time.perf_counter() - start
        self._since, self._began = self._since + pause, self._began + pause

"""`metrics.jsonl`, a row to a step, and the same numbers for TensorBoard."""

import itertools
import json
import logging
import os
import tempfile
import time
from pathlib import Path
from typing import Any

from alexnet_jax import files, locations
from alexnet_jax.locations import Location

_log = logging.getLogger(__name__)

FILE = "metrics.jsonl"
TENSORBOARD = "tensorboard"


def read_metrics(run: Location) -> list[dict[str, Any]]:
    """Every whole row: a kill may have cut the last one short."""
    if not (run / FILE).exists():
        return []
    *lines, _ = (run / FILE).read_bytes().split(b"\n")
    return [json.loads(line) for line in lines if line.strip()]


def _set_aside(run: Location) -> None:
    """Keeps the log of an attempt that left no checkpoint, since nothing can write it again."""
    names = (run / f"metrics.earlier-{number}.jsonl" for number in itertools.count())
    with files.replacing(kept := next(name for name in names if not name.exists())) as partial:
        locations.copy(run / FILE, partial)
    _log.info("There is no checkpoint, so the run starts again. Its earlier log is %s.", kept)


class MetricsWriter:
    """Carries on after `step`. Later rows, which a crash left behind, will be written again.

    A bucket's objects cannot grow, so the files are kept on this host, and `sync` uploads them.
    """

    def __init__(self, run: Location, step: int) -> None:
        from tensorboardX.proto import event_pb2, summary_pb2  # Slow to import.
        from tensorboardX.record_writer import RecordWriter

        self._event, self._summary = event_pb2.Event, summary_pb2.Summary
        if step == 0 and read_metrics(run):
            _set_aside(run)
        kept = [row for row in read_metrics(run) if row["step"] <= step]
        with files.replacing(run / FILE) as partial:
            partial.write_text("".join(json.dumps(row) + "\n" for row in kept))
        self._run, self._spool = run, None
        if isinstance(run, Path):
            self._local = run.resolve()
        else:
            self._spool = tempfile.TemporaryDirectory(prefix="alexnet-")
            self._local = Path(self._spool.name)
            locations.copy(run / FILE, self._local / FILE)
        self._file = open(self._local / FILE, "a")  # noqa: SIM115 - closed by `close`.

        # Written directly: SummaryWriter's background thread would hang on a full disk.
        (self._local / TENSORBOARD).mkdir(exist_ok=True)
        self._events_name = f"{TENSORBOARD}/events.out.tfevents.{time.time_ns()}"
        self._events = RecordWriter(str(self._local / self._events_name))
        self._emit(file_version="brain.Event:2")
        # Makes TensorBoard forget the steps that are about to be repeated.
        self._emit(
            step=step + 1, session_log=event_pb2.SessionLog(status=event_pb2.SessionLog.START)
        )

    def write(self, row: dict[str, Any]) -> None:
        self._file.write(json.dumps(row) + "\n")
        self._file.flush()
        values = [
            {"tag": tag, "simple_value": value} for tag, value in row.items() if tag != "step"
        ]
        self._emit(step=row["step"], summary=self._summary(value=values))

    def sync(self) -> None:
        """Stores the rows so far, so that a checkpoint is never ahead of them."""
        os.fsync(self._file.fileno())
        for name in (FILE, self._events_name) if self._spool else ():
            (self._run / name).write_bytes((self._local / name).read_bytes())

    def close(self) -> None:
        self._file.close()
        self._events.close()
        if self._spool:
            self._spool.cleanup()

    def _emit(self, **fields: Any) -> None:
        self._events.write(self._event(wall_time=time.time(), **fields).SerializeToString())
        self._events.flush()

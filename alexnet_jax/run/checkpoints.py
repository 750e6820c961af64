"""Checkpoints, through Orbax: `checkpoints/<step>/{params/, optimizer/, checkpoint.json}`.

The net is small enough for any host to hold, so a checkpoint has whole NumPy arrays and no trace
of the mesh that wrote it. It is written under another name and then renamed, so it is
either whole or absent.
"""

import concurrent.futures
import errno
import json
import shutil
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from alexnet_jax import files
from alexnet_jax.errors import UserError, listed

FOLDER = "checkpoints"
_RECORD = "checkpoint.json"
_CHUNK_BYTES = 16 << 20


class DamagedCheckpoint(UserError):
    pass


def saved_steps(run: Path) -> list[int]:
    """Oldest first."""
    return sorted(int(path.name) for path in (run / FOLDER).glob("*") if path.name.isdecimal())


def split_path(path: str | Path) -> tuple[Path, int | None]:
    """The run folder and the step, of RUN or RUN/checkpoints/<step>."""
    path = Path(path).expanduser()
    if path.name.isdecimal() and path.parent.name == FOLDER:
        return path.parent.parent, int(path.name)
    return path, None


def read_progress(run: Path, step: int) -> dict[str, Any]:
    return dict(_read_record(run, step)["progress"])


def restore(run: Path, step: int, item: str, shapes: Any) -> Any:
    """Reads "params" or "optimizer" as NumPy arrays, and checks them against their checksums."""
    folder, checksums = run / FOLDER / str(step), _read_record(run, step)["checksums"].get(item, {})
    if odd := sorted(checksums.keys() ^ _by_name(shapes).keys()):
        raise UserError(f"{folder} was saved with another {item}: they differ in {listed(odd)}")
    as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), shapes)
    try:
        with _checkpointer() as checkpointer:
            tree = checkpointer.restore(
                folder.resolve() / item, ocp.args.PyTreeRestore(restore_args=as_numpy)
            )
    except Exception as error:  # Orbax and TensorStore raise errors of many types.
        raise DamagedCheckpoint(
            f"{folder} is damaged: {str(error).partition(chr(10))[0][:200]}"
        ) from error
    found = _checksums(tree)
    for name, shape in _by_name(shapes).items():
        if found.get(name, -1) != checksums.get(name) or _by_name(tree)[name].shape != shape.shape:
            raise DamagedCheckpoint(f"{folder} is damaged: {item}/{name} is not what was saved")
    return tree


def set_aside(run: Path, step: int) -> None:
    """Takes a damaged checkpoint out of the way, and keeps it."""
    folder = run / FOLDER / str(step)
    folder.rename(
        folder.with_name(f"{step}.damaged-{len(list(folder.parent.glob('*.damaged-*')))}")
    )


def save(run: Path, step: int, items: dict[str, Any], progress: dict[str, Any]) -> None:
    final = run.resolve() / FOLDER / str(step)
    partial = final.with_name(final.name + files.PARTIAL)
    for name, array in _by_name({"params": items["params"]}).items():
        if not np.isfinite(array).all():
            raise UserError(f"{name} is not finite at step {step}, so no checkpoint was saved")
    try:
        partial.mkdir(parents=True)
        with _checkpointer() as checkpointer:
            for item, tree in items.items():
                chunked = jax.tree.map(lambda _: ocp.SaveArgs(chunk_byte_size=_CHUNK_BYTES), tree)
                checkpointer.save(partial / item, ocp.args.PyTreeSave(tree, save_args=chunked))
        checksums = {item: _checksums(tree) for item, tree in items.items()}
        files.write_json(partial / _RECORD, {"progress": progress, "checksums": checksums})
        partial.rename(final)
    except Exception as error:  # TensorStore reports a failed write as a ValueError.
        shutil.rmtree(partial, ignore_errors=True)
        full = getattr(error, "errno", None) == errno.ENOSPC or "No space left" in str(error)
        reason = "no space left on the disk" if full else str(error)[:200]
        raise UserError(
            f"could not save {final}: {reason}; earlier checkpoints are intact"
        ) from error


class Saver:
    """Saves in the background, one checkpoint at a time, and keeps the latest few and the best."""

    def __init__(self, run: Path, keep: int) -> None:
        self._run, self._keep = run, keep
        self._thread = concurrent.futures.ThreadPoolExecutor(1)
        self._pending: concurrent.futures.Future[None] | None = None
        # Made before the log is, so a log without this folder means that it was removed.
        (run / FOLDER).mkdir(exist_ok=True)
        for leftover in (run / FOLDER).glob(f"*{files.PARTIAL}"):
            if leftover.stem.isdecimal() and leftover.is_dir():  # From a save that was killed.
                shutil.rmtree(leftover)

    def save(self, step: int, items: dict[str, Any], progress: dict[str, Any]) -> None:
        self.wait()
        self._pending = self._thread.submit(self._save_and_prune, step, items, progress)

    def check(self) -> None:
        """Raises the error of a save that has failed by now."""
        if self._pending and self._pending.done():
            self.wait()

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()

    def _save_and_prune(self, step: int, items: dict[str, Any], progress: dict[str, Any]) -> None:
        save(self._run, step, items, progress)
        for old in saved_steps(self._run)[: -self._keep]:
            if old != progress["best_step"]:
                folder = self._run / FOLDER / str(old)
                shutil.rmtree(folder.rename(folder.with_name(folder.name + files.PARTIAL)))


def _checkpointer() -> Any:
    # Each process reads or writes on its own, so Orbax must not wait for the others.
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handler = ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _read_record(run: Path, step: int) -> dict[str, Any]:
    path = run / FOLDER / str(step) / _RECORD
    try:
        record = json.loads(path.read_bytes())
        return {"progress": record["progress"], "checksums": record["checksums"]}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedCheckpoint(f"{path.parent} is damaged: {error}") from error


def _by_name(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}


def _checksums(tree: Any) -> dict[str, int]:
    return {name: zlib.crc32(np.ravel(a).view("u1").data) for name, a in _by_name(tree).items()}

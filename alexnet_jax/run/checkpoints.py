"""Checkpoints, through Orbax: `checkpoints/<step>/{params/, optimizer/, checkpoint.json}`.

The net is small enough for any host to hold, so a checkpoint has whole NumPy arrays and no trace
of the mesh that wrote it. It is either whole or absent: on a file system it is written under
another name and renamed, and in a bucket it counts once its record, written last, is there.
"""

import concurrent.futures
import contextlib
import errno
import json
import re
import shutil
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax.traverse_util import unflatten_dict

from alexnet_jax import files
from alexnet_jax.errors import UserError, listed
from alexnet_jax.locations import Location, absolute, copy, in_bucket, location, names_in

FOLDER = "checkpoints"
RETRY_SECONDS = (0.1, 1.0)  # The pauses before a failed read is tried again.
_RECORD = "checkpoint.json"
_CHUNK_BYTES = 16 << 20
# Errors that speak of what the files hold. Any other may pass, and says nothing of the checkpoint.
_DAMAGE_TYPES = (FileNotFoundError, json.JSONDecodeError, UnicodeError, LookupError, TypeError)
_DAMAGE_WORDS = (
    "DATA_LOSS|NOT_FOUND|OUT_OF_RANGE|Not enough data|Error decoding|incomplete checkpoint"
    "|pytree structure error|not a valid KeyType|not what was saved"
)


class UnreadableCheckpoint(UserError):
    """It may be whole."""


class DamagedCheckpoint(UnreadableCheckpoint):
    pass


def saved_steps(run: Location) -> list[int]:
    """Oldest first."""
    names = filter(str.isdecimal, names_in(run / FOLDER))
    return sorted(int(name) for name in names if not _unfinished(run / FOLDER / name))


def log_spaced(per_tenfold: int, last: int) -> set[int]:
    """With 3 for each tenfold: 0, 1, 2, 5, 10, 22, 46, 100 and so on, at least as far as `last`."""
    steps = {round(10 ** (i / per_tenfold)) for i in range(per_tenfold * len(str(last)))}
    return steps and steps | {0}


def split_path(path: str | Location) -> tuple[Location, int | None]:
    """The run folder and the step, of RUN or RUN/checkpoints/<step>."""
    path = location(path)
    if path.name.isdecimal() and path.parent.name == FOLDER:
        return path.parent.parent, int(path.name)
    return path, None


def read_progress(run: Location, step: int) -> dict[str, Any]:
    return dict(_read_record(run / FOLDER / str(step))["progress"])


def restore(run: Location, step: int, item: str, shapes: Any) -> Any:
    """Reads "params" or "optimizer" as NumPy arrays, and checks them against their checksums."""
    folder = run / FOLDER / str(step)
    checksums = _read_record(folder)["checksums"].get(item, {})
    wanted = _by_name(shapes)
    # As the record names them, so that a damaged name is not taken for another net's.
    as_numpy = dict.fromkeys(checksums, ocp.RestoreArgs(restore_type=np.ndarray))

    def read() -> Any:
        if not checksums and item not in names_in(folder):
            return {}
        arguments = ocp.args.PyTreeRestore(restore_args=unflatten_dict(as_numpy, sep="/"))
        with _checkpointer() as checkpointer:
            tree = checkpointer.restore(absolute(folder) / item, arguments)
        changed = {name for name, _ in _checksums(tree).items() ^ checksums.items()}
        changed |= {n for n, a in _by_name(tree).items() if a.shape != wanted.get(n, a).shape}
        if changed:
            raise ValueError(f"{item}/{min(changed)} is not what was saved")
        return tree

    tree = _persistently(read, folder)
    if odd := sorted(checksums.keys() ^ wanted.keys()):
        raise UserError(f"{folder} was saved with another {item}: they differ in {listed(odd)}")
    return tree


def set_aside(run: Location, step: int) -> None:
    """Takes a damaged checkpoint out of the way, and keeps it."""
    earlier = sum(".damaged-" in name for name in names_in(run / FOLDER))
    folder, kept = run / FOLDER / str(step), run / FOLDER / f"{step}.damaged-{earlier}"
    if in_bucket(run):
        copy(folder, kept)
        _remove(folder)
    else:
        folder.rename(kept)


def save(run: Location, step: int, items: dict[str, Any], progress: dict[str, Any]) -> None:
    final = absolute(run) / FOLDER / str(step)
    partial = final if in_bucket(run) else final.with_name(final.name + files.PARTIAL)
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
        if partial != final:
            partial.rename(final)
    except Exception as error:  # TensorStore reports a failed write as a ValueError.
        if partial != final:  # To give a full disk its room back.
            shutil.rmtree(partial, ignore_errors=True)
        full = getattr(error, "errno", None) == errno.ENOSPC or "No space left" in str(error)
        reason = "no space left on the disk" if full else _reason(error)
        raise UserError(
            f"could not save {final}: {reason}; earlier checkpoints are intact"
        ) from error


class Saver:
    """Saves in the background, one checkpoint at a time, and keeps the latest few and the best.

    `before` is called, in the background too, ahead of each save.
    """

    def __init__(self, run: Location, keep: int, before: Callable[[], None]) -> None:
        self._run, self._keep, self._before = run, keep, before
        self._thread = concurrent.futures.ThreadPoolExecutor(1)
        self._pending: concurrent.futures.Future[None] | None = None
        # Made before the log is, so a log without this folder means that it was removed.
        if in_bucket(run):
            (run / FOLDER / ".folder").write_text("A bucket has no empty folders.\n")
        else:
            (run / FOLDER).mkdir(exist_ok=True)
        for name in names_in(run / FOLDER):
            if _unfinished(run / FOLDER / name):
                _remove(run / FOLDER / name)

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
        self._before()
        save(self._run, step, items, progress)
        for old in saved_steps(self._run)[: -self._keep]:
            if old != progress["best_step"] and old not in progress.get("kept_steps", ()):
                _remove(self._run / FOLDER / str(old))


def _unfinished(folder: Location) -> bool:
    """Whether a save or a removal is under way there, or was killed."""
    if in_bucket(folder):
        return folder.name.isdecimal() and not (folder / _RECORD).exists()
    return folder.suffix == files.PARTIAL and folder.stem.isdecimal() and folder.is_dir()


def _remove(folder: Location) -> None:
    """The checkpoint first stops counting, in one move."""
    if isinstance(folder, Path):
        shutil.rmtree(folder.rename(folder.with_suffix(files.PARTIAL)))
    else:
        (folder / _RECORD).unlink(missing_ok=True)
        folder.rmtree(missing_ok=True)


def _persistently[Result](read: Callable[[], Result], folder: Location) -> Result:
    for seconds in RETRY_SECONDS:
        with contextlib.suppress(Exception):
            return read()
        time.sleep(seconds)
    try:
        return read()
    except Exception as error:  # Orbax and TensorStore raise errors of many types.
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        reason = _reason(cause)
        if isinstance(cause, _DAMAGE_TYPES) or re.search(_DAMAGE_WORDS, str(cause)):
            raise DamagedCheckpoint(f"{folder} is damaged: {reason}") from error
        raise UnreadableCheckpoint(f"{folder} could not be read: {reason}") from error


def _reason(error: BaseException) -> str:
    """TensorStore gives the cause after a chain of paths, and then its state in brackets."""
    text = re.split(r"\n| \[\w[\w ]*='", str(error))[0] or repr(error)
    return text if len(text) <= 200 else f"{text[:60]} ... {text[-135:]}"


def _checkpointer() -> Any:
    # Each process reads or writes on its own, so Orbax must not wait for the others.
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handler = ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _read_record(folder: Location) -> dict[str, Any]:
    def read() -> dict[str, Any]:
        record = json.loads((folder / _RECORD).read_bytes())
        return {"progress": record["progress"], "checksums": record["checksums"]}

    return _persistently(read, folder)


def _by_name(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}


def _checksums(tree: Any) -> dict[str, int]:
    return {name: zlib.crc32(np.ravel(a).view("u1").data) for name, a in _by_name(tree).items()}

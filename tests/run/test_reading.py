"""Damage sets a checkpoint aside. An error that may pass never does."""

import errno
import shutil
from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp
import pytest

from alexnet_jax import UserError
from alexnet_jax.run import checkpoints
from tests import making

PARAMS = {"w": np.arange(3000, dtype="f4")}


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(checkpoints, "RETRY_SECONDS", (0,))


def failing(monkeypatch, error, times):
    restore, errors = ocp.Checkpointer.restore, [error] * times

    def flaky(*args):
        if errors:
            raise errors.pop()
        return restore(*args)

    monkeypatch.setattr(ocp.Checkpointer, "restore", flaky)


def flipped(content):
    """At every byte of the indices, whose content differs from one save to the next."""
    for i in range(0, len(content), 1 + len(content) // 300):
        yield content[:i] + bytes([content[i] ^ 1]) + content[i + 1 :]


HARMS = {
    "removed": lambda content: [None],
    "emptied": lambda content: [b""],
    "cut": lambda content: [content[: len(content) // 2]],
    "flipped": flipped,
}


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("harm", HARMS)
def test_harm_to_any_file_is_known_for_damage_or_changes_nothing(tmp_path, harm):
    checkpoints.save(tmp_path, 1, {"params": PARAMS}, {})
    noticed = set()
    for name, content in making.contents(tmp_path).items():
        for harmed in HARMS[harm](content):
            (tmp_path / name).unlink()
            if harmed is not None:
                (tmp_path / name).write_bytes(harmed)
            try:
                restored = checkpoints.restore(tmp_path, 1, "params", PARAMS)
                np.testing.assert_array_equal(restored["w"], PARAMS["w"])
            except checkpoints.DamagedCheckpoint:
                noticed.add(name)
        (tmp_path / name).write_bytes(content)
    assert len(noticed) >= 3


@pytest.mark.parametrize("item", ["params", "optimizer"])
def test_a_whole_checkpoint_with_other_arrays_is_not_called_damaged(tmp_path, item):
    checkpoints.save(tmp_path, 1, {"params": PARAMS}, {})
    with pytest.raises(UserError, match=f"saved with another {item}: they differ in.*v") as raised:
        checkpoints.restore(tmp_path, 1, item, {"v": PARAMS["w"]})
    assert not isinstance(raised.value, checkpoints.DamagedCheckpoint)


@pytest.mark.parametrize("error", [OSError(errno.ESTALE, "Stale"), FileNotFoundError("not yet")])
def test_one_failed_read_is_tried_again(tmp_path, monkeypatch, error):
    checkpoints.save(tmp_path, 1, {"params": PARAMS}, {})
    failing(monkeypatch, error, 1)
    assert (checkpoints.restore(tmp_path, 1, "params", PARAMS)["w"] == PARAMS["w"]).all()


@pytest.mark.parametrize(
    "error", [OSError(errno.EIO, "I/O error"), ValueError("UNAVAILABLE: 503"), MemoryError()]
)
def test_an_outage_stops_the_resume_and_costs_nothing(run, photos, tmp_path, monkeypatch, error):
    copy = shutil.copytree(run, tmp_path / "copy")
    failing(monkeypatch, error, 2)
    with pytest.raises(UserError, match="8 could not be read.*Nothing was changed"):
        making.train(photos, copy, {"epochs": 3})
    assert making.contents(copy) == making.contents(run)


def test_a_failed_save_names_its_cause_however_long_the_path(tmp_path, monkeypatch):
    def refused(*_):
        raise ValueError(f"Error writing {'folder/' * 99}: over quota [source locations='a.cc:1']")

    monkeypatch.setattr(ocp.Checkpointer, "save", refused)
    with pytest.raises(UserError, match="over quota; earlier checkpoints are intact"):
        checkpoints.save(tmp_path, 1, {"params": PARAMS}, {})


def test_a_listing_that_fails_is_not_taken_for_an_empty_one(run, monkeypatch):
    def stale(_):
        raise OSError(errno.ESTALE, "Stale file handle")

    monkeypatch.setattr(Path, "iterdir", stale)
    with pytest.raises(OSError, match="Stale"):
        checkpoints.saved_steps(run)


@pytest.mark.slow
def test_hosts_take_the_leads_step_and_one_hosts_trouble_costs_nothing(run, photos, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    line = *making.TINY_FLAGS, "--data", photos, "--workdir", copy, "--config.epochs=3"
    second = "from alexnet_jax.run import checkpoints as c\nif me: "
    logs = making.in_two_processes(line, second + "c._RECORD = 'unseen'", status=1)
    assert "another host cannot read step 8" in logs[0] and "on this host" in logs[1]
    assert making.contents(copy) == making.contents(run)

    logs = making.in_two_processes(line, second + "c.saved_steps = lambda run: [4]")
    assert "resuming from step 8" in logs[0] and "Saved step" not in logs[1]
    assert checkpoints.saved_steps(copy)[-1] == 12

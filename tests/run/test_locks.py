"""One writer, and a killed one blocks nobody: with `flock`, without it, and with a false one."""

import concurrent.futures
import contextlib
import errno
import fcntl
import os
import shutil
import threading

import pytest

from alexnet_jax import UserError, locks
from alexnet_jax.run.checkpoints import saved_steps
from alexnet_jax.training import saving
from tests import making

DEAD = "token\nanother-host\n7"


@pytest.fixture(autouse=True)
def _quick_leases(monkeypatch):
    monkeypatch.setattr(locks, "RENEW_SECONDS", 0.06)


@pytest.fixture
def soon_expired(monkeypatch):
    monkeypatch.setattr(locks, "EXPIRE_SECONDS", 0.1)


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK, "each host its own"])
def cluster(request, monkeypatch):
    def flock(*_):
        if isinstance(request.param, int):
            raise OSError(request.param, os.strerror(request.param))

    hosts = map(str, range(99))
    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(locks.socket, "gethostname", lambda: next(hosts))


@pytest.mark.usefixtures("cluster")
def test_a_live_writer_keeps_others_out_until_it_ends(tmp_path):
    with locks.sole_writer(tmp_path) as lease:
        with pytest.raises(UserError, match="another process"), locks.sole_writer(tmp_path):
            pass
        lease.check()
    assert not (tmp_path / locks.LEASE).exists()


@pytest.mark.usefixtures("cluster", "soon_expired")
@pytest.mark.parametrize("left", [DEAD, "", "\xff\0"])
def test_a_dead_writers_lease_is_taken_over(tmp_path, left):
    (tmp_path / locks.LEASE).write_text(left)
    with locks.sole_writer(tmp_path) as lease:
        lease.check()


@pytest.mark.usefixtures("soon_expired")
def test_a_lock_that_a_dead_host_still_holds_blocks_nobody(tmp_path):
    (tmp_path / locks.LEASE).write_text(DEAD)
    with open(tmp_path / locks.LOCK, "a") as stale:
        fcntl.flock(stale, fcntl.LOCK_EX)
        for _ in range(2):
            with locks.sole_writer(tmp_path) as lease:
                lease.check()


def test_on_one_host_the_kernel_answers_without_a_wait(tmp_path, monkeypatch):
    monkeypatch.delattr(locks.Lease, "wait_for_expiry")
    (tmp_path / locks.LEASE).write_text(f"killed\n{locks.socket.gethostname()}\n7")
    with locks.sole_writer(tmp_path), pytest.raises(locks.Busy), locks.sole_writer(tmp_path):
        pass


def test_of_writers_that_start_together_one_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "_flock", lambda *_: None)
    monkeypatch.setattr(locks, "RENEW_SECONDS", 1.5)
    together = threading.Barrier(4)
    monkeypatch.setattr(locks.Lease, "wait_for_expiry", lambda _: together.wait())

    def wins(_):
        with contextlib.ExitStack() as stack:
            try:
                return bool(stack.enter_context(locks.sole_writer(tmp_path)))
            except locks.Busy:
                return False
            finally:
                together.wait()

    assert sum(concurrent.futures.ThreadPoolExecutor(4).map(wins, range(4))) == 1


def test_a_writer_that_was_taken_for_dead_saves_nothing_more(run, photos, tmp_path, monkeypatch):
    copy, fetch = shutil.copytree(run, tmp_path / "copy"), saving.fetch_items
    monkeypatch.setattr(locks, "RENEW_SECONDS", 600)

    def taken_over(state):
        (copy / locks.LEASE).write_text(DEAD)
        return fetch(state)

    monkeypatch.setattr(saving, "fetch_items", taken_over)
    with pytest.raises(UserError, match="another process is writing"):
        making.train(photos, copy, {"epochs": 3, "max_steps": 9})
    assert saved_steps(copy) == saved_steps(run) and (copy / locks.LEASE).read_text() == DEAD

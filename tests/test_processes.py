"""Real processes on loopback, real signals and a really full disk."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from alexnet_jax.parallel.hosts import HEARTBEAT_SECONDS
from alexnet_jax.run.checkpoints import saved_steps
from tests import making
from tests.making import ROOT, TINY_FLAGS, losses, weights
from tests.soak import soak


def launch(processes, photos, run, *flags):
    folders = "--data", photos, "--workdir", run
    return [ROOT / "launch/local.sh", str(processes), *TINY_FLAGS, *folders, *flags]


def started(line, run, **options):
    """Starts a run that will not end by itself, and waits until it has saved."""
    process = subprocess.Popen(
        [*line, *making.LONG_FLAGS, "--config.epochs=9999"],
        env=making.environment(),
        start_new_session=True,
        **options,
    )
    deadline = time.monotonic() + 120
    while not saved_steps(run) and process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.05)
    return process


def ended(process, seconds):
    try:
        return process.wait(seconds)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.slow
def test_a_run_moves_between_meshes_and_host_counts(run, photos, tmp_path):
    for processes, data, until in ((2, 3, 3), (4, 2, 6)):
        flags = f"--config.mesh.data={data}", f"--config.max_steps={until}"
        result = making.execute(launch(processes, photos, tmp_path, *flags))
        assert result.returncode == 0, result.stderr
        assert result.stderr.count("Saved step") == 1
    making.train(photos, tmp_path, {"mesh.model": 1})
    np.testing.assert_allclose(losses(tmp_path), losses(run), rtol=1e-4)
    np.testing.assert_allclose(weights(tmp_path), weights(run), atol=2e-5)
    assert making.rows(tmp_path)[3] == pytest.approx(making.rows(run)[3], rel=1e-3)  # Validation.


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="finds the processes through /proc")
@pytest.mark.slow
def test_when_one_process_dies_or_is_told_to_stop_all_of_them_end(run, photos, tmp_path):
    def second_of(launcher):
        return int(
            Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()[1]
        )

    launcher = started(launch(2, photos, tmp_path), tmp_path)
    os.kill(second_of(launcher), signal.SIGKILL)
    assert ended(launcher, 2 * HEARTBEAT_SECONDS) != 0

    reached = len(losses(tmp_path))
    launcher = started(launch(2, photos, tmp_path), tmp_path)
    while (
        launcher.poll() is None
        and (tmp_path / "metrics.jsonl").read_text().count("\n") < reached + 8
    ):
        time.sleep(0.05)
    os.kill(second_of(launcher), signal.SIGTERM)
    assert ended(launcher, 60) == 128 + signal.SIGTERM
    assert saved_steps(tmp_path)[-1] == len(losses(tmp_path))
    np.testing.assert_allclose(losses(tmp_path)[:8], losses(run), rtol=1e-4)


def test_ctrl_c_saves_the_step_that_it_came_in(photos, tmp_path):
    process = started(
        making.command_line(*TINY_FLAGS, "--data", photos, "--workdir", tmp_path), tmp_path
    )
    process.send_signal(signal.SIGINT)
    assert ended(process, 60) == 130
    assert saved_steps(tmp_path)[-1] == len(losses(tmp_path))


@pytest.mark.slow
def test_a_run_killed_at_random_moments_ends_bit_for_bit_the_same(tmp_path):
    soak(tmp_path, kills=3)


@pytest.mark.slow
def test_a_full_disk_is_named_and_the_last_checkpoint_survives(run, photos, small_disk):
    copy = shutil.copytree(run, small_disk / "run")
    (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - 300_000))
    line = making.command_line(
        *TINY_FLAGS, "--data", photos, "--workdir", copy, "--config.epochs=3"
    )
    result = making.execute(line)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "no space left" in result.stderr.splitlines()[-1].lower()
    np.testing.assert_array_equal(weights(copy), weights(run))
    (small_disk / "filler").unlink()
    assert len(losses(making.train(photos, copy, {"epochs": 3}))) == 12


def test_a_read_only_run_serves_inference(run, small_disk):
    copy = shutil.copytree(run, small_disk / "run")
    subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    np.testing.assert_array_equal(weights(copy), weights(run))


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_a_signal_to_the_workers_too_and_a_closed_pipe_still_leave_a_save(photos, tmp_path, number):
    folders = "--data", photos, "--workdir", tmp_path
    line = making.command_line(*TINY_FLAGS, *folders, "--config.input_processes=2")
    process = started(line, tmp_path, stderr=subprocess.PIPE)
    process.stderr.close()
    os.killpg(process.pid, number)
    assert ended(process, 60) == 128 + number
    assert saved_steps(tmp_path)[-1] == len(losses(tmp_path))

"""Kills a run with SIGKILL at random moments, and checks that it ends as one left alone does.

python -m tests.soak --kills 50 [--config.FIELD=VALUE ...]
"""

import argparse
import random
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from tests import making


def _last_step(run):
    from alexnet_jax.run.metrics import read_metrics

    return max((row["step"] for row in read_metrics(run)), default=0)


def soak(folder, kills, seed=0, more_flags=()):
    """Returns how many of the kills came in the middle of a save."""
    photos, chance = making.class_folders(folder / "photos"), random.Random(seed)
    flags = [*making.TINY_FLAGS, *making.LONG_FLAGS, *more_flags]
    flags += [f"--config.epochs={3 * kills + 10}", "--config.checkpoint_every=3"]

    def line(run):
        return making.command_line(
            *flags, "--config.log_every=2", "--data", photos, "--workdir", run
        )

    alone, killed, during_saves = folder / "alone", folder / "killed", 0
    assert making.execute(line(alone)).returncode == 0
    for _ in range(kills):
        # One kill in five comes while the run starts or restores; the others, while it trains.
        early, reached = chance.random() < 0.2, _last_step(killed)
        with subprocess.Popen(
            line(killed), env=making.environment(), stderr=subprocess.DEVNULL
        ) as process:
            while not early and process.poll() is None and _last_step(killed) <= reached:
                time.sleep(0.005)
            time.sleep(chance.uniform(0, 2.5 if early else 0.15))
            assert process.poll() is None, "the run ended before it could be killed"
            process.kill()
        during_saves += any(killed.glob("checkpoints/*.partial"))
    assert making.execute(line(killed)).returncode == 0
    assert making.rows(killed) == making.rows(alone)
    np.testing.assert_array_equal(making.weights(killed), making.weights(alone))
    return during_saves


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    args, more_flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        during_saves = soak(Path(scratch), args.kills, more_flags=more_flags)
    print(f"{args.kills} kills, {during_saves} during a save: weights and log are identical.")

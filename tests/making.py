"""Small pictures, data sets and runs for the tests, and ways to run the command."""

import csv
import io
import json
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import numpy as np
from PIL import Image

import alexnet_jax

ROOT = Path(__file__).parent.parent
COLOURS = {"cat": (200, 60, 60), "dog": (60, 200, 60), "owl": (60, 60, 200)}
# The paper's table at a tenth of its width, on 64-pixel crops: four steps an epoch on `photos`.
TINY = {
    "seed": 2,
    "batch_size": 12,
    "epochs": 2,
    "log_every": 1,
    "precision": "float32",
    "model.width": 0.1,
    "input.size": 72,
    "input.crop": 64,
    "input.scale": True,
    "init.scheme": "he",
    "optimizer.learning_rate": 0.02,
}
TINY_FLAGS = [f"--config.{name}={value}" for name, value in TINY.items()]
# TINY's rate suits its two epochs. Kept up for twenty, it diverges.
LONG_FLAGS = ["--config.schedule.kind=steps", "--config.schedule.drop_epochs=2"]
OPTIMISED = {"xla_backend_optimization_level": 3, "xla_llvm_disable_expensive_passes": False}


def picture(seed, size=(96, 80), colour=(128, 128, 128)):
    """Smooth blotches around a colour."""
    blotches = np.random.default_rng(seed).integers(-55, 56, (5, 5, 3)) + colour
    return Image.fromarray(blotches.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)


def class_folders(root, counts=(("train", 14), ("val", 3)), colours=COLOURS):
    seed = 0
    for split, count in counts:
        for name, colour in colours.items():
            (root / split / name).mkdir(parents=True)
            for number in range(count):
                seed += 1
                picture(seed, colour=colour).save(
                    root / split / name / f"{number:02d}.jpg", quality=95
                )
    return root


def train(data, run, changes=None):
    alexnet_jax.train(alexnet_jax.load_config("default", TINY | (changes or {})), data, run)
    return run


def rows(run):
    """The metrics, without the one that depends on the clock."""
    lines = (run / "metrics.jsonl").read_text().splitlines()
    return [
        {k: v for k, v in json.loads(line).items() if k != "images_per_second"} for line in lines
    ]


def losses(run):
    return [row["loss"] for row in rows(run) if "loss" in row]


def weights(run):
    """The latest weights, as one vector."""
    params = alexnet_jax.load(run, "latest").params
    return np.concatenate([np.ravel(w) for layer in params.values() for w in layer.values()])


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def relative_error(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    return np.linalg.norm(np.asarray(actual, np.float64) - expected) / np.linalg.norm(expected)


def environment(**more):
    """As a user has it: with no number of devices chosen."""
    kept = {name: value for name, value in os.environ.items() if name != "JAX_NUM_CPU_DEVICES"}
    path = os.pathsep.join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH"))))
    return kept | {"PYTHON": sys.executable, "PYTHONPATH": path} | more


def command_line(*arguments):
    return [sys.executable, "-m", "alexnet_jax.main", *map(str, arguments)]


def execute(line, **options):
    options = {"env": environment(), "timeout": 300} | options
    return subprocess.run(list(map(str, line)), capture_output=True, text=True, **options)


@contextmanager
def two_processes(arguments, prelude="", env=None):
    """Starts the command twice, joined over loopback. Each runs `prelude`, with its number `me`."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        joining = "--coordinator", f"127.0.0.1:{free.getsockname()[1]}", "--processes", 2
    script = f"import sys; me = int(sys.argv[-1])\n{prelude}\n"
    script += "from alexnet_jax.main import main; sys.exit(main())"
    line = [sys.executable, "-c", script, *map(str, (*arguments, *joining)), "--process-id"]
    options = {"env": env or environment(), "stderr": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([*line, me], **options) for me in "01"]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def in_two_processes(arguments, prelude="", env=None, status=0):
    """What each wrote to standard error."""
    with two_processes(arguments, prelude, env) as processes:
        logs = [process.communicate(timeout=600)[1] for process in processes]
    assert [process.returncode for process in processes] == [status] * 2, logs
    return logs


def call(*arguments):
    """Runs a command in this process, where an error is an exception."""
    import importlib

    from alexnet_jax.commands.arguments import parse

    args = parse(list(map(str, arguments)))
    return importlib.import_module(f"alexnet_jax.commands.{args.module}").run(args)


def evaluate(run, data, *flags):
    """What `evaluate --json` prints, and the paths of the images that it scored."""
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()) as out:
        table = Path(folder, "each.csv")
        call(
            "evaluate", "--checkpoint", run, "--data", data, "--json", "--per-image", table, *flags
        )
        lines = table.read_text("utf-8-sig").splitlines()
    return json.loads(out.getvalue()), [row["path"] for row in csv.DictReader(lines)]

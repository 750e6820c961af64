"""How long the commands take to do the least that they can, with a warm compilation cache."""

import argparse
import shutil
import statistics
from pathlib import Path

from benchmarks.measuring import alexnet


def run(args: argparse.Namespace, scratch: Path) -> None:
    photo = next(path for path in args.data.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    folders = "--data", args.data, "--workdir", scratch / "run"
    commands = {
        "`--help`": ["--help"],
        "`predict` on one photo": ["predict", "--checkpoint", args.checkpoint, photo],
        "Training: one step, saved": [*folders, "--config.max_steps=1"],
    }
    print("\n| Whole command | Seconds | Range |\n|---|---|---|")
    for name, arguments in commands.items():
        seconds = []
        for _ in range(1 + args.rounds):
            shutil.rmtree(scratch / "run", ignore_errors=True)
            seconds.append(alexnet(*arguments).seconds)
        warm = seconds[1:]
        print(
            f"| {name} | {statistics.median(warm):.2f} | {min(warm):.2f}-{max(warm):.2f} |",
            flush=True,
        )

"""Training at each batch size, by the command and from Python, beside PyTorch.

Our rate includes reading and augmenting the images. PyTorch's batches are in memory already.
"""

import argparse
import functools
import json
import shutil
import statistics
import sys
from pathlib import Path

from benchmarks.measuring import Finished, Rates, alexnet, grid, module

# Compiled, LRN is tried both as a 1x1 convolution and as sums for the compiler to fuse.
_PEER_MODES = ("eager", "compiled", "compiled, fused LRN")


def run(args: argparse.Namespace, scratch: Path) -> None:
    run, net = scratch / "run", scratch / "net.pt"

    def ours(command: bool, precision: str) -> tuple[Rates, Finished]:
        rates, processes = {}, []
        for size in args.batch_sizes:
            shutil.rmtree(run, ignore_errors=True)
            steps = 10 + -(-args.images // size)
            changes = {"batch_size": size, "precision": precision, "max_steps": steps}
            # No epoch ends, with its validation and save, and a long run logs as by default.
            changes |= {"least_epoch_steps": 1000, "log_every": 1 if steps < 200 else 10}
            changes["optimizer.learning_rate"] = 1e-4
            if command:
                flags = [f"--config.{name}={value}" for name, value in changes.items()]
                flags += ["--config", args.config, "--data", args.data, "--workdir", run]
                line = "alexnet_jax.main", *flags
            else:
                line = "benchmarks.training", args.config, args.data, run, json.dumps(changes)
            processes.append(module(*line, tuned=False))
            rows = [json.loads(row) for row in (run / "metrics.jsonl").read_text().splitlines()]
            speeds = [row["images_per_second"] for row in rows if "loss" in row]
            # The first dispatch compiles. It has at most ten steps, which all log its rate.
            rates[str(size)] = statistics.harmonic_mean(speeds[speeds.count(speeds[0]) :])
        if not net.exists():
            alexnet("export", "--checkpoint", run, "--format", "torch", "--out", net)
        return rates, max(processes, key=lambda process: process.peak_gb)

    def peer(mode: str, precision: str) -> tuple[Rates, Finished]:
        cells = precision, args.images, *args.batch_sizes
        finished = module("benchmarks.peer_training", net, mode, *cells)
        return finished.result(), finished

    for precision in args.precisions:
        contenders = {
            "ours, command": functools.partial(ours, True, precision),
            "ours, `train()`": functools.partial(ours, False, precision),
        }
        contenders |= {f"PyTorch {m}": functools.partial(peer, m, precision) for m in _PEER_MODES}
        grid(f"Training, {args.config}, {precision}", contenders, args.rounds)


if __name__ == "__main__":
    import alexnet_jax

    config, data, workdir, changes = sys.argv[1:]
    alexnet_jax.train(alexnet_jax.load_config(config, json.loads(changes)), data, workdir)

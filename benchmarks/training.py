"""The training command, input included, beside PyTorch."""

import argparse
import functools
import json
import shutil
import statistics
from pathlib import Path

from benchmarks.measuring import Finished, alexnet, compare, module

_WARM_UP_ROWS = 3


def run(args: argparse.Namespace, scratch: Path) -> None:
    prepared = (args.data / "prepared.json").exists()
    warm_up, net = _WARM_UP_ROWS * args.log_every, scratch / "net.pt"

    def ours(*flags: str) -> tuple[dict[str, float], Finished]:
        shutil.rmtree(run := scratch / "run", ignore_errors=True)
        finished = alexnet(
            *("--config", args.config, "--data", args.data, "--workdir", run, *flags),
            f"--config.batch_size={args.batch_size}",
            f"--config.log_every={args.log_every}",
            f"--config.max_steps={warm_up + args.steps}",
            "--config.optimizer.learning_rate=1e-4",
        )
        if not net.exists():
            alexnet("export", "--checkpoint", run, "--format", "torch", "--out", net)
        rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
        rates = [row["images_per_second"] for row in rows if "loss" in row][_WARM_UP_ROWS:]
        return {"training": statistics.harmonic_mean(rates)}, finished

    def peer(mode: str) -> tuple[dict[str, float], Finished]:
        finished = module(
            "benchmarks.peer_training", net, args.data, mode, args.batch_size, warm_up, args.steps
        )
        return finished.result(), finished

    contenders = {
        "ours": ours,
        "ours, one device": functools.partial(ours, "--config.mesh.model=1"),
    }
    if prepared:
        contenders["ours, never held on the device"] = functools.partial(
            ours, "--config.data_on_device=never"
        )
        del contenders["ours, one device"]
    contenders |= {
        f"PyTorch {mode}": functools.partial(peer, mode) for mode in ("eager", "compiled")
    }
    compare(f"{args.config}, batch {args.batch_size}", contenders, args.rounds)

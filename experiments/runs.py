"""Training and scoring through the `alexnet` command. What is finished is never done again."""

import dataclasses
import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from alexnet_jax import UserError, files


@dataclasses.dataclass(frozen=True)
class Setting:
    """A data set, and the recipe that a claim's variants are laid over."""

    data: str
    config: str
    fields: Mapping[str, Any]
    out: Path

    def train(self, changes: Mapping[str, Any], seed: int) -> Path:
        """Returns the run folder, which is named after the changes."""
        name = ",".join(f"{field}={value}" for field, value in changes.items()) or "base"
        run, fields = self.out / name / f"seed{seed}", {**self.fields, **changes, "seed": seed}
        asked = {"data": self.data, "config": self.config, "fields": fields}
        done = run / "done-all.json"
        if not done.exists():
            fields = fields | {"keep_checkpoints": 1}
            flags = [f"--config.{field}={value}" for field, value in fields.items()]
            _alexnet("--config", self.config, "--data", self.data, "--workdir", run, *flags)
            files.write_json(done, asked)
        if json.loads(done.read_text()) != asked:
            raise UserError(f"{run} was trained on other data or settings: choose another --out")
        return run

    def error(self, runs: Sequence[Path], ten_crop: bool = False) -> float:
        """Top-1, in percent, of the last weights: choosing the best would flatter noisy runs."""
        name = "+".join(run.name for run in runs) + "-ten-crop" * ten_crop
        scores = runs[0] / f"scores-{name}.json"
        if not scores.exists():
            flags = [f"--checkpoint={run}" for run in runs] + ["--ten-crop"] * ten_crop
            printed = _alexnet("evaluate", "--data", self.data, "--latest", "--json", *flags)
            files.write_json(scores, json.loads(printed))
        return 100 * float(json.loads(scores.read_text())["top1_error"])


def _alexnet(*arguments: object) -> str:
    line = [sys.executable, "-m", "alexnet_jax.main", *map(str, arguments)]
    finished = subprocess.run(line, stdout=subprocess.PIPE, text=True)
    if finished.returncode:
        raise UserError("stopped, for the reason above; the same command carries on")
    return finished.stdout

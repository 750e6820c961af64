"""`checkpoints/<step>/calibration.json`: the temperature that was fitted to those weights."""

import contextlib
import json
import math

from alexnet_jax import files
from alexnet_jax.errors import UserError
from alexnet_jax.locations import Location
from alexnet_jax.run.checkpoints import FOLDER

_FILE = "calibration.json"


def write_temperature(run: Location, step: int, temperature: float) -> None:
    files.write_json(run / FOLDER / str(step) / _FILE, {"temperature": temperature})


def read_temperature(run: Location, step: int) -> float | None:
    if not (path := run / FOLDER / str(step) / _FILE).exists():
        return None
    with contextlib.suppress(ValueError, KeyError, TypeError):
        if 0 < (temperature := json.loads(path.read_bytes())["temperature"]) < math.inf:
            return float(temperature)
    raise UserError(f"{path} is damaged: delete it, for uncalibrated probabilities")

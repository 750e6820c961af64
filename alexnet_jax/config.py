"""Loading a configuration, overriding its fields, and checking their values."""

import ast
import difflib
import math
import runpy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from alexnet_jax.errors import UserError

# A wheel carries the checkout's configs/ inside the package.
_PACKAGE = Path(__file__).parent
PRESETS = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parent / "configs"

_CHOICES: dict[str, tuple[Any, ...]] = {
    "precision": ("auto", "float32", "bfloat16"),
    "data_on_device": ("auto", "always", "never"),
    "model.activation": ("relu", "tanh"),
    "model.pool_window": (2, 3),
    "input.fit": ("crop", "pad", "stretch"),
    "init.scheme": ("paper", "he"),
    "schedule.kind": ("plateau", "steps", "cosine", "linear"),
}
_OBJECTS = ("model.table", "optimizer.name")  # These take a name, or the thing itself.
# Beyond these, every number must be finite and not negative.
_RANGES: list[tuple[str, Callable[[Any], bool], tuple[str, ...]]] = [
    (
        "above 0",
        lambda value: value > 0,
        (
            *("batch_size", "epochs", "log_every", "checkpoint_every", "checkpoint_minutes"),
            *("keep_checkpoints", "model.width", "model.lrn_k", "input.crop", "schedule.patience"),
        ),
    ),
    (
        "below 1",
        lambda value: value < 1,
        (
            *("model.dropout", "optimizer.momentum", "optimizer.label_smoothing"),
            *("schedule.warmup", "schedule.small_crops", "augment.zoom"),
        ),
    ),
    ("odd", lambda value: value % 2 == 1, ("model.lrn_n",)),
    ("below 2**32", lambda value: value < 2**32, ("seed",)),
    ("at most 8", lambda value: value <= 8, ("model.width",)),
    (
        "at most 1024",
        lambda value: value <= 1024,
        ("keep_log_spaced", "input.size", "input_threads", "input_processes"),
    ),
    ("at most 65536", lambda value: value <= 65536, ("batch_size",)),
    ("at most 1000", lambda value: value <= 1000, ("least_epoch_steps",)),
]


def load_config(
    source: str | Path = "default", overrides: Mapping[str, Any] | None = None
) -> ConfigDict:
    """Returns a preset, or what a Python file's `get_config()` does, locked against new fields.

    Args:
        source: A preset's name, such as "default", or the path of a config file. With
            "FILE.py:TEXT", its `get_config` is given the text.
        overrides: New values by dotted name, such as {"mesh.data": 2}. Text is converted.
    """
    file, given, argument = str(source).partition(".py:")
    is_file = given or file.endswith(".py")
    path = Path(f"{file}.py" if given else file) if is_file else PRESETS / f"{file}.py"
    if not path.is_file():
        presets = ", ".join(sorted(preset.stem for preset in PRESETS.glob("*.py")))
        raise UserError(
            f"there is no config file or preset {str(source)!r}; the presets are {presets}"
        )
    try:
        config = runpy.run_path(str(path))["get_config"](*[argument] if given else []).lock()
    except UserError:
        raise
    except Exception as error:  # The file is the user's own code.
        raise UserError(f"{path} has no working get_config(): {error!r}") from error
    known = fields(config)
    for name, value in (overrides or {}).items():
        _require_known(name, known)
        config.update_from_flattened_dict({name: _converted(name, value, known[name])})
    return config


def fields(config: Any, prefix: str = "") -> dict[str, Any]:
    """Every value by its dotted name."""
    flat: dict[str, Any] = {}
    for name, value in config.items():
        nested = isinstance(value, ConfigDict | dict)
        flat |= fields(value, f"{prefix}{name}.") if nested else {prefix + name: value}
    return flat


def check(config: ConfigDict) -> None:
    """Refuses a config with unknown or missing fields, or values out of range."""
    values, known = fields(config), fields(load_config())
    for name, value in values.items():
        _require_known(name, known)
        if isinstance(value, int | float) and not (math.isfinite(value) and value >= 0):
            raise UserError(f"config.{name} must be a number of at least 0, not {value}")
    if missing := sorted(known.keys() - values.keys()):
        raise UserError(f"the config lacks {missing[0]}: start from load_config('default')")
    for name, choices in _CHOICES.items():
        if values[name] not in choices:
            allowed = ", ".join(map(str, choices))
            raise UserError(f"config.{name} must be one of {allowed}, not {values[name]!r}")
    for wording, holds, names in _RANGES:
        for name in names:
            if not holds(values[name]):
                raise UserError(f"config.{name} must be {wording}, not {values[name]}")
    if config.init.freeze and not config.init.run:
        raise UserError("config.init.freeze needs config.init.run, the run to fine-tune")


def _require_known(name: str, known: Mapping[str, Any]) -> None:
    if name not in known:
        close = [k for k in known if k.endswith(f".{name}")] or difflib.get_close_matches(
            name, known, 1
        )
        hint = f"; did you mean {close[0]}?" if close else ""
        raise UserError(f"unknown config field {name!r}{hint}")


def _converted(name: str, value: Any, current: Any) -> Any:
    if isinstance(value, bool) and not isinstance(current, bool):
        raise UserError(f"config.{name} is not a switch: it takes a value like {current!r}")
    if name in _OBJECTS:
        return value
    kind, text = type(current), str(value)
    try:
        if kind is bool:
            return {"true": True, "1": True, "false": False, "0": False}[text.lower()]
        if kind is tuple:
            return tuple(int(item) for item in ast.literal_eval(f"[{text.strip('()[]')}]"))
        return kind(text)
    except (KeyError, ValueError, SyntaxError, TypeError) as error:
        raise UserError(f"config.{name} takes a value like {current!r}, not {value!r}") from error

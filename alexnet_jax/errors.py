"""The one exception that the user, not the program, has to act on."""

import importlib
from collections.abc import Iterable
from types import ModuleType


class UserError(Exception):
    """A problem with the input or the machine. The message is one line that names the cause."""


def listed(items: Iterable[object], most: int = 5) -> str:
    """Joins the first few items for a message: 'a, b, c and 7 more'."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def require(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or names the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"this needs {module}, from the '{extra}' extra: "
            f"run pip install '.[{extra}]' in the alexnet-jax checkout"
        ) from error

"""The classes of a net whose file does not list them.

`imagenet.txt` has ILSVRC-2012's wnids in order, with WordNet's names as torchvision shortens them.
"""

import logging
from pathlib import Path

from alexnet_jax.data.sources.ilsvrc_labels import below_title, class_and_name
from alexnet_jax.data.sources.rows import read_bytes, rows_of
from alexnet_jax.errors import UserError

_log = logging.getLogger(__name__)

_IMAGENET = Path(__file__).with_name("imagenet.txt")


def classes_and_names(count: int, path: Path | None) -> tuple[tuple[str, ...], dict[str, str]]:
    """From the user's file; or else ImageNet's if there are 1,000, and numbers if not."""
    if path is None and count != 1000:
        _log.info("The classes are numbered from 0; --classes names them.")
        return tuple(map(str, range(count))), {}
    path = path or _IMAGENET
    rows = list(rows_of(read_bytes(path), str(path)))
    pairs = [class_and_name(row) for row in (rows if len(rows) == count else below_title(rows))]
    classes, names = [label for label, _ in pairs], {label: name for label, name in pairs if name}
    if len(classes) != count or len(set(classes)) != count:
        raise UserError(
            f"{path} has {len(classes)} lines and {len(set(classes))} distinct classes, "
            f"but the net has {count}"
        )
    return tuple(classes), names

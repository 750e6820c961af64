"""Which folders are splits and which are classes: told by what they hold, and then by name."""

import itertools
import logging
import os
from collections.abc import Iterable
from pathlib import Path

from alexnet_jax.data.sources.listing import holds_images, subfolders
from alexnet_jax.data.sources.splits import TEST, TRAIN, UNLABELLED, VAL, WHOLE, plain_role, role_in
from alexnet_jax.errors import UserError, listed

_log = logging.getLogger(__name__)

_IF_CLASSES = "if they are classes, move all class folders into a folder called train"


def find_splits(root: Path) -> dict[str, Path]:
    """For each role, the folder that holds its class folders."""
    inner = _wrapped(root)
    if inner and (not role_in(inner.name) or _has_several_splits(inner)):
        return find_splits(inner)
    if splits := _splits(root):
        return _by_role(root, splits)
    if not plain_role(os.path.basename(os.path.abspath(root))):  # What a split holds are classes.
        _check_classes(root)
    return {WHOLE: root}


def _filled(folders: Iterable[Path], most: int | None = None) -> list[Path]:
    """Those that hold images, at any depth. Looking is slow, so ask for no more than is needed."""
    return list(itertools.islice(filter(holds_images, folders), most))


def _wrapped(folder: Path) -> Path | None:
    """The only folder inside, if it holds the images in folders of its own, as in a download."""
    inside = _filled(subfolders(folder), 2)
    return inside[0] if len(inside) == 1 and _filled(subfolders(inside[0]), 1) else None


def _splits(root: Path) -> list[Path]:
    # A folder of photos called "train" is a class, as in bus/ car/ train/: a split holds folders.
    named = [folder for folder in subfolders(root) if role_in(folder.name)]
    splits = [f for f in named if role_in(f.name) != UNLABELLED and _filled(subfolders(f), 1)]
    if not splits or any(plain_role(folder.name) for folder in splits):
        return splits
    # "seg_train" and "bullet_train" are told apart by what lies beside them.
    if len(splits) == 1:
        return splits if len(_filled(subfolders(root), len(named) + 2)) <= len(named) + 1 else []
    return splits if len(_alike(splits)) > 1 else []


def _has_several_splits(folder: Path) -> bool:
    return len({role_in(split.name) for split in _splits(folder)}) > 1


def _by_role(root: Path, splits: list[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for split in splits:
        first = found.setdefault(str(role_in(split.name)), split)
        if first != split:
            raise UserError(f"{root} has both {first.name} and {split.name}: keep one")
    classes: set[str] = set()
    for role in (TRAIN, VAL, TEST):
        if role in found:
            found[role] = _unwrapped(found[role], classes)
            classes = classes or _names(found[role])

    others = _filled(folder for folder in subfolders(root) if folder not in splits)
    for other in others:
        called = role_in(other.name)
        if called in (TRAIN, VAL) and called not in found:
            raise UserError(f"the images in {other} need a folder for each class, or a table")
        if called != UNLABELLED and _holds_most_of(_unwrapped(other, classes), classes):
            raise UserError(
                f"{other} holds the same classes as {splits[0].name}, but its name gives it no "
                f"role: call it train, val or test, or move it out of {root}"
            )
    strays = [other.name for other in others if not role_in(other.name)]
    if strays and not (TRAIN in found and len(found) > 1):
        raise UserError(
            f"cannot tell whether {splits[0]} is a split or a class, beside {listed(strays)}: "
            "put all class folders inside a folder called train"
        )
    if others:
        _log.info("Leaving out %s: not a split with class folders.", listed(others))
    return found


def _unwrapped(split: Path, classes: set[str]) -> Path:
    """Where a split's class folders are: `seg_train/seg_train`, or `train/images`."""
    inner = _wrapped(split)
    return _unwrapped(inner, classes) if inner and inner.name not in classes else split


def _names(folder: Path) -> set[str]:
    return {inner.name for inner in subfolders(folder)}


def _holds_most_of(folder: Path, names: set[str]) -> bool:
    """Whether its subfolders are much the same as `names`. Either side may lack some."""
    own = _names(folder)
    shared = sorted(own & names)
    most = 2 * len(shared) > min(len(own), len(names))
    return most and bool(_filled((folder / name for name in shared), 1))


def _alike(folders: list[Path]) -> list[Path]:
    """Those that hold much the same folders as the fullest of them, if that holds two or more."""
    homes = {folder: _first_fork(folder) for folder in folders}
    fullest = max(map(subfolders, homes.values()), key=len, default=[])
    if len(fullest) < 2 or len(_filled(fullest, 2)) < 2:
        return []
    names = {inner.name for inner in fullest}
    return [folder for folder in folders if _holds_most_of(homes[folder], names)]


def _first_fork(folder: Path) -> Path:
    """Goes down through folders that hold only one folder, as in `part1/part1/{cat,dog}`."""
    inside = subfolders(folder)
    if len(inside) != 1 or not subfolders(inside[0]) or not holds_images(inside[0]):
        return folder
    return _first_fork(inside[0])


def _check_classes(root: Path) -> None:
    """Stops if the folders in `root`, about to be taken for classes, may be something else."""
    folders, siblings = subfolders(root), _names(root)
    nested = {folder: names for folder in folders if (names := _names(folder))}
    for folder, names in nested.items():
        if any(map(role_in, names)) and _has_several_splits(folder):
            raise UserError(f"{folder} holds splits of its own: give that folder as --data")
        if len(names & siblings) > 1 and _holds_most_of(folder, siblings):
            raise UserError(
                f"{folder} holds the same class folders as {root}: give it as --data, "
                "or move it out"
            )

    alike = _alike(list(nested))
    if len(alike) > 1 and len(_filled(folders, 2 * len(alike) + 1)) <= 2 * len(alike):
        shared = sorted(_names(_first_fork(alike[0])))
        advice = f"if they are splits, call them train, val and test; {_IF_CLASSES}"
        if all(map(plain_role, shared)):
            advice = "put the splits above the classes, or give a table of the images as --data"
        raise UserError(f"{listed(alike, 3)} hold the same folders ({listed(shared, 3)}): {advice}")

    named = _filled(folder for folder in folders if role_in(folder.name))
    if len({role_in(f.name) for f in named}) > 1 and _filled(folders, len(named) + 1) == named:
        raise UserError(
            f"{listed(named)} look like splits with no class folders in common: "
            f"give a table of their labels as --data; {_IF_CLASSES}"
        )

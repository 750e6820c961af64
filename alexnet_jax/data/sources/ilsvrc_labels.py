"""ILSVRC-2012's label files: the devkit, and Kaggle's two tables."""

import io
import itertools
import re
import tarfile
import zlib
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from alexnet_jax.data.sources.rows import Row, rows_of
from alexnet_jax.errors import UserError

_MAX_DEVKIT_BYTES = 64 << 20
_MAX_DEVKIT_MEMBERS = 1000
META, GROUND_TRUTH = "meta.mat", "ilsvrc2012_validation_ground_truth.txt"
MAPPING, SOLUTION = "loc_synset_mapping.txt", "loc_val_solution.csv"
LABEL_FILES = (META, GROUND_TRUTH, MAPPING, SOLUTION)
_WNID = re.compile(r"n\d{8}")


def read_devkit_archive(path: Path) -> dict[str, bytes]:
    """The label files in the devkit's archive, by their names in lower case."""
    files, total = {}, 0
    try:
        with tarfile.open(path) as archive:
            for count, member in enumerate(archive):
                total += member.size
                if total > _MAX_DEVKIT_BYTES or count >= _MAX_DEVKIT_MEMBERS:
                    raise UserError(f"{path} holds far more than the devkit does")
                name = PurePosixPath(member.name).name.lower()
                if name in LABEL_FILES and member.isfile():
                    files[name] = archive.extractfile(member).read()  # type: ignore[union-attr]
    except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
        raise UserError(f"{path} is damaged or cut short: {error}") from error
    return files


def class_names(files: dict[str, bytes]) -> dict[str, str]:
    """From wnid to a readable name: the first of its synonyms."""
    if MAPPING not in files:
        synsets = _synsets(files[META]).values() if META in files else ()
        return {wnid: _first_synonym(words) for wnid, words in synsets}
    names = {}
    for row in below_title(rows_of(files[MAPPING], MAPPING)):
        wnid, name = class_and_name(row)
        if not name:
            raise UserError(f"{MAPPING} line {row.line}: expected a wnid and a name: {wnid[:60]!r}")
        names[wnid] = name
    return names


def below_title(rows: Iterable[Row]) -> list[Row]:
    """The rows from the first that holds a wnid, or all of them if none does."""
    rows = list(rows)
    return list(itertools.dropwhile(lambda row: not _WNID.search(row.text), rows)) or rows


def class_and_name(row: Row) -> tuple[str, str | None]:
    """Reads `WNID NAME, SYNONYM, ...`. Any other line is a class with no name."""
    match = re.fullmatch(rf"({_WNID.pattern})[\s,;:]+(.+)", row.text)
    return (match[1], _first_synonym(match[2])) if match else (row.text, None)


def _first_synonym(words: str) -> str:
    return " ".join(re.split("[,;]", words)[0].replace('"', "").split())


def validation_wnids(files: dict[str, bytes]) -> dict[int, str]:
    """From the number in a validation image's name to its wnid."""
    if META in files and GROUND_TRUTH in files:
        # The devkit's ids are not in sorted-wnid order: only meta.mat says what they mean.
        synsets, wnids = _synsets(files[META]), []
        for row in rows_of(files[GROUND_TRUTH], GROUND_TRUTH):
            if not row.text.isdecimal() or int(row.text) not in synsets:
                raise UserError(
                    f"{GROUND_TRUTH} line {row.line}: not a class id: {row.text[:60]!r}"
                )
            wnids.append(synsets[int(row.text)][0])
        return dict(enumerate(wnids, 1))
    if SOLUTION in files:
        return _kaggle_solution(files)
    raise UserError(
        "the validation images have no labels: put ILSVRC2012_devkit_t12.tar.gz "
        "(or Kaggle's LOC_val_solution.csv) beside them"
    )


def image_number(name: str) -> int | None:
    match = re.search(r"ILSVRC2012_val_(\d{8})", name, re.IGNORECASE)
    return int(match[1]) if match else None


def _kaggle_solution(files: dict[str, bytes]) -> dict[int, str]:
    wnids: dict[int, str] = {}
    for row in rows_of(files[SOLUTION], SOLUTION):
        number, line = row.line, row.text
        image, wnid = image_number(line), _WNID.search(line)
        if image is not None and wnid:
            if wnids.setdefault(image, wnid[0]) != wnid[0]:
                raise UserError(f"{SOLUTION} line {number}: a second class for the same image")
        elif image is not None:
            raise UserError(f"{SOLUTION} line {number}: the image has no wnid: {line[:60]!r}")
    return wnids


def _synsets(meta: bytes) -> dict[int, tuple[str, str]]:
    """From devkit id to (wnid, synonyms), for the classes and not the inner nodes above them."""
    import scipy.io  # Slow to import, and needed only here.

    try:
        table = scipy.io.loadmat(io.BytesIO(meta), squeeze_me=True)["synsets"]
        leaves = table[table["num_children"] == 0]
        return {int(s["ILSVRC2012_ID"]): (str(s["WNID"]), str(s["words"])) for s in leaves}
    except Exception as error:  # SciPy raises errors of many types on a damaged file.
        raise UserError(f"{META} is not the devkit's table of classes: {error}") from error

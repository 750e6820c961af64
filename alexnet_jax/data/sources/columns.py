"""Finding the header of a table of labels, and its columns of paths, labels and splits."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from alexnet_jax.data.sources.listing import named_like_a_photo
from alexnet_jax.data.sources.rows import Row
from alexnet_jax.data.sources.splits import plain_role
from alexnet_jax.errors import UserError, listed

# Headers in lower case, letters only. Where two columns could serve, the earlier pattern wins.
_PATH = ("(file|image|img)?paths?", "(file|image|img)s?(name|file|filename|id)?")
_LABEL = ("labels?", "(class|label|category)(name)?|classes", "(class|label|category)id|target")
_SPLIT = ("split|subset|partition",)
_SAMPLE_ROWS = 200


class Columns(NamedTuple):
    header: list[str]  # Empty where the table has none.
    first_row: int
    width: int
    path: int
    label: int
    split: int | None


def find_columns(rows: Sequence[Row], name: str, is_file: Callable[[str], bool]) -> Columns:
    """A header names the columns. Without one, what they hold has to leave no doubt."""
    start = next(
        (
            number
            for number, row in enumerate(rows[:_SAMPLE_ROWS])
            if any(named_like_a_photo(cell) or is_file(cell) for cell in row.cells)
        ),
        None,
    )
    if start is None:
        raise UserError(f"{name} names no image files: each row needs a path, with its suffix")
    first = rows[start]
    header, start = _header(rows, start)
    sample = [row.cells for row in rows[start : start + _SAMPLE_ROWS] if row.cells != header]
    values = {
        column: {cells[column] for cells in sample if column < len(cells)} - {""}
        for column in range(len(header) or max(map(len, sample)))
    }

    def choose(what: str, candidates: list[int]) -> int:
        if not candidates:
            raise UserError(f"{name} line {first.line}: there is no column for the {what}")
        if len(candidates) > 1:
            among = listed(repr(cell(header or first.cells, column)) for column in candidates)
            raise UserError(
                f"{name} line {first.line}: cannot tell which column is the {what} ({among}): "
                f"call one of them {what!r} in a header"
            )
        return candidates[0]

    pictures = [c for c, text in enumerate(first.cells) if is_file(text)]
    pictures = pictures or [c for c, text in enumerate(first.cells) if named_like_a_photo(text)]
    path = choose("path", _called(_PATH, header, pictures) or pictures)
    # Pandas writes its row numbers into a column with no name.
    free = [c for c in values if c != path and values[c] and (not header or header[c])]
    labels = _called(_LABEL, header, [c for c in values if c != path])
    roles = [c for c in free if c not in labels and _mostly_roles(values[c])]
    splits = _called(_SPLIT, header, free) or (roles if len(free) > 1 else [])
    split = choose("split", splits) if splits else None
    label = choose("label", labels or [c for c in free if c != split])
    return Columns(header, start, len(values), path, label, split)


def cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _mostly_roles(values: set[str]) -> bool:
    return 2 * sum(plain_role(value) is not None for value in values) > len(values)


def _header(rows: Sequence[Row], start: int) -> tuple[list[str], int]:
    """The header above the first row that names a picture, and the number of the row below it."""
    for number in reversed(range(start)):
        cells = rows[number].cells
        known = _called((*_PATH, *_LABEL, *_SPLIT), cells, range(len(cells)))
        if known and sum(map(bool, cells)) > 1:
            return cells, number + 1
    # A row whose path is mistyped is no title: it has a label that other rows have.
    below = {text for row in rows[start : start + _SAMPLE_ROWS] for text in row.cells} - {""}
    while start and below.intersection(rows[start - 1].cells):
        start -= 1
    return [], start


def _called(patterns: Sequence[str], header: list[str], columns: Sequence[int]) -> list[int]:
    words = {column: re.sub(r"[\W_]", "", cell(header, column).lower()) for column in columns}
    for pattern in patterns:
        if found := [column for column in columns if re.fullmatch(pattern, words[column])]:
            return found
    return []

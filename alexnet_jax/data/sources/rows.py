"""The rows of a text table, as people and spreadsheets save it."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from alexnet_jax.errors import UserError

MAX_BYTES = 256 << 20
_DELIMITERS = "\t;,|"  # On a tie the first wins: a label is likelier to hold a comma than a tab.
_SAMPLE_LINES = 200
_END = "\uffff"  # Not a character, so in no text.


class Row(NamedTuple):
    line: int
    cells: list[str]  # Without the spaces around them.

    @property
    def text(self) -> str:
        """For a list with an entry to a line, which a spreadsheet may have cut at its commas."""
        return ", ".join(filter(None, self.cells))


def read_bytes(path: Path) -> bytes:
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes")
    return path.read_bytes()


def rows_of(content: bytes, name: str) -> Iterator[Row]:
    """The rows that are not empty. Every cell stays text, be it `NA` or `007`."""
    try:
        lines = io.StringIO(content.decode("utf-8-sig"), newline=None)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(f"{name} line {line} is not UTF-8 text: save it as UTF-8") from error
    delimiter = _delimiter(list(itertools.islice(filter(str.strip, lines), _SAMPLE_LINES)))
    lines.seek(0)
    # A quote that is left open swallows the rest of the file, and this last line with it.
    reader = csv.reader(itertools.chain(lines, [_END]), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if cells == [_END]:
                return
            if cells and cells[-1].endswith(_END):
                raise csv.Error("the file ends inside a cell")
            if any(cells := [cell.strip() for cell in cells]):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{name} line {line}: {error}; is a quote left open?") from error


def _delimiter(lines: list[str]) -> str:
    """The one that divides the most lines, and at least half. In a plain list, none does."""

    def divided(delimiter: str) -> int:
        return sum(delimiter in re.sub('"[^"]*"', "", line) for line in lines)

    best = max(_DELIMITERS, key=divided)
    return best if 2 * divided(best) >= len(lines) else "\t"

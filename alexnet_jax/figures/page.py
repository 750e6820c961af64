"""One self-contained HTML page of figures, which are also left beside it as files."""

import base64
import html
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names

from alexnet_jax import files
from alexnet_jax.errors import UserError

PAGE = "index.html"
# A dollar sign in a class's name is a dollar sign, not the start of a formula.
STYLE: Any = {"text.parse_math": False, "font.size": 9, "figure.constrained_layout.use": True}
# Matplotlib's own font has no Chinese, Japanese or Korean, so it falls back on the system's.
_CJK = "Noto Sans CJK|WenQuanYi|Droid Sans Fallback|Hiragino Sans|Arial Unicode"
STYLE["font.family"] = ["DejaVu Sans", *sorted(filter(re.compile(_CJK).match, get_font_names()))]
TOWER_COLOURS = ("#2b6cb0", "#c05621", "#2f855a", "#6b46c1")
_START = '<!doctype html><html lang="en"><meta charset="utf-8">'
_CSS = (
    "body{font:16px/1.5 system-ui,sans-serif;max-width:60rem;margin:2rem auto;padding:0 1rem;"
    "color:#1a202c;background:#fff;overflow-wrap:anywhere}img{max-width:100%}h2{margin-top:2.5rem}"
    "div{max-height:26rem;overflow:auto}table{border-collapse:collapse;overflow-wrap:normal}"
    "th,td{padding:.2rem .8rem;text-align:right;border-bottom:1px solid #e2e8f0}"
    "th{position:sticky;top:0;background:#fff}th:first-child,td:first-child{text-align:left}"
)


class Section(NamedTuple):
    name: str  # Of its picture's file.
    title: str
    caption: str
    figure: Figure


class Table(NamedTuple):
    name: str
    title: str
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


def shortened(text: str, most: int = 22) -> str:
    text = text.encode(errors="replace").decode()  # A folder's name need not be UTF-8.
    return text if len(text) <= most else text[: most - 1] + "…"


def earlier_pictures(out: Path) -> list[Path]:
    """Those that a report left in the folder: the files that its page holds, byte for byte."""
    page = (out / PAGE).read_bytes() if (out / PAGE).is_file() else b""
    if not (page.startswith(_START.encode()) and b'<h2 id="kernels">' in page):
        if any(path.suffix in (".png", ".html") for path in out.glob("*")):
            raise UserError(
                f"{out} has pictures or pages that are not a report's: choose another folder"
            )
        return []
    sections = re.findall(rb'<h2 id="([\w-]+)">.*?;base64,([^"]*)">', page, re.S)
    held = {out / f"{name.decode()}.png": picture for name, picture in sections}
    return [p for p in held if p.is_file() and base64.b64encode(p.read_bytes()) == held[p]]


def _table(table: Table) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells)

    rows = "\n".join([row("th", table.columns), *(row("td", cells) for cells in table.rows)])
    heading = f"<h2>{html.escape(table.title)}</h2><p>{html.escape(table.caption)}</p>"
    return f'<section id="{table.name}">{heading}<div><table>{rows}</table></div></section>'


def write_page(out: Path, title: str, summary: str, sections: Iterable[Section | Table]) -> None:
    parts = [
        _START,
        '<meta name="generator" content="alexnet-jax">',
        '<meta name="viewport" content="width=device-width">',
        f"<title>{html.escape(title)}</title><style>{_CSS}</style>",
        f"<h1>{html.escape(title)}</h1><p>{html.escape(summary)}</p>",
    ]
    pictures = {}
    for section in sections:
        if isinstance(section, Table):
            parts.append(_table(section))
            continue
        name, heading, caption, figure = section
        figure.savefig(picture := io.BytesIO(), format="png", dpi=110)
        pictures[out / f"{name}.png"] = picture.getvalue()
        source = "data:image/png;base64," + base64.b64encode(picture.getvalue()).decode()
        parts.append(f'<h2 id="{name}">{html.escape(heading)}</h2><p>{html.escape(caption)}</p>')
        parts.append(f'<img alt="{html.escape(heading)}" src="{source}">')
    earlier = earlier_pictures(out)
    if taken := [path for path in pictures if path.exists() and path not in earlier]:
        raise UserError(f"{taken[0]} is not a report's picture: move it, or choose another folder")
    # In this order, the page holds every picture beside it, wherever the writing is stopped.
    for path in earlier:
        path.unlink()
    with files.replacing(out / PAGE) as partial:
        partial.write_text("\n".join(parts), encoding="utf-8", errors="replace")
    for path, content in pictures.items():
        with files.replacing(path) as partial:
            partial.write_bytes(content)

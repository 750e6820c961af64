"""One self-contained HTML page of figures, which are also left beside it as files."""

import base64
import html
import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from alexnet_jax import files

PAGE = "index.html"
# A dollar sign in a class's name is a dollar sign, not the start of a formula.
STYLE: Any = {"text.parse_math": False, "font.size": 9, "figure.constrained_layout.use": True}
TOWER_COLOURS = ("#2b6cb0", "#c05621")
_CSS = (
    "body{font:16px/1.5 system-ui,sans-serif;max-width:60rem;margin:2rem auto;padding:0 1rem;"
    "color:#1a202c;background:#fff;overflow-wrap:anywhere}img{max-width:100%}h2{margin-top:2.5rem}"
)


class Section(NamedTuple):
    name: str  # Of its picture's file.
    title: str
    caption: str
    figure: Figure


def shortened(text: str, most: int = 22) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def write_page(out: Path, title: str, summary: str, sections: Iterable[Section]) -> None:
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width">',
        f"<title>{html.escape(title)}</title><style>{_CSS}</style>",
        f"<h1>{html.escape(title)}</h1><p>{html.escape(summary)}</p>",
    ]
    for name, heading, caption, figure in sections:
        figure.savefig(picture := io.BytesIO(), format="png", dpi=110)
        (out / f"{name}.png").write_bytes(picture.getvalue())
        source = "data:image/png;base64," + base64.b64encode(picture.getvalue()).decode()
        parts.append(f'<h2 id="{name}">{html.escape(heading)}</h2><p>{html.escape(caption)}</p>')
        parts.append(f'<img alt="{html.escape(heading)}" src="{source}">')
    with files.replacing(out / PAGE) as partial:
        partial.write_text("\n".join(parts), encoding="utf-8", errors="replace")

"""`alexnet predict`"""

import argparse
import csv
import io
import json
import logging
import sys
from typing import Any

from alexnet_jax.data.sources.listing import expand
from alexnet_jax.errors import UserError
from alexnet_jax.files import as_text_cell
from alexnet_jax.inference.ensemble import Ensemble
from alexnet_jax.inference.net import Prediction, load

_log = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> int:
    if args.csv and args.json:
        raise UserError("choose one of --csv and --json")
    paths, status = expand(args.images), 0
    ensemble = Ensemble(
        [load(run, args.step, args.precision) for run in args.checkpoint],
        args.ten_crop,
        args.lesion,
    )
    top = min(args.top or (1 if args.csv else 5), len(ensemble.classes))
    table, least = _start_table(top) if args.csv else None, args.min_probability
    for path, result in ensemble.predict(paths, top):
        if isinstance(result, str):
            _log.error("error: %s", result)
            status = 1
        if table:
            table.writerow(map(as_text_cell, _row(path, result, top, least)))
        elif isinstance(result, list):
            (_print_json if args.json else print_predictions)(path, result, least)
    return status


def print_predictions(title: str, predictions: list[Prediction], least: float = 0) -> None:
    print(title)
    for label, probability, name in _likely(predictions, least):
        print(f"  {probability:6.1%}  {label}" + (f" ({name})" if name else ""))
    if not _likely(predictions, least):
        print(f"  {_unsure(predictions[0])}")


def _print_json(path: str, predictions: list[Prediction], least: float) -> None:
    kept = _likely(predictions, least)
    rows = [{k: v for k, v in row._asdict().items() if v is not None} for row in kept]
    print(json.dumps({"path": path, "predictions": rows}))


def _start_table(top: int) -> Any:
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
        sys.stdout.write("\ufeff")  # The byte-order mark tells Excel that it is UTF-8.
    suffixes = ["", *(f"_{place}" for place in range(2, top + 1))]
    columns = [c + suffix for suffix in suffixes for c in ("prediction", "probability", "name")]
    (table := csv.writer(sys.stdout)).writerow(["path", *columns, "note"])
    return table


def _row(path: str, result: list[Prediction] | str, top: int, least: float) -> list[str]:
    """Every photo has its row. The note says why one has no prediction."""
    kept = [] if isinstance(result, str) else _likely(result, least)
    note = result if isinstance(result, str) else "" if kept else _unsure(result[0])
    cells = [cell for label, p, name in kept for cell in (label, f"{p:.6f}", name or "")]
    return [path, *cells, *[""] * (3 * top - len(cells)), note]


def _likely(predictions: list[Prediction], least: float) -> list[Prediction]:
    return [guess for guess in predictions if guess.probability >= least]


def _unsure(best: Prediction) -> str:
    return f"unsure: perhaps {best.name or best.label} ({best.probability:.1%})"

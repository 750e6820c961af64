"""What a net gets wrong, and how far its probabilities can be trusted."""

import collections

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from alexnet_jax.errors import listed
from alexnet_jax.figures.page import TOWER_COLOURS, Section, Table, shortened
from alexnet_jax.inference.evaluation import Evaluation

_PAIRS, _MOST_IN_A_MATRIX = 15, 25
_THRESHOLDS = (0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)


def _percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.0%}"


def per_class(found: Evaluation, names: list[str], account: str) -> Table:
    shown = dict(zip(found.classes, names, strict=True))
    present = [(shown.pop(label), score) for label, score in found.worst_classes()]
    low, high = found.top1_interval()
    caption = (
        f"The error is {found.error(1):.1%} on {found.images:,} images ({account}), with a 95% "
        f"interval of {low:.1%} to {high:.1%}. With each class counting equally, it is "
        f"{found.balanced_error():.1%}."
    )
    if found.problems:
        caption += f" {len(found.problems):,} more could not be read."
    if never := [name for name, score in present if score["precision"] is None]:
        caption += f" Never predicted: {listed(never)}."
    if shown:
        caption += f" No images, and so no score: {listed(list(shown.values()))}."
    rows = [
        (name, f"{score['images']:,}", _percent(score["recall"]), _percent(score["precision"]))
        for name, score in present
    ]
    columns = ("Class", "Images", "Found (recall)", "Right when predicted (precision)")
    return Table("classes", "Each class, worst first", caption, columns, rows)


def confusion(found: Evaluation, names: list[str]) -> Section:
    read = found.read
    pairs = collections.Counter(
        zip(found.labels[read].tolist(), found.guesses[read].tolist(), strict=True)
    )
    mistakes = collections.Counter({p: count for p, count in pairs.items() if p[0] != p[1]})
    caption = f"{mistakes.total():,} mistakes in {pairs.total():,} images."
    names = [shortened(name) for name in names]
    if len(names) > _MOST_IN_A_MATRIX:
        figure, worst = Figure(figsize=(9, 4.5)), mistakes.most_common(_PAIRS)[::-1]
        axes = figure.subplots()
        axes.barh(range(len(worst)), [count for _, count in worst], color=TOWER_COLOURS[0])
        axes.set_yticks(
            range(len(worst)), [f"{names[a]} taken for {names[b]}" for (a, b), _ in worst]
        )
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set_xlabel("images")
        return Section("confusion", "The most confused pairs", caption, figure)
    side, shares = 3 + 0.3 * len(names), np.zeros((len(names), len(names)))
    figure, images = Figure(figsize=(side + 2, side)), np.bincount(found.labels[read])
    axes = figure.subplots()
    for (true, guess), count in pairs.items():
        shares[true, guess] = count / images[true]
        colour = "white" if shares[true, guess] > 0.5 else "black"
        axes.text(guess, true, str(count), ha="center", va="center", size=8, color=colour)
    drawn = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(drawn, shrink=0.7, format=PercentFormatter(1), label="of the true class")
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="taken for", ylabel="true class")
    caption += " A cell's colour is its share of its row, so a rare class shows like a common one."
    return Section("confusion", "The confusion matrix", caption, figure)


def thresholds(found: Evaluation, temperature: float) -> Table:
    rows = []
    for least in _THRESHOLDS:
        kept = found.read & (found.probabilities >= least)
        right, claimed = found.ranks[kept] == 0, found.probabilities[kept]
        means = (_percent(float(x.mean()) if kept.any() else None) for x in (claimed, right))
        rows.append((str(least), f"{kept.sum():,} ({kept.sum() / found.images:.0%})", *means))
    caption = "What predict's --min-probability would keep of these images. " + (
        "The probabilities are not calibrated."
        if temperature == 1
        else f"The probabilities are calibrated, with a temperature of {temperature:.2f}."
    )
    columns = ("Least probability", "Images kept", "Their mean probability", "Right")
    return Table("thresholds", "How far to trust a probability", caption, columns, rows)


def worst_first(found: Evaluation) -> np.ndarray:
    """Indices of images: each class's most confident mistake, then each one's second, and so on;
    and after all mistakes, the right guesses from the least confident up."""
    read = np.flatnonzero(found.read)
    wrong, right = read[found.ranks[read] > 0], read[found.ranks[read] == 0]
    wrong = wrong[np.argsort(-found.probabilities[wrong], kind="stable")]
    turns, counts = [], collections.Counter[int]()
    for label in found.labels[wrong].tolist():
        turns.append(counts[label])
        counts[label] += 1
    doubtful = right[np.argsort(found.probabilities[right], kind="stable")]
    return np.concatenate([wrong[np.argsort(turns, kind="stable")], doubtful])

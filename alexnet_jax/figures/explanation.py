"""Grad-CAM, drawn over the photo."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure


def explanation(photo: np.ndarray, towers: Sequence[np.ndarray], title: str) -> Figure:
    """The photo, all towers' evidence, and each one's; all [side, side] and on one scale."""
    maps = {"both towers" if len(towers) == 2 else "the whole net": np.sum(towers, 0)}
    maps |= {f"tower {i}": tower for i, tower in enumerate(towers) if len(towers) > 1}
    most = max(1e-30, *(evidence.max() for evidence in maps.values()))
    figure = Figure(figsize=(2.6 * (1 + len(maps)), 3.2))
    figure.suptitle(title, size=11)
    first, *others = figure.subplots(1, 1 + len(maps))
    first.imshow(photo)
    first.set_title("what the net sees")
    for axes, (name, evidence) in zip(others, maps.items(), strict=True):
        axes.imshow(photo.mean(-1), cmap="gray", vmin=0, vmax=255)
        axes.imshow(evidence, cmap="inferno", vmin=0, vmax=most, alpha=0.6)
        axes.set_title(name if evidence.max() > 0 else f"{name}: no evidence for it")
    for axes in figure.axes:
        axes.axis("off")
    return figure

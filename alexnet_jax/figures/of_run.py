"""The figures that need only the run folder."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch

from alexnet_jax.figures.page import TOWER_COLOURS, Section, shortened
from alexnet_jax.model.tables import Architecture, Conv

_KERNELS_IN_A_ROW = 16


def _colour(tower: int) -> str:
    return TOWER_COLOURS[tower % len(TOWER_COLOURS)]


def colour_selectivity(kernels: np.ndarray) -> np.ndarray:
    """For each of [size, size, 3, kernels], the share of its energy that grey images miss."""
    grey = kernels.mean(2, keepdims=True)
    energy = np.maximum((kernels**2).sum((0, 1, 2)), 1e-30)
    return np.asarray(((kernels - grey) ** 2).sum((0, 1, 2)) / energy)


def kernels(net: Architecture, weights: np.ndarray) -> Section:
    """The paper's Figure 3."""
    towers = np.split(weights, net.towers, -1)
    rows = -(-towers[0].shape[-1] // _KERNELS_IN_A_ROW)
    figure = Figure(figsize=(9, net.towers * (0.56 * rows + 0.35)))
    for number, (tower, (axes,)) in enumerate(
        zip(towers, figure.subplots(net.towers, squeeze=False), strict=True)
    ):
        step = len(tower) + 1
        sheet = np.ones((rows * step - 1, _KERNELS_IN_A_ROW * step - 1, 3))
        for i, kernel in enumerate(np.moveaxis(tower, -1, 0)):
            top, left = (step * place for place in divmod(i, _KERNELS_IN_A_ROW))
            scaled = kernel / max(abs(kernel).max(), 1e-30)
            sheet[top : top + step - 1, left : left + step - 1] = 0.5 + 0.5 * scaled
        axes.imshow(sheet, interpolation="nearest")
        axes.set_title(
            f"Tower {number}: colour selectivity {colour_selectivity(tower).mean():.2f}",
            color=_colour(number),
        )
        axes.axis("off")
    caption = (
        "Each kernel is scaled to its own range. Colour selectivity is the mean share of a "
        "kernel's energy that a grey image cannot excite: 0 for a colour-blind tower, "
        "about 0.67 for random weights."
    )
    return Section("kernels", "The first layer's kernels", caption, figure)


def curves(rows: list[dict[str, Any]], classes: int) -> Section:
    figure = Figure(figsize=(9, 3))
    panels = {
        "Loss": {"loss": "training", "val_loss": "validation"},
        "Error": {
            "train_top1_error": "training top-1",
            "val_top1_error": "validation top-1",
            "val_top5_error": "validation top-5",
        },
        "Learning rate": {"learning_rate": "rate"},
    }
    if classes <= 5:
        del panels["Error"]["val_top5_error"]
    for axes, (title, lines) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        for key, label in lines.items():
            steps, values = (
                np.array([(row["step"], row[key]) for row in rows if key in row]).reshape(-1, 2).T
            )
            axes.plot(
                steps, values, ".-" if key.startswith("val") else "-", label=label, linewidth=1
            )
        axes.set(title=title, xlabel="step", ylim=(0, None))
        if len(lines) > 1:
            axes.legend(frameon=False)
    return Section(
        "curves", "Training", "Training's figures are with dropout and augmentation on.", figure
    )


def split(net: Architecture) -> Section:
    """The paper's Figure 2, with a device for each tower."""
    figure = Figure(figsize=(9, 1.2 * net.towers + 0.4))
    axes, half = figure.subplots(), 0.32  # Of a box's width.
    for column, (layer, _, (*pixels, channels), pooled) in enumerate(net.shapes()):
        gathers = column > 0 and (not isinstance(layer, Conv) or layer.cross_connected)
        for tower in range(net.towers):
            own = channels if channels % net.towers else channels // net.towers
            label = f"{shortened(layer.name, 10)}\n{'×'.join(map(str, [*pixels, own]))}"
            if isinstance(layer, Conv) and layer.pool:
                label += f"\npool {pooled[0]}×{pooled[1]}"
            corner, style = (column - half, -tower - 0.25), "round,pad=0,rounding_size=0.05"
            axes.add_patch(FancyBboxPatch(corner, 2 * half, 0.5, style, color=_colour(tower)))
            axes.text(column, -tower, label, ha="center", va="center", color="white", size=7)
            for source in (range(net.towers) if gathers else [tower]) if column else ():
                ends = [column - 1 + half, column - half], [-source, -tower]
                axes.plot(*ends, color="#4a5568", linewidth=1, zorder=0)
        if gathers and net.towers > 1:
            axes.text(column - 0.5, 0.35, "all-gather", ha="center", size=8, color="#4a5568")
    axes.set(xlim=(-0.5, len(net.layer_names) - 0.5), ylim=(0.6 - net.towers, 0.55))
    axes.set_yticks(-np.arange(net.towers), [f"device {tower}" for tower in range(net.towers)])
    axes.tick_params(length=0, labelbottom=False)
    axes.set_frame_on(False)
    caption = "Each box is a layer's output on one device. " + (
        "Where lines cross, the towers exchange activations; weights never move."
        if net.towers > 1
        else "This net has one tower, so more devices share the batch."
    )
    if net.lrn_reach:
        caption += f" LRN also reads the nearest {net.lrn_reach} channels of the next tower."
    return Section("split", "The net on the mesh", caption, figure)

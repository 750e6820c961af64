"""The figures that need images."""

import collections
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from alexnet_jax.data.augment import Augmentation, augment
from alexnet_jax.data.dataset import NO_LABEL, Batch, Examples
from alexnet_jax.data.preprocessing import Preprocessing
from alexnet_jax.errors import UserError
from alexnet_jax.figures.page import TOWER_COLOURS, Section, shortened
from alexnet_jax.inference.ensemble import Ensemble
from alexnet_jax.inference.net import Net, in_batches
from alexnet_jax.inference.readout import Readout

_PHOTOS, _QUERIES, _NEIGHBOURS, _PAIRS = 8, 5, 6, 15
_MOST_SEARCHED = 10_000
_MOST_IN_A_MATRIX = 25


def _sample(examples: Examples, count: int) -> np.ndarray:
    return np.sort(np.random.RandomState(0).permutation(len(examples))[:count])


def _class_names(net: Net) -> list[str]:
    return [shortened(net.description.names.get(label, label)) for label in net.classes]


def sample_photos(net: Net, examples: Examples) -> tuple[Batch, list[str]]:
    """A few readable images, and their file names."""
    indices = _sample(examples, _PHOTOS)
    images, labels, problems = examples.load(indices, net.description.preprocessing.framing)
    if not (read := labels != NO_LABEL).any():
        raise UserError(f"cannot read {problems[0]}")
    files = [Path(examples.name(i)).name for i in indices[read]]
    return Batch(images[read], labels[read], problems), files


def _photo_grid(rows: Sequence[Sequence[np.ndarray]]) -> Figure:
    figure = Figure(figsize=(9, 9 * len(rows) / max(len(rows[0]), _NEIGHBOURS)))
    for row, line in zip(
        rows, figure.subplots(len(rows), len(rows[0]), squeeze=False), strict=True
    ):
        for image, axes in zip(row, line, strict=True):
            axes.imshow(image)
            axes.axis("off")
    return figure


def top_five(net: Net, photos: Batch, files: list[str]) -> Section:
    """The left of the paper's Figure 4."""
    figure, names = Figure(figsize=(9, 7.4)), _class_names(net)
    grid = figure.add_gridspec(4, 4, height_ratios=[2, 1.1] * 2)
    for i, (image, label, row) in enumerate(
        zip(photos.images, photos.labels, net.probabilities(photos.images), strict=True)
    ):
        above, below = (figure.add_subplot(grid[i // 4 * 2 + part, i % 4]) for part in (0, 1))
        above.imshow(image)
        above.set_title(names[label])
        for place, guess in enumerate(np.argsort(-row, kind="stable")[:5]):
            below.barh(-place, row[guess], color=TOWER_COLOURS[int(guess == label)], alpha=0.55)
            below.text(0.02, -place, f"{names[guess]}  {row[guess]:.0%}", va="center", size=8)
        below.set(xlim=(0, 1), ylim=(-4.5, 0.5))
        above.axis("off")
        below.axis("off")
    caption = (
        f"The right class is above each photo, and its bar is orange. Files: {', '.join(files)}."
    )
    return Section("top-five", "Unseen photos and their top five", caption, figure)


def neighbours(net: Net, photos: Batch, training: Examples) -> Section:
    """The right of the paper's Figure 4."""
    layer = net.description.architecture.layer_names[-2]
    framing = net.description.preprocessing.framing
    queries, searched = photos.images[:_QUERIES], _sample(training, _MOST_SEARCHED)

    def vectors(images: np.ndarray) -> np.ndarray:
        return net.decoded_features(images, Readout((layer,)))[layer].reshape(len(images), -1)

    def distances(indices: np.ndarray) -> np.ndarray:
        images, labels, _ = training.load(indices, framing)
        found = np.linalg.norm(vectors(images)[None] - wanted[:, None], axis=-1)
        return np.where(labels[None] == NO_LABEL, np.inf, found)

    wanted = vectors(queries)
    nearest = np.concatenate(list(in_batches(distances, searched)), 1).argsort(1)[:, :_NEIGHBOURS]
    rows = [
        [query, *training.load(searched[row], framing).images]
        for query, row in zip(queries, nearest, strict=True)
    ]
    caption = (
        "On the left, unseen photos; beside each, the closest of "
        f"{len(searched):,} training images, by Euclidean distance."
    )
    return Section("neighbours", f"Nearest training images in {layer}", caption, _photo_grid(rows))


def confusion(net: Net, validation: Examples, account: str) -> Section:
    pairs: collections.Counter[tuple[int, int]] = collections.Counter()
    for probabilities, labels, _ in Ensemble([net]).classify(validation):
        read = labels != NO_LABEL
        pairs.update(
            zip(labels[read].tolist(), probabilities[read].argmax(1).tolist(), strict=True)
        )
    mistakes = collections.Counter(
        {pair: count for pair, count in pairs.items() if pair[0] != pair[1]}
    )
    caption = f"{mistakes.total():,} mistakes in {pairs.total():,} images ({account})."
    if unreadable := len(validation) - pairs.total():
        caption += f" {unreadable:,} more could not be read."
    names = _class_names(net)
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
    side, matrix = 3 + 0.3 * len(names), np.zeros((len(names), len(names)))
    figure = Figure(figsize=(side, side))
    axes = figure.subplots()
    for (true, guess), count in pairs.items():
        matrix[true, guess] = count
        colour = "white" if count > max(pairs.values()) / 2 else "black"
        axes.text(guess, true, str(count), ha="center", va="center", size=8, color=colour)
    axes.imshow(matrix, cmap="Blues")
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="taken for", ylabel="true class")
    return Section("confusion", "The confusion matrix", caption, figure)


def augmentation(net: Net, photo: np.ndarray) -> Section:
    about, count = net.description, 2 * _NEIGHBOURS - 1
    assert about.config and about.statistics
    settings = {
        name.removeprefix("augment."): v
        for name, v in about.config.items()
        if name.startswith("augment.")
    }
    crop = about.architecture.crop
    unchanged = Preprocessing(about.preprocessing.framing, (0,) * 3, (255,) * 3)
    draws = Augmentation(**settings).draw(
        jax.random.key(0), count, len(photo), crop, about.statistics
    )
    views = [
        photo,
        *np.clip(augment(jax.numpy.stack([photo] * count), draws, crop, unchanged), 0, 1),
    ]
    caption = "One photo, and then as training would see it on eleven occasions."
    return Section(
        "augmentation",
        "Crops, flips and lighting",
        caption,
        _photo_grid([views[:_NEIGHBOURS], views[_NEIGHBOURS:]]),
    )

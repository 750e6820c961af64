"""The figures that need images."""

from collections.abc import Sequence

import jax
import numpy as np
from matplotlib.figure import Figure

from alexnet_jax.data.augment import Augmentation, augment
from alexnet_jax.data.dataset import NO_LABEL, Batch, Examples
from alexnet_jax.data.preprocessing import Preprocessing
from alexnet_jax.figures.page import TOWER_COLOURS, Section, shortened
from alexnet_jax.inference.evaluation import sample
from alexnet_jax.inference.net import Net, in_batches
from alexnet_jax.inference.readout import Readout

PHOTOS, _QUERIES, _NEIGHBOURS = 8, 5, 6
_MOST_SEARCHED = 10_000


def class_names(net: Net) -> list[str]:
    return [net.description.names.get(label, label) for label in net.classes]


def _photo_grid(rows: Sequence[Sequence[np.ndarray]]) -> Figure:
    figure = Figure(figsize=(9, 9 * len(rows) / max(len(rows[0]), _NEIGHBOURS)))
    for row, line in zip(
        rows, figure.subplots(len(rows), len(rows[0]), squeeze=False), strict=True
    ):
        for image, axes in zip(row, line, strict=True):
            axes.imshow(image)
            axes.axis("off")
    return figure


def mistakes(net: Net, photos: Batch, files: list[str]) -> Section:
    """The left of the paper's Figure 4, for the photos that the net does worst on."""
    names, rows = [shortened(name) for name in class_names(net)], -(-len(files) // 4)
    figure, probabilities = Figure(figsize=(9, 3.7 * rows)), net.probabilities(photos.images)
    grid = figure.add_gridspec(2 * rows, 4, height_ratios=[2, 1.1] * rows)
    for i, (image, label, row) in enumerate(
        zip(photos.images, photos.labels, probabilities, strict=True)
    ):
        above, below = (figure.add_subplot(grid[i // 4 * 2 + part, i % 4]) for part in (0, 1))
        above.imshow(image)
        above.set_title(f"{i + 1}. {names[label]}")
        for place, guess in enumerate(np.argsort(-row, kind="stable")[:5]):
            below.barh(-place, row[guess], color=TOWER_COLOURS[int(guess == label)], alpha=0.55)
            below.text(0.02, -place, f"{names[guess]}  {row[guess]:.0%}", va="center", size=8)
        below.set(xlim=(0, 1), ylim=(-4.5, 0.5))
        above.axis("off")
        below.axis("off")
    wrong = int((probabilities.argmax(1) != photos.labels).sum())
    caption = "The right class is above each photo, and its bar is orange. "
    if wrong:
        caption += "The classes take turns. A confident mistake is often a wrong label. "
    if wrong < len(files):
        caption += f"From number {wrong + 1} on, they are the least confident right guesses. "
    caption += "Files: " + ", ".join(f"({i}) {file}" for i, file in enumerate(files, 1))
    title = "The most confident mistakes" if wrong else "The least confident guesses"
    return Section("mistakes", title, caption, figure)


def neighbours(net: Net, photos: Batch, training: Examples) -> Section:
    """The right of the paper's Figure 4."""
    layer = net.description.architecture.layer_names[-2]
    framing = net.description.preprocessing.framing
    queries, searched = photos.images[:_QUERIES], sample(training, _MOST_SEARCHED)

    def vectors(images: np.ndarray) -> np.ndarray:
        return net.decoded_features(images, Readout((layer,)))[layer].reshape(len(images), -1)

    def distances(indices: np.ndarray) -> np.ndarray:
        images, labels, _ = training.load(indices, framing)
        found = np.linalg.norm(vectors(images)[None] - wanted[:, None], axis=-1)
        return np.where(labels[None] == NO_LABEL, np.inf, found)

    wanted = vectors(queries)
    nearest = np.concatenate(list(in_batches(distances, searched)), 1).argsort(1)[:, :_NEIGHBOURS]
    found = [training.load(searched[row], framing) for row in nearest]
    rows = [[query, *batch.images] for query, batch in zip(queries, found, strict=True)]
    figure, names = _photo_grid(rows), class_names(net)
    panels = iter(figure.axes)
    for own, batch in zip(photos.labels, found, strict=False):
        for place, label in enumerate([own, *batch.labels]):
            colour = TOWER_COLOURS[int(label == own)] if place else "black"
            name = "unreadable" if label == NO_LABEL else shortened(names[label], 18)
            next(panels).set_title(name, size=8, color=colour)
    caption = (
        f"On the left, the photos above; beside each, the closest of {len(searched):,} training "
        "images, by Euclidean distance. Those of its own class are labelled in orange."
    )
    return Section("neighbours", f"Nearest training images in {layer}", caption, figure)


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

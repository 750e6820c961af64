"""The training set's bit depth, its mean colour and the principal components of its colours."""

import contextlib
import dataclasses

import numpy as np

from alexnet_jax.data import pipeline
from alexnet_jax.data.dataset import NO_LABEL, Dataset, Examples, Statistics
from alexnet_jax.data.images.decode import Framing, Levels, UnreadableImage, levels_used
from alexnet_jax.errors import UserError

SAMPLE_IMAGES = 2048
_PIXELS_A_SIDE = 64


def _sample(examples: Examples) -> np.ndarray:
    return np.sort(np.random.RandomState(0).permutation(len(examples))[:SAMPLE_IMAGES])


def fit_framing(framing: Framing, dataset: Dataset) -> Framing:
    """With the set's own bit depth, if it has one. Prepared data knows how it was read."""
    if dataset.framing and framing.fit == "crop":
        framing = dataclasses.replace(framing, fit=dataset.framing.fit)
    if dataset.framing and dataset.framing.legacy:
        framing = dataclasses.replace(framing, levels=None, legacy=True)
    else:
        first = next(filter(None, dataset.given))
        levels = dataset.framing.levels if dataset.framing else find_levels(first)
        framing = dataclasses.replace(framing, levels=levels or framing.levels, legacy=False)
    dataset.check_suits(framing)
    return framing


def find_levels(examples: Examples) -> Levels | None:
    """`Framing.levels` for a training set: the widest that a fixed sample of its images uses."""

    def used(chunk: np.ndarray) -> list[Levels]:
        found = []
        for row in examples.rows[chunk].tolist():
            with contextlib.suppress(UnreadableImage):  # It is named when it is loaded.
                found.append(levels_used(examples.store.read(row)[0]))
        return [levels for levels in found if levels]

    parts = pipeline.in_parallel(used, pipeline.chunks(_sample(examples), 32))
    found = [levels for part in parts for levels in part]
    return (min(black for black, _ in found), max(white for _, white in found)) if found else None


def compute_statistics(examples: Examples, framing: Framing) -> Statistics:
    """From a grid of pixels in each of a fixed sample of the images."""
    sample = _sample(examples)
    step = max(1, framing.size // _PIXELS_A_SIDE)

    def moments(chunk: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
        images, labels, problems = examples.load(chunk, framing)
        rgb = images[labels != NO_LABEL, ::step, ::step].reshape(-1, 3)
        # Whole numbers, so the sums are exact in whatever order they are taken.
        pixels = np.column_stack([rgb, np.ones(len(rgb))])
        return pixels.T @ pixels, problems

    sums = np.zeros((4, 4))
    problems: list[str] = []
    for part, unreadable in pipeline.in_parallel(moments, pipeline.chunks(sample, 32)):
        sums += part
        problems += unreadable
    if len(problems) > unreadable_limit(len(examples)):
        raise UserError(
            f"too many unreadable training images, {len(problems)} of {len(sample)} tried; "
            f"the first is {problems[0]}"
        )
    mean = sums[3, :3] / sums[3, 3] / 255
    covariance = sums[:3, :3] / sums[3, 3] / 255**2 - np.outer(mean, mean)
    values, columns = np.linalg.eigh(covariance)
    vectors = columns.T[::-1]
    vectors *= np.where(vectors[:, :1] < 0, -1, 1)  # Their sign is arbitrary: fix it.
    std = np.sqrt(np.diag(covariance).clip(0))
    return Statistics(mean.tolist(), std.tolist(), values[::-1].clip(0).tolist(), vectors.tolist())


def unreadable_limit(images: int) -> int:
    """How many images of a training set may be skipped: 1% or five, and under half."""
    return min(max(5, images // 100), (images - 1) // 2)

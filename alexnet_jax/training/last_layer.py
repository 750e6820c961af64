"""The last layer that fine-tuning starts from: a logistic regression on the net's own features.

A random layer would send meaningless gradients into the trained ones (Kumar et al., 2022), and its
size would suit only one scale of activations.
"""

import numpy as np

from alexnet_jax.data import pipeline
from alexnet_jax.data.dataset import NO_LABEL, Dataset
from alexnet_jax.data.preprocessing import centre_crop
from alexnet_jax.inference.engine import Engine
from alexnet_jax.inference.readout import Readout
from alexnet_jax.model.alexnet import AlexNet, Params
from alexnet_jax.run.description import Description

_MOST_IMAGES = 2048
_PENALTY = 0.03  # For features of length 1, against the sum of the images' losses.
_NOISE = 0.1  # More of it, by the features' mean square, for the noise that dropout will add.
_STEPS = 300


def with_last_layer(
    params: Params, source: Description, about: Description, dataset: Dataset
) -> Params:
    """From the weights of `source` to those for the classes of `about`.

    A class that both have keeps its weights, unless the images speak against them.
    """
    net, examples = source.architecture, dataset.train
    assert examples
    last, columns = net.denses[-1], {name: i for i, name in enumerate(source.classes)}
    known = np.array([columns.get(name, -1) for name in about.classes])
    kernel, bias = (params[last.name][w][..., known] * (known >= 0) for w in ("kernel", "bias"))
    engine, layer = Engine(AlexNet(net), about.preprocessing, params), net.feature_names[-2]

    def read(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        images, labels, _ = examples.load(indices, about.preprocessing.framing)
        found = engine.read(centre_crop(images, net.crop), Readout((layer,)))[layer]
        return found.reshape(len(labels), -1)[labels != NO_LABEL], labels[labels != NO_LABEL]

    parts = pipeline.in_parallel(read, pipeline.chunks(_even_sample(examples.labels), 128), 2)
    features, labels = map(np.concatenate, zip(*parts, strict=True))
    kernel, bias = regress(features * net.input_scale(last), labels, kernel, bias)
    return params | {last.name: {"kernel": kernel, "bias": bias}}


def _even_sample(labels: np.ndarray) -> np.ndarray:
    """An image of each class in turn, for as long as it has one."""
    order = np.random.RandomState(0).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    turn = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return np.sort(order[np.argsort(turn, kind="stable")[:_MOST_IMAGES]])


def regress(
    features: np.ndarray, labels: np.ndarray, kernel: np.ndarray, bias: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Minimises the cross-entropy, with every class weighing the same, plus a penalty on leaving
    the given `kernel`. Scaling the features [N, inputs] changes no logit."""
    weights = 1 / np.bincount(labels)[labels, None]
    weights = (weights / weights.sum()).astype(np.float32)
    mean = (weights * features).sum(0)
    centred = features - mean
    variance = (weights * centred**2).sum() or 1.0
    penalty = _PENALTY / len(labels) + _NOISE * (weights * features**2).sum(0).mean() / variance
    # The kernel can only move by a mix of the images' features, so the unknowns are that mix
    # [N, classes] and, in one more row, the change of the bias.
    basis = np.pad(centred @ centred.T / variance, ((0, 0), (0, 1)), constant_values=1)
    start, truth = features @ kernel + bias, labels[:, None] == np.arange(len(bias))
    mix = ahead = np.zeros((len(labels) + 1, len(bias)), np.float32)
    for step in range(_STEPS):  # Nesterov's method. The loss's curvature is at most a half.
        logits = start + basis @ ahead
        odds = np.exp(logits - logits.max(1, keepdims=True))
        errors = weights * (odds / odds.sum(1, keepdims=True) - truth)
        slope = np.vstack([errors + penalty * ahead[:-1], errors.sum(0)])
        before, mix = mix, ahead - slope / (0.55 + penalty)
        ahead = mix + step / (step + 3) * (mix - before)
    moved = centred.T @ mix[:-1] / variance
    return kernel + moved, bias + mix[-1] - mean @ moved

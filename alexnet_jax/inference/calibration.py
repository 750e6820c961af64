"""Temperature scaling (Guo et al., 2017): one divisor of the logits, fitted on held-out images, so
that of the guesses given 80%, about 80% are right. It changes no guess."""

import logging

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from alexnet_jax.data.dataset import NO_LABEL, Examples
from alexnet_jax.inference.evaluation import sample
from alexnet_jax.inference.net import in_batches, load
from alexnet_jax.inference.readout import Readout
from alexnet_jax.locations import Location
from alexnet_jax.run.temperature import write_temperature

_log = logging.getLogger(__name__)

FEWEST, _MOST = 15, 2000
# Of log T around 0. A few images that are all guessed right would otherwise send T to 0.
_PRIOR_DEVIATION = 0.5


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The likeliest temperature, for logits [N, classes]."""

    def loss(log_temperature: float) -> float:
        scaled = log_softmax(logits.astype(float) / np.exp(log_temperature), 1)
        prior = (log_temperature / _PRIOR_DEVIATION) ** 2 / 2
        return float(prior - scaled[np.arange(len(labels)), labels].sum())

    return float(np.exp(minimize_scalar(loss, bounds=(-5, 5)).x))


def calibrate(run: Location, held_out: Examples) -> None:
    """Stores a temperature with the checkpoint that inference will use, if there are the images."""
    if len(held_out) < FEWEST:
        _log.info("The probabilities are not calibrated: that takes %d held-out images.", FEWEST)
        return
    net = load(str(run))
    last, framing = net.layers[-1], net.description.preprocessing.framing

    def read(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        images, labels, _ = held_out.load(indices, framing)
        logits = net.decoded_features(images, Readout((last,)))[last]
        return logits[labels != NO_LABEL], labels[labels != NO_LABEL]

    batches = in_batches(read, sample(held_out, _MOST))
    logits, labels = map(np.concatenate, zip(*batches, strict=True))
    if len(labels) >= FEWEST:
        write_temperature(run, net.step, temperature := fit_temperature(logits, labels))
        _log.info(
            "Calibrated the probabilities on %d held-out images: temperature %.2f.",
            *(len(labels), temperature),
        )

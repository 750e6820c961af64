"""The loss and the errors of a batch."""

from typing import Any

import jax
import jax.numpy as jnp

Metrics = dict[str, jax.Array]


def metrics_of(
    logits: jax.Array, labels: jax.Array, smoothing: float = 0.0, prior: Any = None
) -> Metrics:
    """The mean cross-entropy and errors, for logits [N, classes]. A label of -1 marks padding.

    A `prior` [classes] is each class's share of the images. Its log is added to the logits, so the
    net itself learns to treat all classes as equally common (Menon et al., 2021).
    """
    logits = logits if prior is None else logits + jnp.log(prior)[None]
    logs, classes = jax.nn.log_softmax(logits), jnp.arange(logits.shape[1])[None]
    own = jnp.where(classes == labels[:, None], logs, 0).sum(1, keepdims=True)
    others = jnp.average(logs, 1, prior)  # Even smoothing would let the rarest class always win.
    losses = -(1 - smoothing) * own[:, 0] - smoothing * others
    losses = jnp.where(labels < classes.size, losses, jnp.nan)  # No such class: fail loudly.
    # A tie goes to the earlier class, as in `predict`, and NaN is never right.
    rank = (~((logs < own) | ((logs == own) & (classes >= labels[:, None])))).sum(1)
    each = {"loss": losses, "top1_error": rank >= 1, "top5_error": rank >= 5}
    images = jnp.maximum(jnp.sum(labels >= 0), 1)
    return {name: jnp.where(labels >= 0, x, 0).sum() / images for name, x in each.items()}

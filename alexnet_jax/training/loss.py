"""The loss and the errors of a batch."""

import jax
import jax.numpy as jnp

Metrics = dict[str, jax.Array]


def metrics_of(logits: jax.Array, labels: jax.Array, smoothing: float = 0.0) -> Metrics:
    """The mean cross-entropy and errors, for logits [N, classes]. A label of -1 marks padding."""
    logs, classes = jax.nn.log_softmax(logits), jnp.arange(logits.shape[1])[None]
    own = jnp.where(classes == labels[:, None], logs, 0).sum(1, keepdims=True)
    losses = -(1 - smoothing) * own[:, 0] - smoothing * logs.mean(1)
    losses = jnp.where(labels < classes.size, losses, jnp.nan)  # No such class: fail loudly.
    # A tie goes to the earlier class, as in `predict`, and NaN is never right.
    rank = (~((logs < own) | ((logs == own) & (classes >= labels[:, None])))).sum(1)
    each = {"loss": losses, "top1_error": rank >= 1, "top5_error": rank >= 5}
    images = jnp.maximum(jnp.sum(labels >= 0), 1)
    return {name: jnp.where(labels >= 0, x, 0).sum() / images for name, x in each.items()}

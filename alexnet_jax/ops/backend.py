"""Which hardware the operations are tuned for. Every choice gives the same values."""

import jax

# `with tuned_for("gpu"):` overrides JAX's default backend, to test or export for other hardware.
# "plain" gives the definitions themselves.
tuned_for = jax.make_user_context(default_value=None)


def backend() -> str:
    return str(tuned_for.value or jax.default_backend())


def precision(x: jax.Array) -> str | None:
    """For a product with x. Left alone, accelerators round float32 factors to fewer bits."""
    return "highest" if x.dtype == "float32" else None

"""Which hardware the operations are tuned for. Every choice gives the same values."""

from pathlib import Path

import jax

# `with tuned_for("gpu"):` overrides JAX's default backend, to test or export for other hardware.
# "plain" gives the definitions themselves.
tuned_for = jax.make_user_context(default_value=None)


def backend() -> str:
    return str(tuned_for.value or jax.default_backend())


def no_slower(dtype: str) -> str:
    """float32 in place of bfloat16 where that would be emulated, and so lose speed and digits."""
    return dtype if backend() != "cpu" or _cpu_multiplies_bfloat16() else "float32"


def _cpu_multiplies_bfloat16() -> bool:
    info = Path("/proc/cpuinfo")
    return info.exists() and "avx512_bf16" in info.read_text()


def precision(x: jax.Array) -> str | None:
    """For a product with x. Left alone, accelerators round float32 factors to fewer bits."""
    return "highest" if x.dtype == "float32" else None

"""`jax.jit`, with the compiler options that suit the hardware."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from alexnet_jax.ops.cpu.scratch import Spares, with_scratch


def compiler_options(onednn: bool = False) -> dict[str, Any]:
    if jax.default_backend() != "cpu":
        return {}
    # Left alone, XLA's CPU loops use only half of an AVX-512 register.
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    if onednn:  # XLA's own convolution turns bfloat16 back into float32.
        options["xla_cpu_experimental_onednn_custom_call"] = True
    return options


class jit:
    """Takes `jax.jit`'s arguments, and can be called inside another transform just the same."""

    def __init__(self, function: Callable[..., Any], onednn: bool = False, **options: Any) -> None:
        functools.update_wrapper(self, function)
        self._onednn = onednn
        self._jit = functools.partial(jax.jit, function, **options)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # JAX takes compiler options only for the outermost function.
        nested = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((args, kwargs)))
        return (self._jit() if nested else self.outermost)(*args, **kwargs)

    @functools.cached_property
    def outermost(self) -> Any:
        return self._jit(compiler_options=compiler_options(self._onednn))

    def lower(self, *args: Any, **kwargs: Any) -> jax.stages.Lowered:
        return self._jit(compiler_options=compiler_options(self._onednn)).lower(*args, **kwargs)


class jit_step(jit):
    """`jit` for a large program with no static arguments. On a CPU it keeps its working memory."""

    def __init__(self, *args: Any, spares: Spares | None = None, **options: Any) -> None:
        """Functions that are given the same `spares` keep only the latest one's memory."""
        super().__init__(*args, **options)
        self.spares = spares or Spares()

    @functools.cached_property
    def outermost(self) -> Any:
        if jax.default_backend() != "cpu":
            return super().outermost
        donate = "donate_argnums" in self._jit.keywords
        return with_scratch(self._jit(), donate, compiler_options(self._onednn), self.spares)


def steps_per_dispatch(multiply_adds: int) -> int:
    """For steps whose forward pass takes so many. A CPU can stop only between dispatches."""
    return max(1, min(10, int(4e11 / multiply_adds))) if jax.default_backend() == "cpu" else 10

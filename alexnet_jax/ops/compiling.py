"""`jax.jit`, with the compiler options that suit the hardware."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from alexnet_jax.ops.cpu.scratch import with_scratch


def compiler_options() -> dict[str, Any]:
    if jax.default_backend() != "cpu":
        return {}
    # Left alone, XLA's CPU loops use only half of an AVX-512 register.
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    if jax.__version_info__ < (0, 12):  # These drop optimization barriers before fusing loops.
        options["xla_disable_hlo_passes"] = "cse_barrier_expander"
    return options


class jit:
    """Takes `jax.jit`'s arguments, and can be called inside another transform just the same."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        functools.update_wrapper(self, function)
        self._jit = functools.partial(jax.jit, function, **options)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # JAX takes compiler options only for the outermost function.
        nested = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((args, kwargs)))
        return (self._jit() if nested else self.outermost)(*args, **kwargs)

    @functools.cached_property
    def outermost(self) -> Any:
        return self._jit(compiler_options=compiler_options())

    def lower(self, *args: Any, **kwargs: Any) -> jax.stages.Lowered:
        return self._jit(compiler_options=compiler_options()).lower(*args, **kwargs)


class jit_step(jit):
    """`jit` for a function of a `TrainState`, which keeps its working memory on a CPU."""

    @functools.cached_property
    def outermost(self) -> Any:
        if jax.default_backend() != "cpu":
            return super().outermost
        return with_scratch(self._jit(), "donate_argnums" in self._jit.keywords, compiler_options())


def steps_per_dispatch(multiply_adds: int) -> int:
    """For steps whose forward pass takes so many. A CPU can stop only between dispatches."""
    return max(1, min(10, int(4e11 / multiply_adds))) if jax.default_backend() == "cpu" else 10

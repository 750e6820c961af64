"""Keeping a program's working memory from one call to the next.

XLA takes that memory from malloc at every call. glibc maps any block over 32 MiB afresh, so the
kernel has to fault each page in again, which can take as long as the arithmetic. But XLA also uses
a donated argument's buffer for whatever fits in it, until an output is written there. So the
program is given spare arrays, which it overwrites at its end and hands back for the next call.
"""

import functools
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

# XLA stores what these compute, and fuses most other operations away.
_STORED = ("dot_general", "conv_general_dilated", "scan", "optimization_barrier")
_SMALLEST_BYTES, _REUSED_BYTES = 1 << 20, 32 << 20
# Which buffers, largest first, are alive at once. A gradient keeps half of them, and a forward pass
# three. Validation also transforms its kernels, which XLA does for all layers at the start.
_TRAINING, _VALIDATION, _INFERENCE = slice(0, None, 2), slice(10), slice(3)


class Spares:
    """The spare arrays of programs that are not running.

    A program that finds none of its own frees the oldest, so there are never more sets than there
    have been calls at one time.
    """

    def __init__(self) -> None:
        self._kept: list[tuple[Any, list[jax.Array]]] = []
        self._lock = threading.Lock()

    def take(self, program: Any) -> list[jax.Array] | None:
        with self._lock:
            place = next((i for i, (owner, _) in enumerate(self._kept) if owner == program), 0)
            owner, arrays = self._kept.pop(place) if self._kept else (None, None)
        return arrays if owner == program else None

    def put(self, program: Any, arrays: list[jax.Array]) -> None:
        self._kept.append((program, arrays))

    def free(self) -> None:
        with self._lock:
            self._kept.clear()


def with_scratch(
    step: Any, donate: bool, compiler_options: dict[str, Any], spares: Spares
) -> Callable[..., Any]:
    """Compiles a jitted function whose first argument may have a `mesh`, and may be donated."""

    def run(scratch: list[jax.Array], state: Any, args: Any, kwargs: Any) -> Any:
        results = step(state, *args, **kwargs)
        # Made from the results, so that nothing is overwritten until they are all there.
        floats = [x for x in jax.tree.leaves(results) if x.dtype == "float32"]
        small = [x for x in floats if x.ndim < 2] or [x.ravel()[:1] for x in floats]
        last = jax.lax.optimization_barrier(sum(x.sum() for x in small))
        sizes = tuple(x.shape[1] for x in scratch)
        return results, _filled(sizes, getattr(state, "mesh", None), last)

    run.__name__ = step.__name__
    options: Any = {"keep_unused": True, "compiler_options": compiler_options}
    compiled = jax.jit(run, donate_argnums=(0, 1) if donate else 0, **options)

    def call(state: Any, *args: Any, **kwargs: Any) -> Any:
        leaves, tree = jax.tree.flatten((state, args, kwargs))
        program = step, tree, tuple(map(np.shape, leaves))
        if (scratch := spares.take(program)) is None:
            mesh = getattr(state, "mesh", None)
            alive = _TRAINING if donate else _VALIDATION if mesh else _INFERENCE
            sizes = _sizes(step.trace(state, *args, **kwargs).jaxpr.jaxpr, alive)
            # Committed to a device, as those that come back are, or the next call would compile.
            scratch = _filled(sizes, mesh, 0 if mesh else jax.device_put(0, leaves[0].sharding))
        results, scratch = compiled(scratch, state, args, kwargs)
        spares.put(program, scratch)
        return results

    return call


@functools.partial(jax.jit, static_argnums=(0, 1))
def _filled(sizes: tuple[int, ...], mesh: Mesh | None, value: Any) -> list[jax.Array]:
    arrays = [jnp.full((mesh.size if mesh else 1, size), value, jnp.float32) for size in sizes]
    if mesh is None:
        return arrays
    each = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    return jax.lax.with_sharding_constraint(arrays, each)  # type: ignore[no-any-return]


def _sizes(jaxpr: Any, alive: slice) -> tuple[int, ...]:
    """In floats. A spare array holds one buffer at a time."""
    sizes = sorted((n for n in _stored_bytes(jaxpr) if n >= _SMALLEST_BYTES), reverse=True)[alive]
    if sum(sizes) < _REUSED_BYTES:
        return ()
    # Round sizes are filled quickest. No two are equal, or XLA would fill one and copy it.
    return tuple((n // 4096 + len(sizes) - i) * 1024 for i, n in enumerate(sizes))


def _stored_bytes(jaxpr: Any) -> Iterator[int]:
    for equation in jaxpr.eqns:
        if equation.primitive.name in _STORED:
            yield from (math.prod(v.aval.shape) * v.aval.dtype.itemsize for v in equation.outvars)
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from _stored_bytes(inner)

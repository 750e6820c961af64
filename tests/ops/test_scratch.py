from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import alexnet_jax as ax
from alexnet_jax.ops.cpu import scratch


@jax.tree_util.register_static
class Meshed(NamedTuple):
    mesh: jax.sharding.Mesh


@jax.jit
def step(state, x):
    """Takes two 36 MB arrays in passing."""
    wide = jnp.tanh(x @ x.T)
    return (jax.lax.optimization_barrier(2 * wide) @ x).sum(0)


def test_spare_arrays_change_no_result_and_are_handed_on_from_call_to_call(monkeypatch):
    made, sizes = [], scratch._sizes
    monkeypatch.setattr(scratch, "_sizes", lambda *a, **k: made.append(sizes(*a, **k)) or made[-1])
    state, call = Meshed(ax.make_mesh(2)), scratch.with_scratch(step, False, {}, scratch.Spares())
    for seed, rows in enumerate([3000, 3000, 3000, 10]):
        x = np.random.default_rng(seed).random((rows, 2), np.float32)
        expected = (2 * np.tanh(np.float64(x) @ x.T) @ x).sum(0)
        np.testing.assert_allclose(call(state, x), expected, rtol=1e-4)
    assert [4 * sum(floats) for floats in made] == [pytest.approx(72e6, rel=0.01), 0]


def test_a_program_without_a_mesh_is_compiled_only_once(caplog):
    x = np.ones((3000, 2), np.float32)
    weights = jax.device_put(np.ones(2), jax.devices()[0])
    call = scratch.with_scratch(step, False, {}, scratch.Spares())
    with jax.log_compiles():
        for _ in range(3):
            call(weights, x)
    assert caplog.text.count("Compiling jit(step)") == 1

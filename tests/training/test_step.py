"""What the compiled step of the full-size net is made of. Nothing here runs it."""

import collections
import math
import re

import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding

from alexnet_jax import create_state, load_config, make_mesh
from alexnet_jax.commands.traffic import bytes_sent
from alexnet_jax.data.dataset import Statistics
from alexnet_jax.data.images.decode import Framing
from alexnet_jax.data.preprocessing import Preprocessing
from alexnet_jax.ops.backend import tuned_for
from alexnet_jax.parallel.shardings import BATCH, shardings_like
from alexnet_jax.run.description import Description
from alexnet_jax.training.dispatch import Dispatch
from alexnet_jax.training.settings import Settings


def full_step(data, precision="float32", steps=1, classes=1000, frozen=()):
    settings = Settings.of(load_config("default", {"precision": precision}))
    net, mesh = settings.architecture.with_classes(classes), make_mesh(2, data)
    preprocessing = Preprocessing(Framing(), (120.0,) * 3, (1.0,) * 3)
    statistics = Statistics([0.5] * 3, [0.2] * 3, [0.2, 0.02, 0.004], np.eye(3).tolist())
    dispatch = Dispatch(settings, Description(net, (), {}, preprocessing, statistics), net.crop)
    model, tx, key = settings.model(net), settings.optimizer.build(2, frozen), jax.random.key(0)
    shapes, array = jax.eval_shape(lambda: create_state(model, tx, mesh, key)), jax.ShapeDtypeStruct
    state = jax.tree.map(
        lambda s, on: array(s.shape, s.dtype, sharding=on),
        shapes,
        shardings_like(shapes.params, shapes, mesh),
    )
    rows = NamedSharding(mesh, BATCH)
    batch = array((128, 256, 256, 3), "uint8", sharding=rows), array((128,), "int32", sharding=rows)
    arguments = state, [batch] * steps, array((steps,), "float32"), array((), "int32"), key, None
    return jax.jit(dispatch.train, donate_argnums=0), arguments, net, mesh


def collectives(text):
    """(kind, elements of the result, devices taking part) for each collective in compiled HLO."""
    kinds = (
        "all-gather|reduce-scatter|all-reduce|all-to-all|collective-permute|collective-broadcast"
    )
    for result, kind, groups in re.findall(
        rf"= (.*?) ({kinds})\(.*?replica_groups=(.*?), [a-z_]+=", text
    ):
        elements = sum(
            math.prod(map(int, re.findall(r"\d+", s))) for s in re.findall(r"\[(.*?)\]", result)
        )
        if groups.startswith("mesh"):
            sizes = dict(re.findall(r"'(\w+)'=(\d+)", groups))
            devices = math.prod(
                int(sizes[name]) for name in re.findall(r"'(\w+)'", groups.rpartition("{")[2])
            )
        else:
            devices = groups.partition("}")[0].count(",") + 1
        if devices > 1:
            yield kind, elements, devices


def sent(kind, elements, devices):
    share = {"all-gather": 1 / devices, "reduce-scatter": 1, "all-reduce": 2 / devices}[kind]
    return 4 * elements * share * (devices - 1)


@pytest.mark.parametrize(("data", "saving"), [(1, 6), (4, 10)])
def test_the_step_moves_activations_and_never_a_fully_connected_weight(data, saving):
    step, arguments, net, mesh = full_step(data)
    compiled = step.lower(*arguments).compile()
    found, rows, devices = list(collectives(compiled.as_text())), 128 // data, 2 * data

    gathers = [(rows * 13 * 13 * 256, 2), (rows * 9216, 2), *[(128 * 9216, data)] * (data > 1)]
    gathers += [(128 * 4096, devices)] * 2 + [(128 * 1000, devices)]
    expected = [("all-gather", *gather) for gather in gathers]
    expected += [("reduce-scatter", elements // n, n) for elements, n in gathers]
    expected += [("all-gather", 128, data)] * (data > 1)  # The labels.
    assert collections.Counter(c for c in found if c[0] != "all-reduce") == collections.Counter(
        expected
    )
    # The three metrics and, along `data`, half of the convolutions' gradients.
    assert sum(c[1] for c in found if c[0] == "all-reduce") <= 3 + 2_334_080 // 2 * (data > 1)

    total = sum(sent(*collective) for collective in found)
    assert total <= 2 * (devices - 1) / devices * 4 * 60_965_224 / saving
    labels = sent("all-gather", 128, data)
    assert sum(bytes_sent(net, mesh, 128).values()) + labels == pytest.approx(total, abs=100)

    here = sum(math.prod(w.sharding.shard_shape(w.shape)) for w in jax.tree.leaves(arguments[0]))
    assert here == 2 * (2_334_080 // 2 + 58_631_144 // devices) + 3  # With two counts and the rate.
    assert compiled.memory_analysis().alias_size_in_bytes == 4 * here  # All of it is donated.


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_step_lowers_for_accelerators_with_their_own_convolutions(platform):
    with tuned_for(platform):
        step, arguments, _, _ = full_step(2, "bfloat16", steps=3)
        exported = jax.export.export(step, platforms=[platform])(*arguments)
    convolutions = re.findall(r"stablehlo\.convolution.*", exported.mlir_module())
    assert len(convolutions) == 14  # Five forwards, five for kernels and four for inputs.
    assert all("bf16" in line and "feature_group_count = 1" in line for line in convolutions)
    assert {str(result.dtype) for result in exported.out_avals} == {"float32", "int32"}


def test_frozen_layers_cost_no_gradient_and_units_that_do_not_divide_are_accounted_for():
    def compiled(frozen):
        step, arguments, net, mesh = full_step(2, classes=1001, frozen=frozen)
        with tuned_for("gpu"):
            return step.lower(*arguments).compile().as_text(), net, mesh

    text, net, mesh = compiled(())
    total = sum(sent(*collective) for collective in collectives(text))
    assert sum(bytes_sent(net, mesh, 128).values()) == pytest.approx(total, abs=400)
    backwards = r"transpose\(jvp\(AlexNet\)\)/[\w.]*/(\w+)/"
    assert set(re.findall(backwards, text)) >= set(net.layer_names)
    text = compiled(net.layer_names[:4])[0]
    assert set(re.findall(backwards, text)) & set(net.layer_names) == set(net.layer_names[4:])

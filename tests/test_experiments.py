import json

import numpy as np
import pytest

from alexnet_jax import UserError
from alexnet_jax.config import check, load_config
from experiments import activations, claims, results, runs, towers
from experiments.claims import CLAIMS, Measured
from tests import making


@pytest.fixture
def commands(monkeypatch):
    """Stands in for the command: checks each config."""
    lines = []

    def alexnet(*line):
        lines.append(line)
        if line[0] == "evaluate":
            return json.dumps({"top1_error": 0.25})
        config = load_config(
            line[1], dict(f.removeprefix("--config.").split("=") for f in line[6:])
        )
        check(config)
        line[5].mkdir(parents=True, exist_ok=True)
        return ""

    monkeypatch.setattr(runs, "_alexnet", alexnet)
    return lines


def test_claims_share_their_runs_and_a_second_pass_runs_nothing(commands, tmp_path):
    setting = runs.Setting("photos", "default", claims.SMALL, tmp_path)
    for _ in range(2):
        commands.clear()
        for claim in (CLAIMS[name] for name in CLAIMS.keys() - {"relu"}):
            claim.choice(setting, [0, 1]), claim.alternative(setting, [0, 1])
        assert len(set(commands)) == len(commands)
    assert not commands
    with pytest.raises(UserError, match="other data or settings"):
        runs.Setting("other photos", "default", claims.SMALL, tmp_path).train({}, 0)


@pytest.mark.parametrize("best", [0.00025, 0.002, 0.008])
def test_each_activation_is_timed_at_its_best_rate(best, tmp_path, monkeypatch):
    trials = []

    def train(data, activation, rate, seed, most):
        trials.append((rate, seed))
        needs = 10 + seed + 20 * abs(np.log2(rate / best))  # Far off, none gets there.
        return [(e, 1 - 0.75 * e / needs) for e in range(int(min(needs, most)) + 1)]

    monkeypatch.setattr(activations, "_train", train)
    for _ in range(2):
        found = CLAIMS["relu"].alternative(runs.Setting("photos", "cifar", {}, tmp_path), [0, 1, 2])
        assert found[:2] == (f"tanh at rate {best}", [10, 11, 12])
    assert len(set(trials)) == len(trials) and {(best / 2, 0), (best * 2, 0)} < set(trials)
    with pytest.raises(UserError, match="other data"):
        CLAIMS["relu"].alternative(runs.Setting("other", "cifar", {}, tmp_path), [0])


@pytest.mark.slow
def test_a_curve_ends_at_the_goal(photos, tmp_path):
    curve = activations.curve(
        runs.Setting(str(photos), "cifar", {}, tmp_path), "relu", 0.002, 0, 40
    )
    errors = [error for _, error in curve]
    assert min(errors[:-1]) > 0.25 >= errors[-1] and activations.epochs_to_goal(curve) < 40
    activations.plot({"relu": [curve]}, tmp_path / "relu.png")
    assert (tmp_path / "relu.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_a_real_run_is_trained_and_scored(run, photos, tmp_path):
    setting = runs.Setting(str(photos), "default", making.TINY, tmp_path)
    expected = 100 * making.rows(run)[-1]["val_top1_error"]
    assert claims.error("base")(setting, [0]).values == [pytest.approx(expected)]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("against", "cells"),
    [
        ([20, 21, 22], "b: 21.0 ± 1.0 | agrees"),
        ([9, 12, 15], "b: 12.0 ± 3.0 | within noise"),
        ([12, 12, 12], "b: 12.0 ± 0.0 | within noise"),
        ([1, 2, 3], "b: 2.0 ± 1.0 | **disagrees**"),
    ],
)
def test_the_table_says_when_a_result_disagrees_or_is_noise(against, cells, tmp_path):
    result = results.Result(CLAIMS["lrn"], Measured("a", [10, 11, 12]), Measured("b", against))
    assert results.table({"lrn": result}).endswith(f"a: 11.0 ± 1.0 | {cells} |\n")
    results.plot({"lrn": result}, tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_towers_are_specialised_only_if_few_random_splits_differ_as_much():
    random = np.random.default_rng(0)
    grey = np.repeat(random.normal(size=(5, 5, 1, 8)), 3, 2)
    coloured = random.normal(size=(5, 5, 1, 8)) * np.reshape([1, 0, -1], (3, 1))
    apart = towers.specialisation(np.concatenate([grey, coloured], -1))
    assert apart.towers == pytest.approx((0, 1)) and apart.p < 0.001
    assert apart.chance == pytest.approx(0.5)  # Six and two, or more uneven, is 13% of splits.
    mixed = towers.specialisation(np.stack([grey, coloured], -1).reshape(5, 5, 3, 16))
    assert mixed.towers == pytest.approx((0.5, 0.5)) and mixed.p > 0.5

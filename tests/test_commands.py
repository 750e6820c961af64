import sys

import pytest

import alexnet_jax
from alexnet_jax import UserError
from alexnet_jax.config import PRESETS, check
from alexnet_jax.parallel.mesh import mesh_shape
from tests import making
from tests.making import call


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--data", "nowhere"], "'nowhere' does not exist"),
        (["--data", ""], "'' does not exist"),
        (["--config.batchsize=3"], "unknown config field 'batchsize'; did you mean batch_size"),
        (["--config.epochs", "many"], "epochs takes a value like 90"),
        (["--config.model.activation=gelu"], "must be one of relu, tanh"),
        (["--config.log_every=0"], "log_every must be above 0"),
        (["--config.optimizer.learning_rate=nan"], "at least 0"),
        (["--config.input.crop=30"], "crop is too small"),
        (["--config=defualt"], "no config file or preset 'defualt'"),
        (["--config.mesh.data=3"], "batch_size 128 is not divisible"),
        (["--config.mesh.data=128"], "needs 256 devices"),
        (["--config.mesh.model=4"], "does not divide 2 towers"),
        (["--config.model.towers=5"], "5 towers, which do not divide conv1's"),
        (["--config.model.table=vgg"], "one of paper, merged"),
        (["--config.optimizer.name=chain"], "Optax has no optimizer 'chain'"),
        (["--processes=2"], "go together"),
    ],
)
def test_a_mistake_is_named_before_anything_is_compiled_or_written(
    photos, tmp_path, flags, message
):
    with pytest.raises(UserError, match=message):
        call("--data", photos, "--workdir", tmp_path / "run", *flags)
    assert not (tmp_path / "run").exists()


def test_a_mistake_is_one_line_and_a_failing_exit(tmp_path):
    result = making.execute(making.command_line("--data", "nowhere"), cwd=tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == "error: the data folder 'nowhere' does not exist\n"


@pytest.mark.parametrize(
    ("asked", "towers", "devices", "expected"),
    [
        ((0, 0), 2, None, (1, 2)),
        ((0, 1), 2, None, (1, 1)),
        ((0, 0), 1, None, (2, 1)),
        ((2, 2), 1, None, (4, 1)),
        ((0, 0), 2, 1, (1, 1)),
        ((0, 0), 2, 8, (4, 2)),
        ((8, 0), 2, 8, (8, 1)),
        ((0, 0), 2, 6, (2, 2)),
        ((0, 0), 4, 8, (2, 4)),
        ((0, 0), 4, None, (1, 2)),
        ((0, 4), 4, None, (1, 4)),
    ],
)
def test_the_mesh_fits_the_hardware(asked, towers, devices, expected):
    assert mesh_shape(*asked[::-1], towers, 128, devices) == expected[::-1]


@pytest.mark.parametrize("preset", sorted(path.stem for path in PRESETS.glob("*.py")))
def test_every_preset_is_sound(preset, capsys):
    check(alexnet_jax.load_config(preset))
    assert call("summary", "--config", preset) == 0 and "conv3" in capsys.readouterr().out


def test_summary_gives_the_papers_totals(capsys):
    mesh = "--config.mesh.model=2", "--config.mesh.data=1"
    call("summary", "--config", making.ROOT / "configs/default.py", *mesh)
    total = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("Total"))
    assert total.split() == ["Total", "60,965,224", "724,406,816", "30,482,612"]


@pytest.mark.slow
def test_without_data_it_demonstrates(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert call(*making.TINY_FLAGS) == 0
    output, losses = capsys.readouterr().out, making.losses(tmp_path / "runs/demonstration-default")
    assert "96 images: top-1 error" in output and "--data PHOTOS" in output
    assert losses[-1] < losses[0] / 2


_IMPORTS = """
import logging, os, signal, sys
import alexnet_jax.main
assert "jax" not in sys.modules and "numpy" not in sys.modules
import jax

def state():
    ours = {k: v for k, v in os.environ.items() if k.startswith(("JAX", "XLA", "MALLOC"))}
    flags = [jax.config.values[n] for n in ("jax_num_cpu_devices", "jax_compilation_cache_dir")]
    return ours, flags, signal.getsignal(signal.SIGTERM), logging.root.handlers[:]

before = state()
for name in alexnet_jax.__all__:
    getattr(alexnet_jax, name)
assert state() == before and not {"torch", "tensorflow", "onnx"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 3)  # Fails once JAX has made its devices.
"""


def test_importing_is_lazy_and_changes_nothing():
    result = making.execute([sys.executable, "-c", _IMPORTS])
    assert result.returncode == 0, result.stderr


_OWN_DEVICES = """
import sys, jax, alexnet_jax
jax.config.update("jax_num_cpu_devices", 4)
alexnet_jax.load(sys.argv[1])
assert jax.device_count() == 4
"""


def test_a_number_of_devices_that_the_user_chose_is_kept(run):
    result = making.execute([sys.executable, "-c", _OWN_DEVICES, run])
    assert result.returncode == 0, result.stderr

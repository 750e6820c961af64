import gc
import os
import shutil
from pathlib import Path

import hypothesis
import pytest

# Before JAX is imported. Tiny nets spend their time compiling, which this cuts to a third; the
# tests of the arithmetic ask for `making.OPTIMISED`.
os.environ["JAX_NUM_CPU_DEVICES"] = "8"
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
    " --xla_cpu_parallel_codegen_split_count=1",
)
# No test, and no command that one starts, may ask a publisher for its weights.
os.environ["ALEXNET_MIRROR"] = "none://tests-download-nothing"

from tests import graphs, making

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=30
)
hypothesis.settings.load_profile("seeded")
gc.set_threshold(100_000)  # Tracing makes many objects, and few of them are garbage.


@pytest.fixture(scope="session", autouse=True)
def _compile_once(tmp_path_factory):
    """One cache for all workers and the commands that they start, apart from the user's own."""
    import jax

    own = tmp_path_factory.getbasetemp()
    cache = str((own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "compiled")
    programs = os.environ.get("ALEXNET_TEST_COMPILED", cache)
    os.environ |= {"JAX_COMPILATION_CACHE_DIR": programs, "XDG_CACHE_HOME": cache}
    jax.config.update("jax_compilation_cache_dir", programs)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Three classes, with 42 training and 9 validation images."""
    return making.class_folders(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="session")
def run(tmp_path_factory, photos):
    """A tiny net, trained for eight steps. Tests must not change it."""
    return making.train(photos, tmp_path_factory.mktemp("run"))


@pytest.fixture
def pretrained(tmp_path_factory, monkeypatch, _imported):
    """Makes "pretrained:bvlc" a tiny net of that shape, as if it had been downloaded."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache := tmp_path_factory.mktemp("cache")))
    return shutil.copytree(_imported, cache / "alexnet-jax/pretrained/bvlc")


@pytest.fixture(scope="session")
def _imported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("imported")
    (folder / "net.onnx").write_bytes(graphs.bvlc(tiny=True).SerializeToString())
    making.call("import", "--onnx", folder / "net.onnx", "--out", folder / "run")
    return folder / "run"


@pytest.fixture(scope="session")
def public():
    if "ALEXNET_TEST_DATA" not in os.environ:
        pytest.skip("ALEXNET_TEST_DATA does not name the folder of public test files")
    return Path(os.environ["ALEXNET_TEST_DATA"])


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 16 MB."""
    (disk := tmp_path / "disk").mkdir()
    if making.execute(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk]).returncode:
        pytest.skip("mounting a small file system needs root on Linux")
    yield disk
    making.execute(["umount", "--lazy", disk])


@pytest.fixture
def native_bfloat16(monkeypatch):
    """Takes the CPU's bfloat16 path, whether or not this one has the instructions."""
    monkeypatch.setattr("alexnet_jax.ops.backend._cpu_multiplies_bfloat16", lambda: True)

import itertools
import pickle
import sys
import threading
import types

import numpy as np
import pytest

import alexnet_jax
from alexnet_jax import UserError
from alexnet_jax.data import pipeline, workers
from alexnet_jax.data.dataset import Examples
from alexnet_jax.data.feed import Feed
from alexnet_jax.data.images.decode import Framing
from alexnet_jax.data.sources.opening import open_dataset
from alexnet_jax.inference import net
from alexnet_jax.training.settings import Settings
from tests import making


def feed(data, **changes):
    settings = Settings.of(alexnet_jax.load_config("default", making.TINY | changes))
    return Feed(settings, open_dataset(data), Framing(72), alexnet_jax.make_mesh())


def test_a_whole_dispatch_is_made_ready_while_the_last_one_runs(photos, monkeypatch):
    load, count, ready = Examples.load, itertools.count(1), threading.Event()

    def counted(*args):
        batch = load(*args)
        if next(count) == 20:
            ready.set()
        return batch

    monkeypatch.setattr(Examples, "load", counted)
    batches = feed(photos, input_threads=2).training(range(99), at_once=10)
    assert len(list(itertools.islice(batches, 10))) == 10
    assert ready.wait(60)


@pytest.mark.parametrize("kind", ["raw", "jpeg"])
def test_a_worker_is_sent_the_way_to_prepared_images_and_not_their_pixels(photos, tmp_path, kind):
    making.call("prepare", "--data", photos, "--out", tmp_path, "--size", 72, "--format", kind)
    train = open_dataset(tmp_path).train
    assert len(sent := pickle.dumps(train)) < 72 * 72
    batches = [e.load(np.arange(42), Framing(72)).images for e in (train, pickle.loads(sent))]
    np.testing.assert_array_equal(*batches)


SCRIPT_WITHOUT_A_GUARD = """
import sys
import numpy as np
from tests.data.test_feed import feed
print("started")
feeds = [feed(sys.argv[1], input_processes=count) for count in (1, 2)]
ours, theirs = (list(each.training(range(3, 12), 2)) for each in feeds)
assert len(ours) == 9
for one, other in zip(ours, theirs, strict=True):
    assert all(map(np.array_equal, one, other))
"""


@pytest.mark.slow
def test_worker_processes_give_the_same_batches_and_do_not_rerun_the_script(photos, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT_WITHOUT_A_GUARD)
    result = making.execute([sys.executable, tmp_path / "script.py", photos])
    assert (result.returncode, result.stdout) == (0, "started\n"), result.stderr


def test_workers_take_over_on_large_hosts_as_far_as_shared_memory_allows(monkeypatch, tmp_path):
    def count(cores, free, asked=0, would_help=True):
        monkeypatch.setattr(workers, "cores", lambda: cores)
        monkeypatch.setattr(
            workers.shutil, "disk_usage", lambda _: types.SimpleNamespace(free=free)
        )
        return workers.process_count(asked, would_help, 25_000_000, 11)

    monkeypatch.setattr(workers, "_SHARED_MEMORY", tmp_path)
    assert [count(cores, 10**11) for cores in (8, 32, 200)] == [1, 8, 16]
    assert [count(32, free) for free in (64_000_000, 10**9)] == [1, 5]
    assert count(32, 10**11, would_help=False) == count(32, 0, asked=1) == 1
    with pytest.raises(UserError, match="too small for config.input_processes=4"):
        count(32, 64_000_000, asked=4)


def test_inference_on_a_large_accelerator_host_holds_few_batches(monkeypatch):
    monkeypatch.setattr(net.jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(pipeline, "cores", lambda: 64)
    begun, too_many = itertools.count(1), threading.Event()

    def work(_):
        if next(begun) > 10:
            too_many.set()

    results = net.in_batches(work, range(40 * net.BATCH_SIZE))
    next(results)
    assert not too_many.wait(0.2)
    assert len(list(results)) == 39

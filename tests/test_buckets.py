"""Runs and data in a bucket: an emulator on loopback, with anonymous clients."""

import json
import socket
import sys
import time

import numpy as np
import pytest

from alexnet_jax import UserError
from alexnet_jax.locations import location
from tests import bucket as buckets
from tests import making

URL = f"gs://{buckets.NAME}"


@pytest.fixture
def bucket(tmp_path):
    pytest.importorskip("gcp_storage_emulator")
    (tmp_path / "home").mkdir()
    with buckets.emulator(tmp_path / "home") as emulator:
        yield emulator


def succeeded(result):
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize(
    "url", ["s3://b/run", "hdfs://b/run", "file:///run", "gs://", "gs://b/r#1"]
)
def test_other_addresses_are_refused_and_no_folder_is_made(photos, tmp_path, monkeypatch, url):
    monkeypatch.delattr("alexnet_jax.locations._reach")
    monkeypatch.chdir(tmp_path)
    for line in (
        ("--data", photos, "--workdir", url),
        ("--data", url, "--workdir", "run"),
        ("prepare", "--data", photos, "--out", url),
        ("predict", "--checkpoint", url, photos),
    ):
        with pytest.raises(UserError, match="cannot open"):
            making.call(*line)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "line",
    ["export --format onnx --out", "report --out", "features --layers fc7 a.jpg --out"]
    + ["explain a.jpg --out", "evaluate --data photos --per-image"],
)
def test_files_that_can_only_be_local_refuse_an_address(line, capsys):
    with pytest.raises(SystemExit):
        making.call(*line.split(), f"{URL}/out", "--checkpoint", "run")
    assert "expected a local path" in capsys.readouterr().err


def test_local_names_that_look_like_addresses_stay_local(tmp_path):
    for name in ("/gs/run", "runs/a:b", "gs", "12:30/run"):
        assert location(name) == type(tmp_path)(name)


@pytest.mark.slow
def test_a_missing_or_unreachable_bucket_is_one_line(bucket, tmp_path):
    result = bucket.alexnet("predict", "--checkpoint", "gs://other/run", "photo.jpg")
    assert result.stderr == "error: there is no bucket gs://other\n"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = buckets.environment(closed.getsockname()[1], tmp_path)
        result = bucket.alexnet("--data", "photos", "--workdir", f"{URL}/run", **env)
    assert result.returncode == 1 and result.stderr.count("\n") == 1
    assert result.stderr.startswith(f"error: cannot reach {URL}")


STUCK_IN_MID_SAVE = """
import time, orbax.checkpoint as ocp
save = ocp.Checkpointer.save
def stuck(self, path, *args):
    save(self, path, *args)
    time.sleep(9999 * (path.parent.name == "8"))
ocp.Checkpointer.save = stuck
"""


@pytest.mark.slow
def test_two_processes_killed_in_mid_save_resume_bit_for_bit(bucket, photos, tmp_path):
    succeeded(bucket.alexnet("prepare", "--data", photos, "--out", f"{URL}/data", "--size", 72))
    flags = *making.TINY_FLAGS, "--config.epochs=3", "--config.checkpoint_every=4"
    flags += "--config.keep_checkpoints=2", "--data", f"{URL}/data", "--workdir"
    making.in_two_processes((*flags, alone := tmp_path / "alone"), env=bucket.env)

    with making.two_processes((*flags, f"{URL}/run"), STUCK_IN_MID_SAVE, bucket.env) as (lead, _):
        while not any("commit_success" in name for name in bucket.names("run/checkpoints/8/")):
            assert lead.poll() is None, lead.stderr.read()
            time.sleep(0.2)
        second = bucket.alexnet(*flags, f"{URL}/run")
        assert f"another process is writing to {URL}/run" in second.stderr
    assert not bucket.names("run/checkpoints/8/checkpoint.json")

    logs = making.in_two_processes((*flags, f"{URL}/run", "--profile"), env=bucket.env)
    assert "resuming from step 4" in logs[0]
    resumed = bucket.download("run", tmp_path / "resumed")
    assert making.rows(resumed) == making.rows(alone)
    np.testing.assert_array_equal(making.weights(resumed), making.weights(alone))
    assert not bucket.names("run/checkpoints/4/") and list(resumed.rglob("*.xplane.pb"))

    photo = photos / "val/cat/00.jpg"
    there, here = (
        json.loads(
            succeeded(bucket.alexnet("predict", "--checkpoint", run, "--json", photo)).stdout
        )
        for run in (f"{URL}/run", alone)
    )
    assert there == here


@pytest.mark.slow
def test_an_uploaded_run_resumes_past_a_damaged_checkpoint(bucket, run, photos, tmp_path):
    bucket.upload(run, "run")
    bucket.write("run/checkpoints/8/params/manifest.ocdbt", b"damaged")
    line = *making.TINY_FLAGS, "--data", photos, "--workdir", f"{URL}/run"
    # With as many devices as made `run`: XLA cuts its sums by their number.
    assert "8 is damaged" in succeeded(bucket.alexnet(*line, JAX_NUM_CPU_DEVICES="8")).stderr
    assert bucket.read("run/checkpoints/8.damaged-0/params/manifest.ocdbt") == b"damaged"
    assert making.rows(bucket.download("run", tmp_path / "back")) == making.rows(run)


READ_TFDS = """
import io, json, os, sys
import numpy as np, tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from tensorflow_datasets.proto import tf_example_pb2
from alexnet_jax import UserError, locations
from alexnet_jax.data.sources.opening import open_dataset

def build(labels):
    os.makedirs("set", exist_ok=True)
    writer = ArrayRecordWriter("set/pets-train.array_record-00000-of-00001", "group_size:1")
    for label in labels:
        example = tf_example_pb2.Example()
        example.features.feature["image"].bytes_list.value.append(b"image %d" % label)
        example.features.feature["label"].int64_list.value.append(label)
        writer.write(example.SerializeToString())
    writer.close()
    kinds = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=["a", "b"])}
    tfds.features.FeaturesDict(kinds).save_config("set")
    split = {"name": "train", "shardLengths": [str(len(labels))], "numBytes": "99"}
    info = {"name": "pets", "version": "1.0.0", "fileFormat": "array_record", "splits": [split]}
    json.dump(info, open("set/dataset_info.json", "w"))
    locations.copy(locations.location("set"), locations.location(f"{home}/pets/1.0.0"))

home = os.environ["TFDS_DATA_DIR"]
for name, labels in ((f"{home}/pets/1.0.0", [1, 0]), ("pets", [0, 1, 1])):
    build(labels)
    store = open_dataset(f"tfds:{name}").given.train.store
    assert [store.read(i) for i in range(len(store))] == [(b"image %d" % n, n) for n in labels]
"""


@pytest.mark.slow
def test_a_tfds_set_is_read_from_a_bucket_and_fetched_anew_when_it_changes(bucket, tmp_path):
    env = bucket.env | {"TFDS_DATA_DIR": f"{URL}/sets"}
    succeeded(making.execute([sys.executable, "-c", READ_TFDS], env=env, cwd=tmp_path))
    result = bucket.alexnet("--data", f"{URL}/sets", "--workdir", tmp_path / "run")
    assert "is not a whole prepared set" in result.stderr


REWRITE = """
import sys
from alexnet_jax.data.sources.buckets import local_copy
from alexnet_jax.locations import location

folder = location(sys.argv[1])
for digit in "0123456789":
    (folder / "shard").write_text(digit)
    assert (local_copy(folder) / "shard").read_text() == digit
"""


@pytest.mark.slow
def test_a_file_rewritten_at_once_with_the_same_size_is_fetched_anew(bucket):
    succeeded(making.execute([sys.executable, "-c", REWRITE, f"{URL}/set"], env=bucket.env))

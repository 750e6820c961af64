"""Starting and stopping: arguments, the process's settings, and the scripts against stand-ins."""

import logging
import os
import shutil
import signal
import subprocess
import sys

import jax
import pytest

from alexnet_jax import UserError, load_config
from alexnet_jax.commands import train as command
from alexnet_jax.commands.arguments import parse
from tests import making


@pytest.mark.parametrize(
    ("words", "scale", "flip"),
    [
        (["--config.input.scale", "--noconfig.augment.flip"], True, False),
        (["--config.augment.flip", "false", "--config.input.scale"], True, False),
        (["--config.input.scale=0", "--config.augment.flip", "--data", "x"], False, True),
    ],
)
def test_switches_are_set_as_ml_collections_sets_them(words, scale, flip):
    config = load_config("default", parse(words).overrides)
    assert (config.input.scale, config.augment.flip) == (scale, flip)


@pytest.mark.parametrize("word", ["--config.epochs", "--config.init.run", "--noconfig.model.table"])
def test_other_fields_need_a_value(word):
    with pytest.raises(UserError, match="is not a switch"):
        load_config("default", parse([word, "--data", "x"]).overrides)


def test_a_config_file_takes_an_argument_which_names_the_run(tmp_path, monkeypatch):
    (file := tmp_path / "sweep.py").write_text(
        "import alexnet_jax\n"
        "def get_config(text): return alexnet_jax.load_config('default', {'init.run': text})"
    )
    calls = []
    monkeypatch.setattr(command, "train", lambda *args, **_: calls.append(args))
    making.call("--config", f"{file}:../a:b.py", "--data", "photos")
    ((config, _, workdir),) = calls
    assert (config.init.run, str(workdir)) == ("../a:b.py", "runs/photos-sweep-.._a_b.py")


@pytest.mark.parametrize(("process_id", "index"), [(0, 1), (1, 0)])
def test_the_process_that_writes_is_the_one_that_speaks(monkeypatch, process_id, index):
    handler, said = logging.Handler(), []
    handler.emit = lambda record: said.append(record.levelname)
    monkeypatch.setattr(logging.getLogger("alexnet_jax"), "handlers", [handler])
    monkeypatch.setattr(command.hosts, "join", lambda *_: None)
    monkeypatch.setattr(command, "train", lambda *_, **__: None)
    monkeypatch.setattr(jax, "process_index", lambda: index)
    making.call(
        "--data", "x", "--coordinator", "127.0.0.1:1", "--processes", 2, "--process-id", process_id
    )
    for level in (logging.INFO, logging.WARNING):
        handler.handle(logging.LogRecord("", level, "", 0, "", None, None))
    assert said == ["INFO", "WARNING"][index:]


def test_hosts_connect_before_any_of_them_is_held_up_by_its_data(monkeypatch, tmp_path):
    met = []
    monkeypatch.setattr(command.hosts, "barrier", lambda: met.append(True))
    with pytest.raises(UserError, match="does not exist"):
        making.train(tmp_path / "absent", tmp_path / "run")
    assert met


def with_stand_in(body, *arguments, **options):
    """Runs `main`, with `body` for the training command."""
    script = (
        f"import os, sys, types\ndef run(args): {body}\n"
        "sys.modules['alexnet_jax.commands.train'] = types.SimpleNamespace(run=run)\n"
        "from alexnet_jax.main import main; sys.exit(main())"
    )
    env = making.environment()
    del env["JAX_COMPILATION_CACHE_DIR"]
    return subprocess.run([sys.executable, "-c", script, *arguments], env=env, **options).returncode


@pytest.mark.parametrize(
    ("flags", "cached"),
    [("", 1), ("--coordinator=127.0.0.1:1", 1), ("--coordinator=node:1", 0), ("--distributed", 0)],
)
def test_several_hosts_keep_no_compilation_cache_of_their_own(flags, cached):
    body = "return 10 + ('JAX_COMPILATION_CACHE_DIR' in os.environ)"
    assert with_stand_in(body, *flags.split()) == 10 + cached


def test_progress_that_nobody_reads_ends_nothing():
    reader, writer = os.pipe()
    os.close(reader)
    assert (
        with_stand_in("print('Saving', file=sys.stderr, flush=True); return 7", stderr=writer) == 7
    )
    os.close(writer)


@pytest.mark.slow
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="needs a host without a GPU")
def test_a_gpu_job_without_a_gpu_says_so_in_one_line(photos, tmp_path):
    line = making.ROOT / "launch/gpu_host.sh", "--data", photos, "--workdir", tmp_path
    result = making.execute(line)
    assert result.returncode == 1 and result.stderr.startswith("error: JAX found no device")
    assert result.stderr.count("\n") == 1


# It takes a moment to save, and counts its starts.
TRAINER = """echo $$ >>"$HOME/starts"
trap 'sleep 0.3; echo saved; exit 143' TERM
printf '%s\\n' "$JAX_PLATFORMS" "$@" ready
for _ in {1..600}; do [[ -e $HOME/finish ]] && exit 3; sleep 0.05; done"""
GCLOUD = 'exec bash -c "${8#--command=}"'
needs_linux = pytest.mark.skipif(not shutil.which("setsid"), reason="the hosts' side needs Linux")


def launched(home, line, **stand_ins):
    """The script's process, and what it has printed up to the trainer's start."""
    for name, script in ({"python": TRAINER} | stand_ins).items():
        (home / name).write_text(f"#!/usr/bin/env bash\n{script}\n")
        (home / name).chmod(0o755)
    env = {"PATH": f"{home}:{os.environ['PATH']}", "HOME": str(home), "SLURM_JOB_ID": "7"}
    process = subprocess.Popen(
        [making.ROOT / "launch" / line[0], *line[1:]],
        env=env | {"PYTHON": "python"},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell's background job ignores SIGINT, and its scripts could then not trap it.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    printed = []
    while (text := process.stdout.readline()) not in ("ready\n", ""):
        printed.append(text.removesuffix("\n"))
    return process, printed


@needs_linux
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_stopping_the_tpu_script_saves(tmp_path, number):
    odd = "my $HOME; 'photos'\n*"
    process, printed = launched(tmp_path, ["tpu.sh", "pod", "zone", "--data", odd], gcloud=GCLOUD)
    assert printed == [
        "tpu,cpu",
        "-m",
        "alexnet_jax.main",
        "--distributed",
        "--data",
        *odd.split("\n"),
    ]
    os.killpg(process.pid, number)
    assert (process.communicate(timeout=60)[0], process.returncode) == ("saved\n", 143)


@needs_linux
def test_a_lost_connection_neither_ends_nor_repeats_a_tpu_run(tmp_path):
    drops = """setsid bash -c "${8#--command=}" >"$HOME/seen" &
    until grep -qs ready "$HOME/seen"; do sleep 0.05; done; kill -HUP -- -$!; """
    process, _ = launched(tmp_path, ["tpu.sh", "pod", "zone"], gcloud=drops + GCLOUD)
    (tmp_path / "finish").touch()
    assert process.wait(60) == 3
    assert len((tmp_path / "starts").read_text().split()) == 1


@pytest.mark.parametrize(
    ("number", "then"), [(signal.SIGTERM, ""), (signal.SIGUSR1, "requeue 7\n")]
)
def test_the_slurm_script_asks_for_a_gpu_and_outlasts_the_save(tmp_path, number, then):
    stand_ins = {"srun": 'exec "$@"', "scancel": 'kill "$(<~/starts)"', "scontrol": 'echo "$@"'}
    process, printed = launched(tmp_path, ["slurm.sh"], **stand_ins)
    process.send_signal(number)
    assert printed[0] == "cuda"
    assert (process.communicate(timeout=60)[0], process.returncode) == (f"saved\n{then}", 143)


def test_only_the_wheels_that_a_gpu_host_lacks_are_fetched():
    pytest.importorskip("pip")
    from benchmarks.wheels import lacking

    requires = {
        "flax": ["jax", "Rich>=13", "msgpack", "etils[epath]", "colorama; sys_platform=='win32'"],
        "rich": ["pygments"],
        "msgpack": ["unneeded"],
        "etils": ["fsspec; extra=='epath'", "tensorflow; extra=='all'"],
        "fsspec": [],
        "pygments": [],
    }
    resolved = [{"name": n, "version": "14", "requires_dist": r} for n, r in requires.items()]
    host = {"rich": "12", "msgpack": "1", "etils": "1", "pygments": "2+local"}
    assert lacking(["flax"], resolved, host, "3.12") == ["flax==14", "fsspec==14", "rich==14"]

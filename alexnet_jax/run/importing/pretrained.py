"""`pretrained:NAME`: a publisher's file, downloaded once and kept as a run folder in the cache."""

import fcntl
import importlib
import logging
import os
import shlex
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from alexnet_jax import files
from alexnet_jax.errors import UserError, require
from alexnet_jax.model.alexnet import Params
from alexnet_jax.run.description import Description, is_run

_log = logging.getLogger(__name__)

PREFIX = "pretrained:"
MIRROR = "ALEXNET_MIRROR"  # An address under which the same files lie, by their own names.


class Published(NamedTuple):
    url: str
    sha256: str
    format: str  # The flag of `alexnet import` that reads it.


NETS = {
    "bvlc": Published(
        "https://huggingface.co/onnxmodelzoo/bvlcalexnet-12/resolve/main/bvlcalexnet-12.onnx",
        "6b0da9510f27f234ee96a85dc3809dd210150fdefad87f6850f9788513216945",
        "onnx",
    ),
    "torchvision": Published(
        "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth",
        "7be5be791159472b1fbf3c69796f7cb30dca7ad8466c2df70058c37116cdee02",
        "torchvision",
    ),
}


def cached_run(source: str, write_run: Callable[[Path, Description, Params], None]) -> Path:
    """The run folder of "pretrained:NAME", which `write_run` makes on first use."""
    if (name := source.removeprefix(PREFIX)) not in NETS:
        raise UserError(f"there is no {source}, only {' and '.join(PREFIX + n for n in NETS)}")
    run = files.cache_folder() / "pretrained" / name
    if is_run(run):
        return run
    # Imported only now, so that opening any other run need not wait for ONNX.
    reader = importlib.import_module(f"{__package__}.from_{NETS[name].format}")
    if NETS[name].format == "torchvision":
        require("torch", "torch")  # Before the download, not after.
    run.parent.mkdir(parents=True, exist_ok=True)
    with open(run.with_suffix(".lock"), "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Of several processes, one downloads and the rest wait.
        if not is_run(run):
            partial = files.partial_of(run)
            shutil.rmtree(partial, ignore_errors=True)  # Left by a process that was killed.
            try:
                file = _download(NETS[name], partial, run)
                write_run(partial / name, *reader.read(file))
                shutil.rmtree(run, ignore_errors=True)
                (partial / name).rename(run)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return run


def _download(net: Published, folder: Path, run: Path) -> Path:
    import pooch  # Slow to import.

    name, mirror = net.url.rpartition("/")[2], os.environ.get(MIRROR)
    url = f"{mirror.rstrip('/')}/{name}" if mirror else net.url
    _log.info("Downloading %s, once, for %s%s.", name, PREFIX, run.name)
    downloader = pooch.HTTPDownloader(progressbar=True, chunk_size=1 << 20)
    try:
        return Path(pooch.retrieve(url, f"sha256:{net.sha256}", name, folder, None, downloader))
    except OSError as error:  # Those of `requests` among them.
        status = getattr(getattr(error, "response", None), "status_code", None)
        why = f"HTTP {status}" if status else error.strerror or type(error).__name__
    except ValueError:
        why = "what arrived does not have the published checksum"
    raise UserError(
        f"cannot download {name} ({why}). Try again; or fetch {net.url} and run: "
        f"alexnet import --{net.format} {name} --out {shlex.quote(str(run))}"
    )

"""Downloads, from a server of the test's own."""

import concurrent.futures
import hashlib
import http.server
import os
import shlex
import sys
import threading
import types

import numpy as np
import pytest

import alexnet_jax
from alexnet_jax import UserError
from alexnet_jax.run.importing.pretrained import NETS
from alexnet_jax.run.weights import locate
from tests import graphs, making


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves `content` as BVLC's file, but only `sent` bytes of it."""
    content = graphs.bvlc(tiny=True).SerializeToString()
    served = types.SimpleNamespace(content=content, sent=None, status=200, asked=[])

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            served.asked.append(self.path)
            self.send_response(served.status)
            self.send_header("Content-Length", str(len(served.content)))
            self.end_headers()
            self.wfile.write(served.content[: served.sent])

    checksum = hashlib.sha256(content).hexdigest()
    monkeypatch.setitem(NETS, "bvlc", NETS["bvlc"]._replace(sha256=checksum))
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        monkeypatch.setenv("ALEXNET_MIRROR", f"http://127.0.0.1:{httpd.server_port}/nets/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        served.cache = tmp_path / "alexnet-jax/pretrained"
        yield served
        httpd.shutdown()


def test_a_net_is_downloaded_once_however_many_ask(server, capsys):
    (server.cache / "bvlc.alexnet.partial/bvlc/checkpoints").mkdir(parents=True)  # From a kill.
    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        list(threads.map(locate, ["pretrained:bvlc"] * 3))
    net = alexnet_jax.load("pretrained:bvlc")
    assert server.asked == ["/nets/bvlcalexnet-12.onnx"] and "100%" in capsys.readouterr().err
    assert net.description.names[net.classes[1]] == "goldfish"
    assert sorted(os.listdir(server.cache)) == ["bvlc", "bvlc.lock"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"content": b"a login page"}, "published checksum"),
        ({"sent": 5000}, "cannot download"),
        ({"status": 404}, "HTTP 404"),
    ],
)
def test_a_failed_download_leaves_nothing_and_the_next_succeeds(server, fault, message):
    sound = dict(vars(server))
    vars(server).update(fault)
    with pytest.raises(UserError, match=message):
        alexnet_jax.load("pretrained:bvlc")
    assert os.listdir(server.cache) == ["bvlc.lock"]
    vars(server).update(sound)
    assert len(alexnet_jax.load("pretrained:bvlc").classes) == 1000


def test_offline_the_error_gives_a_command_that_makes_the_name_work(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "my cache"))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=f"fetch {NETS['bvlc'].url} and run: alexnet") as error:
        alexnet_jax.load("pretrained:bvlc")
    (tmp_path / "bvlcalexnet-12.onnx").write_bytes(graphs.bvlc(tiny=True).SerializeToString())
    making.call(*shlex.split(str(error.value).partition("run: alexnet")[2]))
    assert alexnet_jax.load("pretrained:bvlc").description.architecture.name == "bvlc"


def test_nothing_is_downloaded_that_could_not_be_used(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UserError, match="the 'torch' extra"):
        alexnet_jax.load("pretrained:torchvision")
    with pytest.raises(UserError, match="only pretrained:bvlc and pretrained:torchvision"):
        alexnet_jax.load("pretrained:vgg")
    assert not server.asked


def test_the_name_starts_a_fine_tuning_run(pretrained, photos, tmp_path):
    changes = {"init.run": "pretrained:bvlc", "init.freeze": "conv5", "max_steps": 1}
    tuned = alexnet_jax.load(making.train(photos, tmp_path, changes))
    source = alexnet_jax.load("pretrained:bvlc")
    assert tuned.description.architecture.lrn_across_towers and len(tuned.classes) == 3
    assert np.array_equal(tuned.params["conv2"]["kernel"], source.params["conv2"]["kernel"])

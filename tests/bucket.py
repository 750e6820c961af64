"""A Cloud Storage emulator on loopback, and an environment whose clients know only that.

The clients read their settings once, so they are only ever run in processes of their own.
"""

import contextlib
import json
import socket
import subprocess
import sys
import time
import urllib.parse
import urllib.request

from tests import making

NAME = "bucket"
_LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# Google names an object's generation with its content, and the emulator does not. TensorStore needs
# it whenever it reads a manifest back in mid-save, which depends on timing.
_SERVE = """
from gcp_storage_emulator.__main__ import main
from gcp_storage_emulator.handlers import objects

def download(request, response, storage, plain=objects.download):
    plain(request, response, storage)
    if response.status < 300:
        about = storage.get_file_obj(request.params["bucket_name"], request.params["object_id"])
        response["x-goog-generation"] = about["generation"]

objects.download = download
main()
"""


def environment(port, home):
    """Anonymous clients, with each one's search for credentials turned off."""
    address = f"127.0.0.1:{port}"
    env = making.environment(
        HOME=str(home),
        XDG_CACHE_HOME=str(home / "cache"),
        STORAGE_EMULATOR_HOST=f"http://{address}",
        FSSPEC_GCS='{"token": "anon"}',
        GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",  # It speaks gRPC, which the emulator does not.
        GCSFS_NO_TELEMETRY="true",
        EPATH_USE_TF="0",
        TENSORSTORE_GCS_BACKEND="gcs",
        TENSORSTORE_GCS_HTTP_URL=f"http://{address}",
        GOOGLE_AUTH_TOKEN_FOR_TESTING="anonymous",
        GOOGLE_APPLICATION_CREDENTIALS=str(home / "none.json"),  # A search ends here, in an error.
        CLOUDSDK_CONFIG=str(home),
        NO_GCE_CHECK="true",
        **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"), address),
    )
    return {name: value for name, value in env.items() if not name.lower().endswith("_proxy")}


class Emulator:
    def __init__(self, port, home):
        self.env, self._address = environment(port, home), f"http://127.0.0.1:{port}"

    def names(self, prefix=""):
        query = urllib.parse.urlencode({"prefix": prefix})
        with _LOCAL.open(f"{self._address}/storage/v1/b/{NAME}/o?{query}") as answer:
            return [item["name"] for item in json.load(answer).get("items", [])]

    def read(self, name):
        with _LOCAL.open(f"{self._address}/{NAME}/{name}") as answer:
            return answer.read()

    def write(self, name, content):
        query = urllib.parse.urlencode({"uploadType": "media", "name": name})
        url = f"{self._address}/upload/storage/v1/b/{NAME}/o?{query}"
        kind = {"Content-Type": "application/octet-stream"}
        _LOCAL.open(urllib.request.Request(url, content, kind)).close()

    def upload(self, folder, prefix):
        for name, content in making.contents(folder).items():
            if content:  # The emulator takes no empty object, such as a run's lock.
                self.write(f"{prefix}/{name}", content)

    def download(self, prefix, folder):
        for name in self.names(f"{prefix}/"):
            path = folder / name.removeprefix(f"{prefix}/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self.read(name))
        return folder

    def alexnet(self, *arguments, **more):
        return making.execute(making.command_line(*arguments), env=self.env | more)


@contextlib.contextmanager
def emulator(home):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    line = [sys.executable, "-c", _SERVE, "start", "--host", "127.0.0.1"]
    line += ["--port", str(port), "--default-bucket", NAME, "--no-store-on-disk", "--quiet"]
    with subprocess.Popen(line, cwd=home, stderr=subprocess.DEVNULL) as process:
        try:
            bucket = Emulator(port, home)
            while process.poll() is None:
                with contextlib.suppress(OSError):
                    bucket.names()
                    break
                time.sleep(0.1)
            assert process.poll() is None, "the emulator did not start"
            yield bucket
        finally:
            process.kill()

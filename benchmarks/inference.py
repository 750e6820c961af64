"""Inference on a CPU at each batch size, beside PyTorch, ONNX Runtime and OpenVINO.

We start from decoded photos and end with probabilities. The peers only run the net.
"""

import argparse
import functools
import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.measuring import Finished, Rates, alexnet, grid, module, timed

_SECONDS, _PHOTOS = 0.7, 32
_PEERS = {
    "float32": ("PyTorch eager", "PyTorch compiled", "ONNX Runtime", "OpenVINO"),
    "bfloat16": ("PyTorch compiled", "OpenVINO"),
}
Runner = Callable[[np.ndarray], np.ndarray]


def run(args: argparse.Namespace, scratch: Path) -> None:
    def contender(name: str, *arguments: object, **options: object) -> tuple[Rates, Finished]:
        finished = module("benchmarks.inference", name, *arguments, **options)
        return finished.result(), finished

    for net in [args.checkpoint] if args.checkpoint else args.tables:
        (folder := scratch / Path(net).name).mkdir()
        module("benchmarks.inference", "set-up", folder, net, args.data, max(args.sizes))
        for kind, name in (("torch", "net.pt"), ("onnx", "lrn.onnx")):
            alexnet(
                "export", "--checkpoint", folder / "run", "--format", kind, "--out", folder / name
            )
        module("benchmarks.inference", "band", folder)
        for precision in args.precisions:
            cells = folder, precision, *args.sizes
            contenders = {"ours": functools.partial(contender, "ours", *cells, tuned=False)}
            contenders |= {p: functools.partial(contender, p, *cells) for p in _PEERS[precision]}
            grid(f"Inference, {net}, {precision}", contenders, args.rounds)


def _set_up(folder: Path, name: str, data: str, count: str) -> None:
    import alexnet_jax as ax
    from alexnet_jax.data.sources.listing import expand
    from alexnet_jax.inference.images import decode_all

    if Path(name).exists():
        net = ax.load(name)
    else:  # Half of these activations are zero. A trained net has more, which only we gain from.
        changes = {"model.table": name, "init.scheme": "he", "input.scale": True}
        net = ax.untrained(ax.load_config("default", changes))
    net.save(folder / "run")
    paths = expand([data])
    images, _ = decode_all(paths[:: max(1, len(paths) // _PHOTOS)][:_PHOTOS], net.framing())
    images = images[np.arange(max(_PHOTOS, int(count))) % len(images)]
    np.save(folder / "images.npy", images)
    np.save(
        folder / "inputs.npy", np.ascontiguousarray(net.preprocess(images).transpose(0, 3, 1, 2))
    )
    np.save(folder / "expected.npy", net.probabilities(images[:1]))


def _export_band(folder: Path) -> None:
    """A second graph, with LRN as a convolution. Each runtime is timed on whichever suits it."""
    import torch

    from benchmarks.peer_net import load_net

    torch.onnx.export(
        load_net(folder / "net.pt", fused=False)[0],
        torch.tensor(np.load(folder / "inputs.npy")[:2]),
        folder / "band.onnx",
        input_names=["images"],
        dynamic_axes={"images": {0: "batch"}},
        dynamo=False,
    )


def _onnx_runtime(graph: Path, precision: str, shape: tuple[int, ...]) -> list[Runner]:
    import onnxruntime

    session = onnxruntime.InferenceSession(graph)
    return [lambda x: session.run(None, {"images": x})[0]]


def _openvino(graph: Path, precision: str, shape: tuple[int, ...]) -> list[Runner]:
    """The whole batch on all cores, or a half of it in each of two streams."""
    sys.modules["openvino_telemetry"] = None  # Send nothing.
    import openvino

    def in_streams(streams: int) -> Runner:
        core, rows = openvino.Core(), -(-shape[0] // streams)
        model = core.read_model(graph)
        model.reshape([rows, *shape[1:]])
        hint = {"float32": "f32", "bfloat16": "bf16"}[precision]
        options = {"INFERENCE_PRECISION_HINT": hint, "NUM_STREAMS": streams}
        compiled = core.compile_model(model, "CPU", options)
        requests = [compiled.create_infer_request() for _ in range(streams)]

        def runner(x: np.ndarray) -> np.ndarray:
            for request, part in zip(requests, (x[:rows], x[-rows:]), strict=False):
                request.start_async(part, share_inputs=True)
            for request in requests:
                request.wait()
            return requests[0].get_output_tensor().data

        return runner

    return [in_streams(streams) for streams in (1, 2)[: shape[0]]]


def _pytorch(compiled: bool, graph: Path, precision: str, shape: tuple[int, ...]) -> list[Runner]:
    import torch

    from benchmarks.peer_net import load_net

    torch.set_grad_enabled(False)
    dtype = getattr(torch, precision)
    net = load_net(graph.with_name("net.pt"), fused=graph.stem == "lrn")[0].to(dtype)
    if compiled:
        torch.compiler.reset()
        net = torch.compile(net, dynamic=False, options={"freezing": True})
    layout = torch.channels_last
    return [lambda x: net(torch.from_numpy(x).to(dtype, memory_format=layout)).float().numpy()]


def _ours(folder: Path, precision: str, sizes: list[int]) -> Rates:
    import alexnet_jax

    net, images = (
        alexnet_jax.load(folder / "run", precision=precision),
        np.load(folder / "images.npy"),
    )
    return {str(size): _rate(net.probabilities, images, size) for size in sizes}


def _peer(name: str, folder: Path, precision: str, sizes: list[int]) -> Rates:
    runners = {
        "PyTorch eager": functools.partial(_pytorch, False),
        "PyTorch compiled": functools.partial(_pytorch, True),
        "ONNX Runtime": _onnx_runtime,
        "OpenVINO": _openvino,
    }[name]
    inputs, expected = np.load(folder / "inputs.npy"), np.load(folder / "expected.npy")

    def rate(graph: Path, size: int) -> float:
        ways = runners(graph, precision, inputs[:size].shape)
        for runner in ways:
            odds = np.exp(runner(inputs[:size])[:1])
            tolerance = 1e-3 if precision == "float32" else 0.2
            np.testing.assert_allclose(odds / odds.sum(), expected, rtol=tolerance, atol=1e-5)
        return max(_rate(runner, inputs, size, warm_ups=0) for runner in ways)

    graph = max((folder / "lrn.onnx", folder / "band.onnx"), key=lambda graph: rate(graph, 4))
    # A peer could cut a batch into smaller ones, so it has its best rate at any size up to this.
    rates = np.maximum.accumulate([rate(graph, size) for size in sorted(sizes)])
    return dict(zip(map(str, sorted(sizes)), rates, strict=True))


def _rate(runner: Runner, images: np.ndarray, size: int, warm_ups: int = 1) -> float:
    """Small batches go over different photos, since the zeros in their activations differ."""
    batches = [images[i : i + size] for i in range(0, max(1, 9 - size), size)]
    seconds = timed(lambda: [runner(batch) for batch in batches], _SECONDS, warm_ups)
    return size * len(batches) / seconds


if __name__ == "__main__":
    job, folder, *rest = sys.argv[1:]
    if job in ("set-up", "band"):
        {"set-up": _set_up, "band": _export_band}[job](Path(folder), *rest)
    else:
        measure = _ours if job == "ours" else functools.partial(_peer, job)
        print(json.dumps(measure(Path(folder), rest[0], list(map(int, rest[1:])))))

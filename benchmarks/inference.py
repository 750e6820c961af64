"""Inference in float32 on a CPU, from decoded photos, beside PyTorch, ONNX Runtime and OpenVINO."""

import argparse
import functools
import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.measuring import Finished, alexnet, compare, module, timed

_IMAGES, _SECONDS = 1024, 2.0
_PEER_BATCHES = (32, 128)
Runner = Callable[[np.ndarray], np.ndarray]


def run(args: argparse.Namespace, scratch: Path) -> None:
    for kind, name in (("torch", "net.pt"), ("onnx", "lrn.onnx")):
        alexnet(
            "export", "--checkpoint", args.checkpoint, "--format", kind, "--out", scratch / name
        )
    module("benchmarks.inference", "set-up", args.checkpoint, scratch, args.data)

    def contender(name: str, tuned: bool = True) -> tuple[dict[str, float], Finished]:
        finished = module("benchmarks.inference", name, args.checkpoint, scratch, tuned=tuned)
        return finished.result(), finished

    names = ("ours", "PyTorch eager", "PyTorch compiled", "ONNX Runtime", "OpenVINO")
    contenders = {name: functools.partial(contender, name) for name in names}
    contenders["ours, allocator untuned"] = functools.partial(contender, "ours", tuned=False)
    compare("Inference", contenders, args.rounds)


def _set_up(checkpoint: str, scratch: Path, data: str) -> None:
    import torch

    import alexnet_jax
    from alexnet_jax.data.sources.listing import expand
    from alexnet_jax.inference.images import decode_all
    from benchmarks.peer_net import load_net

    net, paths = alexnet_jax.load(checkpoint), expand([data])
    images, _ = decode_all(
        paths[:: max(1, len(paths) // _IMAGES)][:_IMAGES], net.description.preprocessing.framing
    )
    inputs = np.ascontiguousarray(net.preprocess(images).transpose(0, 3, 1, 2))
    np.savez(
        scratch / "inputs.npz", images=images, inputs=inputs, expected=net.probabilities(images[:1])
    )
    # A second graph, with LRN as a convolution. Each runtime is timed on whichever suits it.
    torch.onnx.export(
        load_net(scratch / "net.pt", fused=False)[0],
        torch.tensor(inputs[:2]),
        scratch / "band.onnx",
        input_names=["images"],
        dynamic_axes={"images": {0: "batch"}},
        dynamo=False,
    )


def _runners(name: str, scratch: Path, example: np.ndarray) -> list[Runner]:
    """The ways in which a peer can run batches like `example`."""
    graphs = [scratch / "lrn.onnx", scratch / "band.onnx"]
    if name == "ONNX Runtime":
        import onnxruntime

        sessions = [onnxruntime.InferenceSession(graph) for graph in graphs]
        return [lambda x, s=s: s.run(None, {"images": x})[0] for s in sessions]
    if name == "OpenVINO":
        sys.modules["openvino_telemetry"] = None  # Send nothing.
        import openvino

        core, compiled = openvino.Core(), []
        for model in map(core.read_model, graphs):
            model.reshape(list(example.shape))
            compiled.append(core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}))
        return [lambda x, c=c: c(x)[0] for c in compiled]
    import torch

    from benchmarks.peer_net import load_net

    torch.set_grad_enabled(False)
    net = load_net(scratch / "net.pt", fused="compiled" in name)[0]
    net = (
        torch.compile(net, dynamic=False, options={"freezing": True}) if "compiled" in name else net
    )
    return [
        lambda x: net(torch.from_numpy(x).contiguous(memory_format=torch.channels_last)).numpy()
    ]


def _measure(name: str, checkpoint: str, scratch: Path) -> dict[str, float]:
    saved = np.load(scratch / "inputs.npz")
    if name == "ours":
        import alexnet_jax

        net, images = alexnet_jax.load(checkpoint), saved["images"]
        return {
            "batched": len(images) / timed(lambda: net.probabilities(images), 2 * _SECONDS),
            "one image": _one_by_one(net.probabilities, images),
        }
    inputs, expected = saved["inputs"], saved["expected"]
    singles = _runners(name, scratch, inputs[:1])
    for runner in singles:
        odds = np.exp(runner(inputs[:1]))
        np.testing.assert_allclose(odds / odds.sum(), expected, atol=1e-4)
    batches = [inputs[:size] for size in _PEER_BATCHES]
    return {
        "batched": max(
            len(x) / timed(functools.partial(r, x), _SECONDS / 2, 1)
            for x in batches
            for r in _runners(name, scratch, x)
        ),
        "one image": max(_one_by_one(runner, inputs) for runner in singles),
    }


def _one_by_one(runner: Runner, images: np.ndarray) -> float:
    """Over different photos, since the zeros in their activations differ."""
    some = images[:: max(1, len(images) // 32)]
    return len(some) / timed(lambda: [runner(image[None]) for image in some], _SECONDS / 2, 1)


if __name__ == "__main__":
    if sys.argv[1] == "set-up":
        _set_up(sys.argv[2], Path(sys.argv[3]), sys.argv[4])
    else:
        print(json.dumps(_measure(sys.argv[1], sys.argv[2], Path(sys.argv[3]))))

"""Each of the last convolution's channels lesioned in turn, beside PyTorch with hooks.

    python -m benchmarks.lesions [--checkpoint RUN] [--rounds N]

Every contender goes from 200 decoded images to their probabilities under every lesion.
"""

import argparse
import functools
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import measuring
from benchmarks.measuring import Finished, alexnet, compare, module

_IMAGES = 200
_SAMPLED = 3  # Lesions that are timed where each costs the same whole pass.
_WHOLE = "PyTorch, the whole net for each lesion"
_MODES = ("ours", _WHOLE, "PyTorch, pool5 kept", "PyTorch, pool5 kept, compiled")


def run(args: argparse.Namespace, scratch: Path) -> None:
    if not (checkpoint := args.checkpoint):
        import alexnet_jax as ax

        changes = {"model.table": "torchvision", "init.scheme": "he", "input.scale": True}
        ax.untrained(ax.load_config("default", changes)).save(checkpoint := scratch / "run")
    alexnet("export", "--checkpoint", checkpoint, "--format", "torch", "--out", scratch / "net.pt")

    def contender(mode: str) -> tuple[dict[str, float], Finished]:
        line = "benchmarks.lesions", "--contender", mode, checkpoint, scratch
        finished = module(*line, tuned=mode != "ours")
        found = np.load(scratch / f"{mode}.npy")
        expected = np.load(scratch / "ours.npy")[: len(found)]
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-7)
        return finished.result(), finished

    compare("Lesions", {mode: functools.partial(contender, mode) for mode in _MODES}, args.rounds)


def _images(side: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (_IMAGES, side, side, 3), np.uint8)


def _ours(checkpoint: Path) -> tuple[np.ndarray, float]:
    import alexnet_jax as ax

    net = ax.load(checkpoint)
    table = net.description.architecture
    images, last = _images(table.crop), table.convs[-1]
    lesions = [{last.name: [channel]} for channel in range(last.kernels)]
    net.probabilities(images, fit="none", lesion=lesions[:2])  # Compiles.
    start = time.perf_counter()
    return net.probabilities(images, fit="none", lesion=lesions), time.perf_counter() - start


def _with_hooks(mode: str, path: Path) -> tuple[np.ndarray, float]:
    """At its best, the hook is on the last pooling's output, which is computed once."""
    import torch

    from benchmarks.peer_net import load_net, normalise

    net, preprocessing = load_net(path, fused=False)
    images = torch.from_numpy(_images(preprocessing["crop"]))
    cut = [name for name, _ in net.named_children()].index("pool5") + 1
    hooked, mask = torch.nn.Identity(), torch.ones(1, net.conv5.out_channels, 1, 1)
    hooked.register_forward_hook(lambda _, __, y: y * mask)
    body, head = net[:cut], torch.nn.Sequential(hooked, *net[cut:], torch.nn.Softmax(1)).eval()
    if "compiled" in mode:
        head = torch.compile(head, dynamic=False, options={"freezing": True})

    def pool5() -> torch.Tensor:
        batches = [body(normalise(batch, preprocessing)) for batch in images.split(8)]
        return torch.cat(batches).contiguous()

    def sweep(channels: int) -> np.ndarray:
        kept, found = None if mode == _WHOLE else pool5(), []
        for channel in range(channels):
            mask.fill_(1)[0, channel] = 0
            found.append(head(pool5() if kept is None else kept))
        return torch.stack(found).numpy()

    with torch.no_grad():
        sweep(2)
        start = time.perf_counter()
        return sweep(_SAMPLED if mode == _WHOLE else mask.shape[1]), time.perf_counter() - start


def _contend(mode: str, checkpoint: str, scratch: str) -> None:
    found, seconds = (
        _ours(Path(checkpoint)) if mode == "ours" else _with_hooks(mode, Path(scratch, "net.pt"))
    )
    np.save(Path(scratch, f"{mode}.npy"), found)
    print(json.dumps({f"{_IMAGES} images under each lesion": len(found) * _IMAGES / seconds}))


def main() -> None:
    if sys.argv[1:2] == ["--contender"]:
        return _contend(*sys.argv[2:])
    parser = argparse.ArgumentParser(prog="python -m benchmarks.lesions", description=__doc__)
    parser.add_argument("--checkpoint", type=Path, help="default: torchvision's table, untrained")
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    print(measuring.machine())
    with tempfile.TemporaryDirectory() as scratch:
        return run(args, Path(scratch))


if __name__ == "__main__":
    main()

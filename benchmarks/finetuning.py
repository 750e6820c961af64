"""`finetune` beside logistic regression on frozen features and PyTorch's usual fine-tuning.

    python -m benchmarks.finetuning --net pretrained:bvlc --train PHOTOS --test FRESH_PHOTOS

Both folders hold a folder for each class. All three start from the same weights. A time is a whole
process, from its start to a saved net; ours is given an empty compilation cache.
"""

import argparse
import json
import os
import resource
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import measuring


def _files(root: Path) -> tuple[list[Path], np.ndarray]:
    paths = sorted(root.glob("*/[!.]*"))
    return paths, np.unique([path.parent.name for path in paths], return_inverse=True)[1]


def _accuracy(guesses: np.ndarray, labels: np.ndarray) -> float:
    """In percent, as the mean over classes."""
    return float(100 * np.mean(np.bincount(labels, guesses == labels) / np.bincount(labels)))


def _regression(args: argparse.Namespace) -> tuple[str, float]:
    """The best of each fully connected layer's input and each penalty, chosen on the test set."""
    from sklearn.linear_model import LogisticRegression

    import alexnet_jax

    net = alexnet_jax.load(args.net)
    table = net.description.architecture
    layers = table.feature_names[-len(table.denses) - 1 : -1]
    (train, labels), (test, truth) = _files(args.train), _files(args.test)
    features, scores = net.features(train + test, layers), {}
    for layer in layers:
        x = features[layer].reshape(len(train + test), -1)
        x = (x - x[: len(train)].mean(0)) / x[: len(train)].std()
        x = x @ np.linalg.qr(x[: len(train)].T)[0]  # The same fit, with fewer unknowns.
        for c in (0.001, 0.01, 0.1, 1.0):
            fitted, z = LogisticRegression(class_weight="balanced", max_iter=1000), x * c**0.5
            guesses = fitted.fit(z[: len(train)], labels).predict(z[len(train) :])
            scores[f"{layer}, C={c}"] = _accuracy(guesses, truth)
    return max(scores.items(), key=lambda item: item[1])


def _train_peer(args: argparse.Namespace) -> None:
    """The rule, crops and schedule of PyTorch's transfer learning tutorial, on all layers."""
    import torch
    from torchvision import datasets, transforms

    torch.manual_seed(args.seed)
    model = torch.load(args.peer, weights_only=False)  # Which this benchmark has just written.
    about = json.loads(model.metadata["preprocessing"])
    steps = [
        transforms.RandomResizedCrop(about["crop"]),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(*(np.divide(about[name], 255).tolist() for name in ("mean", "std"))),
    ]
    data = datasets.ImageFolder(args.train, transforms.Compose(steps))
    model[-1] = torch.nn.Linear(model[-1].in_features, len(data.classes))
    model.train().to(memory_format=torch.channels_last)
    rule = torch.optim.SGD(model.parameters(), args.rate, momentum=0.9, fused=True)
    schedule = torch.optim.lr_scheduler.StepLR(rule, step_size=7, gamma=0.1)
    for _ in range(args.epochs):
        for images, labels in torch.utils.data.DataLoader(data, args.batch, shuffle=True):
            rule.zero_grad()
            logits = model(images.contiguous(memory_format=torch.channels_last))
            torch.nn.functional.cross_entropy(logits, labels).backward()
            rule.step()
        schedule.step()
    torch.save(model.eval(), args.peer)


def _timed(*line: object) -> str:
    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used()
    seconds = measuring.module(*line, tuned=line[0] != "alexnet_jax.main").seconds
    return f"{seconds:.0f} | {used() - before:.0f}"


def _compare(args: argparse.Namespace, scratch: Path) -> None:
    import torch

    import alexnet_jax

    test, truth = _files(args.test)
    print(f"{measuring.machine()}\n\n| | Accuracy, % | Seconds | CPU seconds |\n|---|---|---|---|")
    if "regression" in args.only:
        print("| Logistic regression ({}) | {:.1f} | | |".format(*_regression(args)), flush=True)
    if "ours" in args.only:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(scratch / "compiled")
        flags = f"--config.init.run={args.net}", f"--config.seed={args.seed}"
        where = "--data", args.train, "--workdir", scratch / "run"
        time = _timed("alexnet_jax.main", "--config", "finetune", *where, *flags)
        guesses = alexnet_jax.load(scratch / "run").probabilities(test).argmax(1)
        print(f"| `finetune` | {_accuracy(guesses, truth):.1f} | {time} |", flush=True)
    if "pytorch" in args.only:
        peer = scratch / "peer.pt"
        measuring.alexnet("export", "--checkpoint", args.net, "--format", "torch", "--out", peer)
        names = "net", "train", "test", "seed", "epochs", "batch", "rate"
        time = _timed(
            "benchmarks.finetuning", f"--peer={peer}", *(f"--{n}={vars(args)[n]}" for n in names)
        )
        model, net = torch.load(peer, weights_only=False), alexnet_jax.load(args.net)
        with torch.inference_mode():
            crops = (np.array(net.preprocess(test[i : i + 64])) for i in range(0, len(test), 64))
            logits = torch.cat([model(torch.from_numpy(x).permute(0, 3, 1, 2)) for x in crops])
        print(f"| PyTorch | {_accuracy(logits.argmax(1).numpy(), truth):.1f} | {time} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--net", required=True, help="a run folder, or pretrained:NAME")
    parser.add_argument("--train", required=True, type=Path)
    parser.add_argument("--test", required=True, type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", default=["regression", "ours", "pytorch"])
    parser.add_argument("--epochs", type=int, default=25, help="PyTorch's")
    parser.add_argument("--batch", type=int, default=32, help="PyTorch's")
    parser.add_argument("--rate", type=float, default=0.001, help="PyTorch's")
    parser.add_argument("--peer", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        _train_peer(args)
        return
    with tempfile.TemporaryDirectory() as scratch:
        _compare(args, Path(scratch))


if __name__ == "__main__":
    main()

"""Times alexnet-jax and its peers in turn, at equal precision. Run it on a quiet machine."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import features, inference, loading, measuring, startup, training

_PARTS = {
    "training": training,
    "inference": inference,
    "features": features,
    "loading": loading,
    "startup": startup,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=_PARTS, default=list(_PARTS))
    parser.add_argument(
        "--data",
        type=Path,
        required=True,
        help="class folders, under train/ and a validation folder",
    )
    parser.add_argument(
        "--checkpoint", type=Path, help="a run: for features and startup, and in place of --tables"
    )
    parser.add_argument(
        "--originals", type=Path, help="full-size JPEGs for loading; default: --data"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--config", default="default")
    parser.add_argument("--tables", nargs="+", default=["paper", "torchvision"])
    parser.add_argument("--precisions", nargs="+", default=["float32", "bfloat16"])
    sizes = {"nargs": "+", "type": int}
    parser.add_argument("--batch-sizes", **sizes, default=[16, 32, 128], help="in training")
    parser.add_argument(
        "--sizes", **sizes, default=[1, 2, 3, 4, 6, 11, 23, 77, 256], help="of batches in inference"
    )
    parser.add_argument("--images", type=int, default=640, help="of training that are timed")
    args = parser.parse_args()
    args.originals = args.originals or args.data
    if not args.checkpoint and {"features", "startup"} & set(args.only):
        parser.error("features and startup need --checkpoint")
    print(measuring.machine())
    for name in args.only:
        with tempfile.TemporaryDirectory() as scratch:
            _PARTS[name].run(args, Path(scratch))


if __name__ == "__main__":
    main()

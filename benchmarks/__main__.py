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
        "--checkpoint", type=Path, help="a trained run: for inference, features and startup"
    )
    parser.add_argument(
        "--originals", type=Path, help="full-size JPEGs for loading; default: --data"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--config", default="default")
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--steps", type=int, default=12, help="of training that are timed")
    parser.add_argument("--log-every", type=int, default=1)
    args = parser.parse_args()
    args.originals = args.originals or args.data
    if not args.checkpoint and {"inference", "features", "startup"} & set(args.only):
        parser.error("inference, features and startup need --checkpoint")
    print(measuring.machine())
    for name in args.only:
        with tempfile.TemporaryDirectory() as scratch:
            _PARTS[name].run(args, Path(scratch))


if __name__ == "__main__":
    main()

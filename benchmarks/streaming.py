"""The peak memory of `alexnet features` on stacks of 5,000 and 50,000 stimuli.

python -m benchmarks.streaming RUN [--side PIXELS] [--layer NAME]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measuring import alexnet, machine


def _write_stack(path: Path, count: int, side: int) -> None:
    """A row at a time, since a child's peak memory starts from its parent's."""
    random = np.random.default_rng(0)
    header = {"descr": "<f4", "fortran_order": False, "shape": (count, side, side, 3)}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(random.random((side, side, 3), "f4").tobytes() for _ in range(count))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.streaming", description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--side", type=int, default=32)
    parser.add_argument("--layer", default="conv1")
    args = parser.parse_args()
    flags = "--checkpoint", args.run, "--fit", "none", "--layers", args.layer
    print(machine(), "\n\n| Stimuli | GB read | GB written | Peak GB |\n|---|---|---|---|")
    for count in (5_000, 50_000):
        with tempfile.TemporaryDirectory() as scratch:
            stack, out = Path(scratch, "stimuli.npy"), Path(scratch, "out")
            _write_stack(stack, count, args.side)
            peak = alexnet("features", *flags, "--out", out, stack).peak_gb
            sizes = [path.stat().st_size / 1e9 for path in (stack, out / f"{args.layer}.npy")]
        print(f"| {count:,} |", *(f"{gb:.2f} |" for gb in (*sizes, peak)), flush=True)


if __name__ == "__main__":
    main()

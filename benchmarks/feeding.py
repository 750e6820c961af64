"""The trainer's feed against a stand-in for an accelerator, whose step takes 4 ms and no CPU.

python -m benchmarks.feeding DATA [--config.FIELD=VALUE ...]
"""

import argparse
import itertools
import statistics
import time

import jax

from alexnet_jax import load_config, make_mesh
from alexnet_jax.data.feed import Feed
from alexnet_jax.data.images.decode import Framing
from alexnet_jax.data.sources.opening import open_dataset
from alexnet_jax.training.settings import Settings

_DISPATCH, _WARM_UP = 10, 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--step-ms", type=float, default=4.0)
    parser.add_argument("--dispatches", type=int, default=20)
    parser.add_argument("--ready", type=int, default=_DISPATCH, help="batches to keep ready")
    args, flags = parser.parse_known_args()
    changes = dict(flag.removeprefix("--config.").split("=", 1) for flag in flags)
    settings = Settings.of(load_config("default", {"data_on_device": "never"} | changes))
    feed = Feed(settings, open_dataset(args.data), Framing(settings.input_size), make_mesh())
    batches, clocks = feed.training(range(10**6), args.ready), []
    for _ in range(_WARM_UP + args.dispatches + 1):
        clocks.append((time.perf_counter(), time.process_time()))
        inputs = jax.block_until_ready(list(itertools.islice(batches, _DISPATCH)))
        time.sleep(_DISPATCH * args.step_ms / 1e3)
        del inputs
    walls, cpus = zip(*clocks[_WARM_UP:], strict=True)
    each = [1e3 * (b - a) / _DISPATCH for a, b in itertools.pairwise(walls)]
    step, cpu = statistics.mean(each), 1e3 * (cpus[-1] - cpus[0]) / _DISPATCH / args.dispatches
    print(
        f"{step:.1f} ms a step ({min(each):.1f} to {max(each):.1f}), "
        f"{1e3 * settings.batch_size / step:,.0f} images a second; "
        f"{cpu:.1f} ms of this process's CPU time a step"
    )


if __name__ == "__main__":
    main()

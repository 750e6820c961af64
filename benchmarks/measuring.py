"""Running contenders in turn, each in its own process, and printing how they compare."""

import dataclasses
import importlib.metadata
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

# What the `alexnet` command sets for itself, given to every contender.
ALLOCATOR = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
    "MALLOC_ARENA_MAX": "1",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.mxfast=0",
}
_LIBRARIES = ("jax", "flax", "torch", "torchvision", "onnxruntime", "openvino")


@dataclasses.dataclass(frozen=True)
class Finished:
    output: str
    seconds: float
    peak_gb: float  # Resident, of the largest process: a loader's workers are not added.

    def result(self) -> dict[str, float]:
        return dict(json.loads(self.output.splitlines()[-1]))


def module(name: str, *arguments: object, tuned: bool = True) -> Finished:
    """Runs `python -m name arguments`."""
    line = [sys.executable, "-m", name, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(
            line, stdout=output, stderr=errors, env=os.environ | (ALLOCATOR if tuned else {})
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        output.seek(0), errors.seek(0)
        if status:
            raise SystemExit(f"{' '.join(line)} failed:\n{errors.read()}")
        return Finished(
            output.read(),
            seconds,
            usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9,
        )


def alexnet(*arguments: object) -> Finished:
    return module("alexnet_jax.main", *arguments, tuned=False)


def compare(
    title: str, contenders: dict[str, Callable[[], tuple[dict[str, float], Finished]]], rounds: int
) -> None:
    """Each contender returns rates by name. Ours begin with "ours"; the others are the peers."""
    rates: dict[str, dict[str, list[float]]] = {}
    peaks = dict.fromkeys(contenders, 0.0)
    for _ in range(rounds):
        for name, contender in contenders.items():
            measured, finished = contender()
            peaks[name] = max(peaks[name], finished.peak_gb)
            for measure, rate in measured.items():
                rates.setdefault(measure, {}).setdefault(name, []).append(rate)
    for measure, found in rates.items():
        medians = {name: statistics.median(values) for name, values in found.items()}
        best_peer = max(rate for name, rate in medians.items() if not name.startswith("ours"))
        print(f"\n{title}: {measure}, {rounds} round(s)\n")
        print(
            "| | Images a second | Range | Against the best peer | Peak GB |\n|---|---|---|---|---|"
        )
        for name, rate in medians.items():
            spread = f"{min(found[name]):,.0f}-{max(found[name]):,.0f}"
            print(
                f"| {name} | {rate:,.0f} | {spread} | "
                f"{rate / best_peer:.2f}x | {peaks[name]:.1f} |",
                flush=True,
            )


def machine() -> str:
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    name = re.search(r"model name\s*: (.*)", text)
    installed = {d.name.lower(): d.version for d in importlib.metadata.distributions()}
    versions = ", ".join(
        f"{library} {installed[library]}" for library in _LIBRARIES if library in installed
    )
    vectors = ", AVX-512" * ("avx512f" in text)
    return (
        f"{name[1] if name else platform.processor()}{vectors}, {os.cpu_count()} cores; "
        f"Python {platform.python_version()}, {versions}"
    )


def timed(function: Callable[[], object], seconds: float, warm_ups: int = 2) -> float:
    """The median time of a call, over at least three calls and `seconds`."""
    for _ in range(warm_ups):
        function()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)

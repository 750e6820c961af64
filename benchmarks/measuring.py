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

# The peers are quickest with glibc's malloc tuned. We run with it as it comes.
ALLOCATOR = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
    "MALLOC_ARENA_MAX": "1",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.mxfast=0",
}
_LIBRARIES = ("jax", "flax", "torch", "torchvision", "onnxruntime", "openvino")

Rates = dict[str, float]
Contenders = dict[str, Callable[[], tuple[Rates, "Finished"]]]


@dataclasses.dataclass(frozen=True)
class Finished:
    output: str
    seconds: float
    peak_gb: float  # Resident, of the largest process: a loader's workers are not added.

    def result(self) -> Rates:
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


def _in_turn(
    contenders: Contenders, rounds: int
) -> tuple[dict[str, dict[str, list[float]]], Rates]:
    """Each measure's rates by contender, and each contender's peak memory."""
    rates: dict[str, dict[str, list[float]]] = {}
    peaks = dict.fromkeys(contenders, 0.0)
    for _ in range(rounds):
        for name, contender in contenders.items():
            measured, finished = contender()
            peaks[name] = max(peaks[name], finished.peak_gb)
            for measure, rate in measured.items():
                rates.setdefault(measure, {}).setdefault(name, []).append(rate)
    return rates, peaks


def grid(title: str, contenders: Contenders, rounds: int) -> None:
    """As `compare`, in one table with a column for each batch size."""
    rates, peaks = _in_turn(contenders, rounds)
    print(f"\n{title}: images a second, and against the best peer, {rounds} round(s)\n")
    print("| Batch |", " | ".join(rates), "| Peak GB |\n" + "|---" * (len(rates) + 2) + "|")
    for name in contenders:
        cells = []
        for found in rates.values():
            medians = {name: statistics.median(values) for name, values in found.items()}
            best_peer = max(rate for name, rate in medians.items() if not name.startswith("ours"))
            ratio = f", **{medians[name] / best_peer:.2f}×**" * name.startswith("ours")
            cells.append(f"{medians[name]:,.0f}{ratio}")
        print(f"| {name} |", " | ".join(cells), f"| {peaks[name]:.1f} |", flush=True)


def compare(title: str, contenders: Contenders, rounds: int) -> None:
    """Each contender returns rates by name. Ours begin with "ours"; the others are the peers."""
    rates, peaks = _in_turn(contenders, rounds)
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
    vectors = ", AVX-512" * ("avx512f" in text) + ", bfloat16" * ("avx512_bf16" in text)
    return (
        f"{name[1] if name else platform.processor()}{vectors}, {os.cpu_count()} cores; "
        f"Python {platform.python_version()}, {versions}"
    )


def timed(function: Callable[[], object], seconds: float, warm_ups: int = 2) -> float:
    """The median time of a call, over at least two calls and `seconds`."""
    for _ in range(warm_ups):
        function()
    times: list[float] = []
    while len(times) < 2 or sum(times) < seconds:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)

"""Fetches the wheels that `gpu.sh run` needs and a host lacks. It needs only pip."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from pip._vendor.packaging.requirements import Requirement
from pip._vendor.packaging.utils import canonicalize_name

_HOSTS_OWN = {"jax", "jaxlib", "numpy", "scipy", "ml-dtypes", "opt-einsum"}
_NOT_IMPORTED = {"tensorflow-datasets", "matplotlib", "gcsfs"}  # By training and those tests.
_TAGS = [f"manylinux_2_{minor}" for minor in range(28, 16, -1)] + ["manylinux2014"]


def lacking(
    needs: list[str], resolved: list[dict[str, Any]], host: dict[str, str], python: str
) -> list[str]:
    """NAME==VERSION for each package that the host lacks, or has in a version that will not do."""
    by_name = {canonicalize_name(package["name"]): package for package in resolved}
    where = {"python_version": python, "python_full_version": f"{python}.0"}
    where |= {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": "x86_64"}
    pins, todo, seen = set(), [Requirement(need) for need in needs], set()
    while todo:
        name = canonicalize_name((need := todo.pop()).name)
        if str(need) in seen or name in _HOSTS_OWN | _NOT_IMPORTED:
            continue
        seen.add(str(need))
        there = name in host and need.specifier.contains(host[name], prereleases=True)
        if not there:
            pins.add(f"{name}=={by_name[name]['version']}")
        for inner in map(Requirement, by_name[name].get("requires_dist", ())):
            extras = [*need.extras, *[""] * (not there)]
            if any(not inner.marker or inner.marker.evaluate(where | {"extra": e}) for e in extras):
                todo.append(inner)
    return sorted(pins)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels")
    parser.add_argument("python", help="the host's version, such as 3.12")
    parser.add_argument("has", nargs="?", type=Path, help="its `pip list --format=freeze`")
    args = parser.parse_args()
    lines = [line.partition("==") for line in (args.has.read_text() if args.has else "").split()]
    host: dict[str, str] = {canonicalize_name(name): v for name, _, v in lines if v}
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())
    needs = [*project["project"]["dependencies"], "pytest", "hypothesis"]
    # An image's libraries are built for its own JAX, so they stay even where they are older.
    needs = [need.partition(">=")[0] for need in needs]
    needs = [need for need in needs if Requirement(need).name not in _NOT_IMPORTED]
    jax = ".".join(host.get("jax", os.environ.get("JAX_VERSION", "0.11")).split(".")[:2])

    def pip(command: str, *arguments: str) -> bytes:
        line = [sys.executable, "-m", "pip", command, "--quiet", "--only-binary", ":all:"]
        line += ["--python-version", args.python, *(f"--platform={tag}_x86_64" for tag in _TAGS)]
        done = subprocess.run([*line, *arguments], stdout=subprocess.PIPE)
        return sys.exit(done.returncode) if done.returncode else done.stdout

    with tempfile.TemporaryDirectory() as unused:
        options = ["--dry-run", "--ignore-installed", "--report", "-", "--target", unused]
        # An older pip checks its own Python here, and the host's only when it downloads.
        if tuple(map(int, args.python.split(".")[:2])) > sys.version_info[:2]:
            options.append("--ignore-requires-python")
        report = json.loads(pip("install", *options, f"jax=={jax}.*", *needs))
    Path(args.wheels).mkdir(parents=True, exist_ok=True)
    if pins := lacking(needs, [item["metadata"] for item in report["install"]], host, args.python):
        pip("download", "--no-deps", "--dest", args.wheels, *pins)
    size = sum(path.stat().st_size for path in Path(args.wheels).glob("*.whl"))
    print(f"{len(pins)} wheels; {args.wheels} holds {size / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()

"""Runs the docs' `sh` and `python` examples as they are written, but on a tiny net."""

import importlib.util
import re
import shlex
import shutil

import pytest

import alexnet_jax
from tests import making

PAGES = [
    "docs/data.md",
    "docs/training.md",
    "README.md",
    "docs/using.md",
    "docs/sharding.md",
    "docs/scores.md",
    "docs/results.md",
    "docs/pretrained.md",
]
PAGES += ["docs/core.md", "docs/science.md"]
ALL_PAGES = [making.ROOT / "README.md", *sorted(making.ROOT.glob("docs/*.md"))]


@pytest.mark.slow
def test_the_examples_run(photos, pretrained, tmp_path, monkeypatch):
    shutil.copytree(photos / "val/cat", tmp_path / "new-photos")
    shutil.copytree(photos, tmp_path / "photos")
    making.picture(0).save(tmp_path / "photo.jpg")
    monkeypatch.chdir(tmp_path)
    load_config = alexnet_jax.load_config
    monkeypatch.setattr(
        alexnet_jax,
        "load_config",
        lambda name, more=None: load_config(name, making.TINY | more if more else None),
        raising=False,
    )
    names, ran = {}, 0
    for page in PAGES:
        for language, code in re.findall(
            r"```(sh|python)\n(.*?)```", (making.ROOT / page).read_text(), re.DOTALL
        ):
            if "torch" in code and not importlib.util.find_spec("torch"):
                continue
            ran += 1
            if language == "python":
                exec(code, names)
                continue
            for line in code.replace("\\\n", "").splitlines():
                program, *arguments = shlex.split(line.partition(" > ")[0], comments=True)
                flags = making.TINY_FLAGS if arguments[0].startswith("-") else []
                assert program == "alexnet" and making.call(*arguments, *flags) == 0
    assert ran >= 12 and names["saliency"].shape == (64, 64) and names["saliency"].any()
    assert names["similarity"].diagonal() == pytest.approx(1)
    assert names["responses"].shape == (12, 31, 74, 10) and names["responses"].std(0).any()
    assert names["effects"].shape == (26,) and names["effects"].any() and names["slope"].any()
    assert set(names["development"]) >= {0, 1, 2, 5}


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
        assert (page.parent / target).exists(), target

import json
import os
import re
import shutil

import numpy as np
import pytest

from alexnet_jax import UserError
from alexnet_jax.data.sources.listing import images_in
from alexnet_jax.figures import of_scores
from alexnet_jax.figures.of_run import colour_selectivity, curves
from alexnet_jax.inference.evaluation import Evaluation
from tests import making

AWKWARD = ["<script>document.title='x'", '$\\frac$ & "a"', os.fsdecode(b"owl's caf\xe9")]
_PROBE = """<script>onload = () => document.body.append("drawn " + [...document.images].filter(
    image => image.naturalWidth).length + ", scripts " + document.scripts.length)</script>"""


@pytest.fixture(scope="module")
def report(run, photos, tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    copy, data = shutil.copytree(run, root / "<b>run"), shutil.copytree(photos, root / "data")
    about = json.loads((copy / "run.json").read_text())
    about["names"] = dict(zip(about["classes"], AWKWARD, strict=True))
    (copy / "run.json").write_text(json.dumps(about))
    for path in data.glob("val/*/*"):
        path.rename(path.with_name(f"<script>&{path.name}"))
    making.call("report", "--checkpoint", copy, "--data", data, "--out", root / "out")
    return root / "out"


def test_the_page_holds_every_picture_and_names_stay_text(report):
    page = (report / "index.html").read_text()
    assert len(list(report.glob("*.png"))) == 12
    assert page.count('src="data:image/png') == page.count("src=") == 12
    assert "<script" not in page and "<b>" not in page and "&lt;script&gt;&amp;00.jpg" in page
    assert "<td>&lt;script&gt;document.title=&#x27;x&#x27;</td><td>3</td>" in page


def test_its_pictures_are_not_taken_for_photos(report):
    assert not list(images_in(report))


def test_a_browser_draws_it(report, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("there is no chromium on PATH")
    (tmp_path / "page.html").write_text((report / "index.html").read_text() + _PROBE)
    quiet = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    quiet += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path}/profile"]
    quiet += ["--host-resolver-rules=MAP * ~NOTFOUND"] + ["--no-sandbox"] * (os.geteuid() == 0)
    line = [browser, "--headless", *quiet, "--dump-dom", (tmp_path / "page.html").as_uri()]
    assert re.findall(r"drawn (\d+), scripts (\d+)", making.execute(line).stdout) == [("12", "1")]


def test_without_data_it_draws_what_needs_none_and_spares_other_files(run, tmp_path):
    for _ in range(2):
        making.call("report", "--checkpoint", run, "--out", tmp_path)
    written = sorted(path.stem for path in tmp_path.iterdir())
    assert written == ["curves", "index", "kernels", "split"]
    (tmp_path / "index.html").write_text('<h2 id="kernels">My own site</h2>')
    with pytest.raises(UserError, match="not a report's"):
        making.call("report", "--checkpoint", run, "--out", tmp_path)


def test_a_reused_folder_loses_the_last_reports_pictures_and_nothing_else(report, run, tmp_path):
    out = shutil.copytree(report, tmp_path / "out")
    for name in ("mine.png", "confusion.png"):
        making.picture(0).save(out / name)
    making.call("report", "--checkpoint", run, "--out", out)
    left = sorted(path.stem for path in out.iterdir())
    assert left == ["confusion", "curves", "index", "kernels", "mine", "split"]
    making.picture(0).save(out / "kernels.png")
    before = making.contents(out)
    with pytest.raises(UserError, match="kernels.png is not a report's"):
        making.call("report", "--checkpoint", run, "--out", out)
    assert making.contents(out) == before


def test_many_classes_get_their_most_confused_pairs(run, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(of_scores, "_MOST_IN_A_MATRIX", 2)
    making.call("report", "--checkpoint", run, "--data", photos / "val", "--out", tmp_path)
    assert "most confused pairs" in (tmp_path / "index.html").read_text()


def test_a_rare_class_that_is_never_found_stands_out():
    labels, guesses = [0] * 8 + [1, 1, -1], [0] * 5 + [1] * 3 + [0, 0, 0]
    probabilities = [0.9, 0.6, 0.8, 0.9, 0.9, 0.97, 0.99, 0.98, 0.55, 0.75, 1]
    ranks = np.not_equal(labels, guesses).astype(int)
    arrays = map(np.array, (labels, guesses, probabilities))
    found, names = Evaluation(("a", "b", "c"), *arrays, ranks, ["x"]), ["ant", "bee", "cow"]
    assert of_scores.worst_first(found)[:7].tolist() == [6, 9, 7, 8, 5, 1, 2]
    table = of_scores.per_class(found, names, "all")
    assert table.rows == [("bee", "2", "0%", "0%"), ("ant", "8", "62%", "71%")]
    assert "no score: cow" in table.caption and "1 more could not be read" in table.caption
    colours = of_scores.confusion(found, names).figure.axes[0].images[0].get_array()
    assert colours.tolist() == [[5 / 8, 3 / 8, 0], [1, 0, 0], [0, 0, 0]]
    assert of_scores.thresholds(found, 1).rows[4] == ("0.9", "6 (60%)", "94%", "50%")


@pytest.mark.parametrize(("classes", "lines"), [(5, 2), (6, 3)])
def test_top_five_is_drawn_only_where_it_can_be_wrong(run, classes, lines):
    assert len(curves(making.rows(run), classes).figure.axes[1].lines) == lines


def test_colour_selectivity_is_zero_for_grey_and_one_for_opponent_colours():
    kernels = np.array([[1, 1, 1], [1, -1, 0], [1, 0, 0]], float).T.reshape(1, 1, 3, 3)
    assert colour_selectivity(kernels) == pytest.approx([0, 1, 2 / 3])

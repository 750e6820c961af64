import ast
import json
import re
import shutil

import numpy as np
import pytest

import alexnet_jax
from tests import making

EXAMPLES = making.ROOT / "examples"


def source(path):
    if path.suffix == ".py":
        return path.read_text()
    cells = json.loads(path.read_text())["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.*py*")), ids=lambda path: path.name)
def test_an_example_uses_exported_names_alone(path):
    nodes = list(ast.walk(ast.parse(source(path))))
    used = {n.attr for n in nodes if isinstance(n, ast.Attribute) and ast.unparse(n.value) == "ax"}
    assert used and used <= set(alexnet_jax.__all__)
    assert re.findall(r".*import.*alexnet_jax.*|from alexnet_jax.*", source(path)) == [
        "import alexnet_jax as ax"
    ]


@pytest.mark.slow
def test_the_loop_learns(capsys):
    exec(source(EXAMPLES / "own_loop.py"), {})
    assert int(re.search(r"accuracy: (\d+)%", capsys.readouterr().out)[1]) > 90


@pytest.mark.slow
def test_the_table_trains_with_its_own_crop(photos, tmp_path):
    folders = "--data", photos, "--workdir", tmp_path
    making.call("--config", EXAMPLES / "own_table.py", *folders, "--config.epochs=5")
    about = alexnet_jax.load(tmp_path).description
    assert (about.architecture.crop, about.preprocessing.framing.size) == (64, 73)
    assert making.rows(tmp_path)[-1]["val_top1_error"] == 0


@pytest.mark.slow
def test_the_notebook_shows_what_it_says():
    exec(source(EXAMPLES / "towers_to_mesh.ipynb"), names := {})
    assert names["gathers"] == 5 and names["copies"].shape == (4, 8, 8)
    assert making.relative_error(names["copies"][3], names["logits"]) < 1e-5
    assert names["on_four"]["loss"] == pytest.approx(float(names["on_one"]["loss"]), rel=1e-4)


def test_similarity_saves_each_net_layer_and_tower(run, photos, tmp_path, monkeypatch, capsys):
    rsatoolbox = pytest.importorskip("rsatoolbox")
    stimuli = shutil.copytree(photos / "val", tmp_path / "stimuli")
    (stimuli / ".DS_Store").touch()
    monkeypatch.setattr("sys.argv", ["", str(run), str(stimuli), out := str(tmp_path / "rdms.h5")])
    exec(source(EXAMPLES / "similarity.py"), {})
    rdms = rsatoolbox.rdm.load_rdm(out)
    assert rdms.n_rdm == 3 * 7 * 2
    here = rdms.subset("layer", "conv3").subset("tower", 1)
    trained, untrained, lesioned = here.get_matrices()
    found = alexnet_jax.load(run).features(list(rdms.pattern_descriptors["stimulus"]), "conv3")
    expected = 1 - np.corrcoef(np.split(found["conv3"], 2, -1)[1].reshape(9, -1))
    np.testing.assert_allclose(trained, expected, atol=1e-5)
    assert abs(untrained - expected).max() > 1e-3 < abs(lesioned - expected).max()
    assert re.search(r"conv1 +1 +0\.\d\d +1\.00", capsys.readouterr().out)  # Before the lesion.

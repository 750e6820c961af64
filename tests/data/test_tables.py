"""Labels in tables, as people and spreadsheets save them."""

import csv
import io
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from alexnet_jax import UserError
from alexnet_jax.data.sources import ilsvrc_labels, rows
from alexnet_jax.data.sources.opening import open_dataset
from alexnet_jax.run.importing.classes import classes_and_names
from tests import making

FILES = ("a.jpg", "b.jpg", "sub/c.jpg", "my cat, asleep.png", "é.jpg")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("table")
    (root / "sub").mkdir()
    for name in FILES:
        (root / unicodedata.normalize("NFD", name)).write_text(name)
    return root


def opened(folder, text):
    (folder / "labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return open_dataset(folder / "labels.csv")


def labelled(folder, examples):
    found = {}
    for index, row in enumerate(examples.rows):
        name = unicodedata.normalize("NFC", str(Path(examples.name(index)).relative_to(folder)))
        found[name] = examples.classes[examples.store.label(row)]
    return found


@st.composite
def saved(draw, table, header):
    """The table as some spreadsheet would save it."""
    above = draw(st.sampled_from([[], [header], [["Our pets, 2024"], [], header]]))
    lines = above + list(table)
    lines.insert(draw(st.integers(0, len(lines))), [""] * draw(st.integers(0, 3)))
    padding, text = [""] * draw(st.integers(0, 2)), io.StringIO()
    csv.writer(
        text,
        delimiter=draw(st.sampled_from(",;\t")),
        lineterminator=draw(st.sampled_from(["\n", "\r\n", "\r"])),
        quoting=draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
    ).writerows(line + padding for line in lines)
    return text.getvalue().encode(draw(st.sampled_from(["utf-8", "utf-8-sig"])))


@given(st.data())
def test_a_table_reads_the_same_however_it_was_saved(folder, data):
    words = ["NA", "007", "7", "None", "cat, big", 'a 5" nail', "émeu", "1.0", "label"]
    first, second = data.draw(st.permutations(words))[:2]
    splits = ["train", "Training", "valid", "train", "TEST"]
    table = list(zip(FILES, [first, second, first, first, second], splits, strict=True))
    order = data.draw(st.permutations(range(3)))
    header, *table = (
        [row[column] for column in order]
        for row in (("File Name", "Class", "Split"), *data.draw(st.permutations(table)))
    )
    dataset = opened(folder, data.draw(saved(table, header)))
    assert dataset.classes == tuple(sorted([first, second]))
    assert labelled(folder, dataset.train) == {FILES[0]: first, FILES[1]: second, FILES[3]: first}
    assert labelled(folder, dataset.validation) == {FILES[2]: first}
    assert labelled(folder, dataset.test) == {FILES[4]: second}


@pytest.mark.parametrize(
    "text",
    [
        "a.jpg 0\nb.jpg  1\nsub/c.jpg 0\n",
        "# Caffe\na.jpg 0\nb.jpg\t1\n./sub/c.jpg 0",
        "Bild;Art\na.jpg;0\nb.jpg;1\nsub\\c.jpg;0\n",
        "sep=;\npath;label\na.jpg;0\nb.jpg;1\nsub/c.jpg;0\n",
        ",file,species\n0,a.jpg,0\n1,b.jpg,1\n2,sub/c.jpg,0\n",
        'id,label,path,notes\n1, 0, a.jpg,"two\nlines"\n2,1,b.jpg\n3,0,sub/c.jpg,\n',
        "path,label\na.jpg,0\nb.jpg,1\npath,label\n./a.jpg,0\nsub/c.jpg,0\n",
    ],
)
def test_other_forms_of_a_table_give_the_same_set(folder, text):
    dataset = opened(folder, text)
    assert labelled(folder, dataset.unsplit) == {"a.jpg": "0", "b.jpg": "1", "sub/c.jpg": "0"}
    assert dataset.fingerprint == opened(folder, "a.jpg,0\nb.jpg,1\nsub/c.jpg,0").fingerprint


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Pets\n\npath,label\na.jpg,cat\nz.jpg,dog", "line 5: there is no file .*z.jpg"),
        ("path,label\na.jgp,cat\nb.jpg,dog", "line 2: there is no file .*a.jgp"),
        ("a.jgp,dog\nb.jpg,dog", "line 1: there is no file .*a.jgp"),
        ("a.jpg,cat\nb.jpg,dog\n./a.jpg,dog", "line 3: a.jpg is 'dog' here, but 'cat' on line 1"),
        ("a.jpg,cat,train\na.jpg,cat,val", "line 2: a.jpg is 'val' here, but 'train' on line 1"),
        ("a.jpg,cat,train\nb.jpg,Cat,val", "line 2: no training image has the label 'Cat'"),
        ("a.jpg\nb.jpg", "line 1: there is no column for the label"),
        ("a.jpg,cat\nb.jpg,", "line 2: b.jpg has no label"),
        ("path,label,split\na.jpg,cat,train\nb.jpg,dog,2", "line 3: the split is '2'"),
        ("path,label\na.jpg,cat\nb.jpg,dog, big", "line 3: it has more cells"),
        ('path,label,notes\na.jpg,cat,"big\nb.jpg,dog,', "line 2: .* quote left open"),
        ("path,breed,age\na.jpg,manx,3", r"which column is the label \('breed', 'age'\)"),
        ("id,label\na,cat", "names no image files"),
        ("", "names no image files"),
        ("a.jpg,cat\nb.jpg,émeu".encode("cp1252"), "line 2 is not UTF-8"),
    ],
)
def test_a_fault_in_a_table_is_named_with_its_line(folder, text, message):
    with pytest.raises(UserError, match=message):
        opened(folder, text)


def test_renaming_a_label_changes_the_fingerprint(folder):
    before, after = (opened(folder, f"a.jpg,cat\nb.jpg,{label}") for label in ("dog", "owl"))
    assert before.fingerprint != after.fingerprint


def test_a_table_past_the_limit_or_a_workbook_is_refused(folder, monkeypatch):
    monkeypatch.setattr(rows, "MAX_BYTES", 8)
    with pytest.raises(UserError, match="larger than the limit of 8 bytes"):
        opened(folder, "a.jpg,cat")
    (folder / "labels.xlsx").touch()
    with pytest.raises(UserError, match="a table saved as .csv"):
        open_dataset(folder / "labels.xlsx")


def test_a_table_trains_the_net_that_its_folders_train(photos, run, tmp_path, monkeypatch):
    (tmp_path / "photos").symlink_to(photos)
    files = [path.relative_to(photos) for path in photos.glob("*/*/*.jpg")]
    lines = [f"photos/{file},{file.parts[1]},{file.parts[0]}\n" for file in files]
    (tmp_path / "labels.csv").write_text("".join(lines))
    monkeypatch.chdir(tmp_path)
    assert making.rows(making.train("labels.csv", tmp_path / "run")) == making.rows(run)


SYNSETS = [
    "n01440764 tench, Tinca tinca",
    "n01484850 great white shark, man-eater",
    "n01514859 hen",
]
NAMES = {"n01440764": "tench", "n01484850": "great white shark", "n01514859": "hen"}


@given(st.data())
def test_imagenets_names_survive_a_spreadsheet(folder, data):
    cut = data.draw(
        st.sampled_from([lambda s: [s], lambda s: s.split(","), lambda s: s.split(" ", 1)])
    )
    content = data.draw(saved(map(cut, SYNSETS), ["wnid", "name"]))
    assert ilsvrc_labels.class_names({ilsvrc_labels.MAPPING: content}) == NAMES
    (folder / "classes.txt").write_bytes(content)
    assert classes_and_names(3, folder / "classes.txt") == (tuple(NAMES), NAMES)


@pytest.mark.parametrize(
    "text", ["NA\n007\ncat, big\n", '\ufeff"NA";\r\n;\r\n007;\r\ncat, big;\r\n']
)
def test_a_list_of_classes_keeps_its_order_and_its_spelling(tmp_path, text):
    (tmp_path / "classes.txt").write_text(text)
    assert classes_and_names(3, tmp_path / "classes.txt") == (("NA", "007", "cat, big"), {})


def test_a_class_above_imagenets_is_no_title_if_the_net_has_room_for_it(tmp_path):
    (tmp_path / "classes.txt").write_text("\n".join(["background", *SYNSETS]))
    assert classes_and_names(4, tmp_path / "classes.txt") == (("background", *NAMES), NAMES)

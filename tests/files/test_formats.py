"""The same predictions in every format and layout, and what is done with damage."""

import bz2
import gzip
import json
import lzma
import re
import uuid
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import neurometa as nm
from neurometa import cli
from neurometa.errors import FormatError, InputError, LimitError
from neurometa.files.reading import stream_for
from neurometa.support import zipped_arrays

IDS, TRUTH, PROBS = ["007", "b", "é"], ["cat", None, "dog"], [[0.75, 0.25], [0.5, 0.5], [0, 1]]
PETS = pd.DataFrame(PROBS, columns=["prob_cat", "prob_dog"]).assign(id=IDS, label=TRUTH)
LISTS = {"ids": IDS, "labels": TRUTH, "probs": PROBS, "classes": ["cat", "dog"]}
NESTED = [
    {"id": name, "label": label, "probs": {"cat": cat, "dog": dog}}
    for name, label, (cat, dog) in zip(IDS, TRUTH, PROBS, strict=True)
]


def dumped(value):
    return lambda path: path.write_text(json.dumps(value))


def packed(module):
    return lambda path: path.write_bytes(module.compress(PETS.to_csv(index=False).encode()))


def workbook(path, **sheets):
    with pd.ExcelWriter(path) as book:
        for name, frame in sheets.items():
            frame.to_excel(book, sheet_name=name, startrow=2, startcol=1, index=False)


def saved(path, value):
    import torch

    torch.save(value, path)


def tensors(path):
    import torch

    saved(path, LISTS | {"probs": torch.tensor(PROBS, dtype=torch.bfloat16)})


WRITERS = {
    "records.json": lambda path: PETS.to_json(path, orient="records", indent=2),
    "columns.json": PETS.to_json,
    "split.json": lambda path: PETS.to_json(path, orient="split"),
    "index.json": lambda path: PETS.set_index("id").to_json(path, orient="index"),
    "table.json": lambda path: PETS.to_json(path, orient="table"),
    "lists.json": dumped(LISTS),
    "nested.json": dumped({"model": "a", "predictions": NESTED}),
    "json.txt": dumped(NESTED),
    "lines.jsonl": lambda path: PETS.to_json(path, orient="records", lines=True),
    "lines.jsonl.gz": lambda path: PETS.to_json(path, orient="records", lines=True),
    "p.csv.gz": packed(gzip),
    "gzip.csv": packed(gzip),
    "p.csv.bz2": packed(bz2),
    "p.csv.xz": packed(lzma),
    "p.csv.zip": PETS.to_csv,
    "p.xlsx": lambda path: workbook(path, Notes=pd.DataFrame({"by": ["me"]}), Run=PETS),
    "p.pt": tensors,
    "nested.parquet": lambda path: pq.write_table(pa.Table.from_pylist(NESTED), path),
}


def assert_is_pets(predictions, labels):
    assert predictions.head().classes == ("cat", "dog")
    assert predictions.probs().tolist() == PROBS
    assert predictions.ids.tolist() == IDS
    assert labels["label"].tolist() == TRUTH


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_reads_alike_whole_or_in_chunks(name):
    WRITERS[name](Path(name))
    assert_is_pets(*nm.read(name))
    assert [each for chunk in stream_for({}, name, None, {}, 2) for each in chunk.ids] == IDS


@pytest.mark.parametrize("name", WRITERS)
def test_a_truncated_file_is_refused_by_its_own_name(name):
    WRITERS[name](Path(name))
    Path(name).write_bytes(Path(name).read_bytes()[:-30])
    with pytest.raises(FormatError, match=f"^{name}"):
        nm.read(name)


@pytest.mark.parametrize(("name", "step"), [("p.npz", 1), ("p.csv.gz", 1), ("p.pt", 13)])
def test_no_wrong_byte_changes_what_is_read(name, step):
    path = Path(name)
    if name == "p.npz":
        predictions, labels = nm.from_frame(PETS)
        predictions.save(path, labels)
    else:
        WRITERS[name](path)
    whole, refused = path.read_bytes(), 0
    for at in range(max(whole.find(b"PK\x01\x02"), 0) * (name == "p.npz"), len(whole), step):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
        try:
            with warnings.catch_warnings(action="ignore"):
                assert_is_pets(*nm.read(path))
        except InputError:
            refused += 1
    assert refused > 20


@pytest.mark.parametrize("name", ["p.pt", "p.parquet"])
def test_one_changed_score_fails_its_checksum(name):
    """Neither torch nor Arrow would notice by itself."""
    import torch

    confidence = np.array([0.625, 0.8125])
    if name == "p.pt":
        saved(name, {"pred": torch.tensor([0, 1]), "confidence": torch.tensor(confidence)})
    else:
        predictions = nm.Predictions.from_labels([0, 1], confidence)
        nm.write(name, nm.Outcome.from_codes(predictions, {}, confidence))
    assert nm.read(name)[0].confidence() == pytest.approx(confidence)
    whole = Path(name).read_bytes()
    refused = 0
    for at in (found.start() for found in re.finditer(re.escape(confidence.tobytes()[6:8]), whole)):
        Path(name).write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        try:
            assert nm.read(name)[0].confidence() == pytest.approx(confidence)
        except FormatError:
            refused += 1
    assert refused


def test_a_compressed_file_may_not_expand_without_bound(monkeypatch):
    monkeypatch.setattr(zipped_arrays, "EXPANSION_ALLOWANCE", 1000)
    Path("p.csv.gz").write_bytes(gzip.compress(b"pred\n" + b"1\n" * 10**6))
    with pytest.raises(LimitError, match="would expand"):
        nm.read("p.csv.gz")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"pred": 1}\n{"pred": 2,\n{"pred": 3}', "line 3"),
        ('[{"pred": 1, "pred": 2}]', "'pred' twice"),
        ("[[0.5, 0.5]]", "object for each row"),
        ('{"pred": [1, 2], "label": [1]}', "differ in length"),
        ('[{"prob_a": 1, "prob_b": 0}, {"prob_a": 1}]', "'prob_b', row 1, is empty"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(6),
)
def test_faults_of_json_are_named(text, cause):
    Path("p.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        nm.read("p.json")


def test_a_json_list_under_the_name_of_json_lines():
    Path("p.jsonl").write_text('[{"pred": 1}, {"pred": 2}]')
    assert nm.read("p.jsonl")[0].labels["label"].tolist() == [1, 2]


def test_a_sheet_is_never_guessed(capsys):
    workbook("p.xlsx", Val=PETS[:1], Test=PETS, Bad=PETS.assign(prob_cat=[1, "x", 0]))
    assert_is_pets(*nm.read("p.xlsx", sheet="Test"))
    with pytest.raises(InputError, match=r"^p.xlsx.*'prob_cat', line 5"):
        nm.read("p.xlsx", sheet="Bad")
    assert cli.main(["audit", "p.xlsx"]) == 2
    assert "['Val', 'Test', 'Bad']" in (said := capsys.readouterr().err)
    assert "--sheet" in said


@pytest.mark.parametrize("name", ["tree.xlsx", "tree.csv.gz"])
def test_a_hierarchy_in_those_formats(name):
    frame = pd.DataFrame({"child": ["cat", "pet"], "parent": ["pet", None]})
    (frame.to_excel if name.endswith("xlsx") else frame.to_csv)(name)
    assert nm.Hierarchy(name).edges == (("cat", "pet"),)


def test_saved_tensors_run_no_code_and_guess_nothing():
    import torch

    saved("p.pt", {"logits": torch.eye(2), "folder": Path()})
    with pytest.raises(FormatError, match=r"pathlib.*run code"):
        nm.read("p.pt")
    saved("p.pt", (torch.eye(2), torch.ones(2)))
    with pytest.raises(InputError, match="Save a dict"):
        nm.read("p.pt")
    saved("p.pt", torch.eye(2))
    saved("y.pt", torch.tensor([1, 1]))
    with pytest.raises(InputError, match="never guessed"):
        nm.read("p.pt")
    assert nm.read("p.pt", form="probs", labels="y.pt")[1]["label"].tolist() == [1, 1]
    saved("p.pt", {"logits": {"a": torch.eye(2), "b": -torch.eye(2)}})
    assert nm.read("p.pt")[0].labels["b"].tolist() == [1, 0]


def both_ways(frame):
    frame.to_parquet("p.parquet")
    return [nm.from_frame(frame), nm.read("p.parquet")]


@pytest.mark.parametrize("index", ["id", "group", "label", ["group", "id"]], ids=str)
def test_named_levels_of_an_index_are_columns(index):
    for predictions, labels in both_ways(PETS.assign(group=[1, 1, 2]).set_index(index)):
        assert_is_pets(predictions, labels)
        assert predictions.groups.tolist() == [1, 1, 2]


def test_a_range_of_row_numbers_gives_ids_only_while_it_fits():
    frame = PETS.drop(columns="id").set_axis(pd.RangeIndex(100, 106, 2))
    for predictions, _ in both_ways(frame):
        assert predictions.ids.tolist() == [100, 102, 104]
    assert [c.ids.tolist() for c in stream_for({}, "p.parquet", None, {}, 2)] == [[100, 102], [104]]
    pq.write_table(pq.read_table("p.parquet")[1:], "p.parquet")
    assert nm.read("p.parquet")[0].ids is None


def test_an_empty_category_stays_empty():
    frame = PETS.assign(site=["x", None, "y"]).astype({"label": "category", "site": "category"})
    for predictions, labels in both_ways(frame):
        assert_is_pets(predictions, labels)
        assert predictions.context["site"].tolist() == ["x", None, "y"]
    with pytest.raises(InputError, match="missing in groups, row 1"):
        nm.from_frame(frame, columns={"group": "site"})


def test_ids_that_are_uuids_or_bytes():
    ids = [uuid.UUID(int=number << 120) for number in (1, 2, 255)]
    stored = pa.array([each.bytes for each in ids], pa.binary(16))
    for frame in (PETS.assign(id=ids), {"pred": [1, 2, 3], "id": stored}):
        outcome = nm.Outcome.unchanged(nm.from_frame(frame)[0])
        assert nm.to_frame(outcome)["id"].tolist() == list(map(str, ids))
    predictions, _ = nm.from_frame({"pred": ["é".encode()], "id": [b"\xff\0"]})
    assert (predictions.ids[0], predictions.labels["label"][0]) == ("ff00", "é")


def test_polars():
    import polars

    frame = polars.DataFrame(NESTED).with_columns(
        polars.col("label").cast(polars.Enum(["dog", "cat"])),
        polars.col("id").cast(polars.Categorical),
        tags=polars.Series([["a"], [], None]),
    )
    frame.write_parquet("p.parquet")
    for result in (nm.from_frame(frame), nm.from_frame(pa.table(frame)), nm.read("p.parquet")):
        assert_is_pets(*result)


def read(text, **options):
    Path("p.csv").write_text(text)
    predictions, labels = nm.read("p.csv", **options)
    return predictions, labels and labels["label"].tolist()


@pytest.mark.parametrize("mark", ["nan", "NA", "None", "#N/A", "-1", "-1.0", "-100"])
@pytest.mark.filterwarnings("ignore:.*unlabelled")
def test_a_mark_of_no_label_does_not_retype_the_classes(mark):
    for first, second in [(0, 1), (False, True)]:
        predictions, labels = read(f"pred,label\n{first},{first}\n{second},{mark}\n")
        assert repr(predictions.head().classes) == repr((first, second))
        assert labels == [first, None]
    assert read(f"prob_a,prob_b,label\n1,0,b\n1,0,{mark}\n")[1] == ["b", None]


def test_gaps_and_floats_in_other_columns():
    knowledge = nm.Knowledge({"site": {"given": True}})
    text = "pred,group,site,blur\na,1,7.0,0.5\na,1.0,NA,\n"
    predictions, _ = read(text, knowledge=knowledge)
    assert predictions.groups.tolist() == ["1", "1"]
    assert predictions.given["site"].tolist() == [7, None]
    np.testing.assert_array_equal(predictions.context["blur"], [0.5, np.nan])
    for text in ["pred\n1\nnan\n", "pred,group\n1,a\n1,nan\n"]:
        with pytest.raises(InputError, match=r"missing .*line 3"):
            read(text)


def test_what_savetxt_writes():
    np.savetxt("p.txt", [[0.25, 0.75, 1], [1, 0, np.nan]], header="prob_0 prob_1 label")
    np.savetxt("p.csv", np.loadtxt("p.txt"), header="prob_0,prob_1,label", delimiter=",")
    for name in ("p.txt", "p.csv"):
        predictions, labels = nm.read(name)
        assert predictions.probs().tolist() == [[0.25, 0.75], [1, 0]]
        assert labels["label"].tolist() == [1, None]


@pytest.mark.parametrize(("first_name", "first_label"), [(0, 0), (1, 1), (1, 0)])
def test_numbered_names_keep_their_numbers_in_any_order(first_name, first_label):
    names = [f"c{first_name + number}" for number in range(12)]
    frame = pd.DataFrame(np.eye(12), columns=names).add_prefix("prob_").sort_index(axis=1)
    frame["label"] = first_label + np.arange(12)
    for predictions, labels in both_ways(frame):
        assert predictions.labels["label"].tolist() == labels["label"].tolist() == names
    if first_name:
        with pytest.raises(InputError, match="may be positions"):
            nm.from_frame(frame[3:6])


def test_true_and_false_in_text_are_the_classes_1_and_0(tmp_path):
    (path := tmp_path / "p.csv").write_text("prob_0,prob_1,label\n0.9,0.1,TRUE\n0.2,0.8,False\n")
    assert nm.read(path)[1]["label"].tolist() == [1, 0]


@pytest.mark.parametrize("name", ["Feather", "pickle"])
def test_a_format_that_is_not_read_is_named(name, tmp_path):
    getattr(PETS, f"to_{name.lower()}")(path := tmp_path / "pets")
    with pytest.raises(FormatError, match=f"in the {name} format"):
        nm.read(path)


def test_intervals_are_refused_as_labels():
    with pytest.raises(InputError, match=r"Column 'pred' holds .*interval"):
        nm.from_frame(pd.DataFrame({"pred": pd.cut([1, 5], 2)}))

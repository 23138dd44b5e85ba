import csv
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import neurometa as nm
from neurometa.errors import InputError
from neurometa.files.writing import write_chunks
from tests.files.helpers import animals


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t" if path.suffix == ".tsv" else ","))


def test_every_format_holds_the_same(tmp_path):
    predictions, truth = animals(4, ids=["007", "NA", "a,b", "é"])
    outcome = nm.Outcome.from_labels(predictions, truth, [0.1, 1 / 3, np.nan, 1], [1, 1, 1, 0])
    for suffix in ("npz", "csv", "tsv", "parquet"):
        nm.write(tmp_path / f"out.{suffix}", outcome)

    frame = nm.to_frame(outcome)
    assert frame["id"].tolist() == ["007", "NA", "a,b", "é"]
    assert frame["fine.pred"].tolist() == truth["fine"].tolist()
    assert frame["accepted"].tolist() == [True, True, True, False]
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), frame)
    rows = rows_of(tmp_path / "out.csv")
    assert rows == rows_of(tmp_path / "out.tsv")
    assert [row["id"] for row in rows] == frame["id"].tolist()
    assert [row["confidence"] for row in rows] == ["0.1", repr(1 / 3), "", "1"]
    with np.load(tmp_path / "out.npz") as arrays:
        assert arrays["format"] == 1
        for column in frame:
            np.testing.assert_array_equal(
                arrays["ids" if column == "id" else column], frame[column]
            )


def test_text_never_becomes_a_formula(tmp_path):
    risky = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "  =1", "\uff1d1"]
    harmless = ["-5", "a=b"]
    texts = risky + harmless
    outcome = nm.Outcome.unchanged(nm.Predictions.from_labels({"=h": texts}, ids=texts))
    nm.write(tmp_path / "out.csv", outcome)
    rows = rows_of(tmp_path / "out.csv")
    assert [row["id"] for row in rows] == ["'" + text for text in risky] + harmless
    assert [row["'=h.pred"] for row in rows] == [row["id"] for row in rows]
    assert nm.to_frame(outcome)["id"].tolist() == texts


def test_slots_are_written_as_a_word_or_a_column_each_and_read_back(tmp_path):
    heads = {
        "plate": {"shape": [3], "classes": "01_", "pad": "_"},
        "grid": {"shape": [1, 2], "classes": [10, 20]},
        "attr": {"multilabel": ["red", "big"]},
    }
    labels = {"plate": ["01"], "grid": [[[20, 10]]], "attr": [[True, False]]}
    predictions = nm.Predictions.from_labels(labels, knowledge=nm.Knowledge(heads))
    nm.write(tmp_path / "out.csv", nm.Outcome.unchanged(predictions))
    assert list(rows_of(tmp_path / "out.csv")[0].items())[:6] == [
        ("id", "0"),
        ("plate.pred", "01"),
        ("grid[0,0].pred", "20"),
        ("grid[0,1].pred", "10"),
        ("attr.pred.red", "true"),
        ("attr.pred.big", "false"),
    ]
    again, _ = nm.read(tmp_path / "out.csv", predictions.knowledge)
    for head in heads:
        np.testing.assert_array_equal(again.labels[head], predictions.labels[head])


def test_a_column_may_first_appear_in_a_late_chunk(tmp_path):
    plain = nm.Outcome.unchanged(animals(2)[0])
    backed_off = replace(plain, nodes={"fine": np.array([None, "pet"], dtype=object)})
    for suffix in ("csv", "npz"):
        write_chunks(tmp_path / f"out.{suffix}", [plain, backed_off, plain])
    rows = rows_of(tmp_path / "out.csv")
    assert [row["id"] for row in rows] == list("012345")
    assert [row["fine.general"] for row in rows] == ["", "", "", "pet", "", ""]
    with np.load(tmp_path / "out.npz") as arrays:
        assert arrays["ids"].tolist() == list(range(6))
        assert arrays["fine.general"].tolist() == ["", "", "", "pet", "", ""]


def test_mixed_classes_are_text_in_every_chunk(tmp_path):
    outcome = nm.Outcome.unchanged(nm.Predictions.from_labels([1, "X"], classes=[1, "X"]))
    write_chunks(tmp_path / "out.parquet", [outcome[:1], outcome[1:]])
    assert pd.read_parquet(tmp_path / "out.parquet")["pred"].tolist() == ["1", "X"]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_no_rows(tmp_path, suffix):
    nm.write(tmp_path / f"out.{suffix}", nm.Outcome.unchanged(animals(0)[0]))
    frame = getattr(pd, f"read_{suffix}")(tmp_path / f"out.{suffix}")
    assert (len(frame), list(frame)[:3]) == (0, ["id", "fine.pred", "coarse.pred"])


def test_an_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(InputError, match="must end in"):
        nm.write(tmp_path / "out.xlsx", nm.Outcome.unchanged(animals(1)[0]))

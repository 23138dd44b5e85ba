"""Frames and candidates, in each format that can hold them."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import neurometa as nm
from neurometa.errors import InputError

CLASSES, LENGTHS = ["0", "", "a", "a"], [3, 0, 2]
LOGITS = np.random.default_rng(0).normal(size=(3, 3, 4)) * 3
STRINGS, LOGPROBS = [["007", "1.50", ""], ["nan"], []], [[-0.5, -2.0, -3.0], [-0.1], []]
TRUTH = ["007", "nan", None]
FRAMES = nm.Predictions.from_ctc({"text": LOGITS}, classes=CLASSES, lengths=LENGTHS)
LISTS = nm.Predictions.from_candidates({"text": STRINGS}, LOGPROBS)
RAGGED = [row[:length].tolist() for row, length in zip(LOGITS, LENGTHS, strict=True)]
TABLES = [
    (FRAMES, {"text.ctc": RAGGED, "text.classes": [CLASSES] * 3}),
    (FRAMES, {"text_ctc": LOGITS.tolist(), "text_lengths": LENGTHS, "text_classes": [CLASSES] * 3}),
    (LISTS, {"text.candidates": STRINGS, "text.logprobs": LOGPROBS}),
]


def check(found, expected):
    predictions, truth = found
    assert predictions.text_heads == ("text",)
    assert predictions.labels["text"].tolist() == expected.labels["text"].tolist()
    np.testing.assert_allclose(predictions.confidence(), expected.confidence())
    assert truth["text"].tolist() == TRUTH


@pytest.mark.parametrize("predictions", [FRAMES, LISTS])
def test_npz(predictions, tmp_path):
    predictions.save(tmp_path / "rows.npz", TRUTH)
    check(nm.read(tmp_path / "rows.npz"), predictions)


@pytest.mark.parametrize(("predictions", "columns"), TABLES)
def test_tables_with_lists(predictions, columns, tmp_path):
    table = pa.table(columns | {"text.label": TRUTH})
    pyarrow.parquet.write_table(table, tmp_path / "rows.parquet")
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, table.to_pylist())))
    for name in ("rows.parquet", "rows.jsonl"):
        check(nm.read(tmp_path / name), predictions)
    check(nm.from_frame(table.to_pandas()), predictions)


def test_a_sheet_numbers_its_candidates(tmp_path):
    (path := tmp_path / "rows.csv").write_text(
        "Beam 1;Beam 2;Beam 3;logprob_1;logprob_2;logprob_3;label\n"
        "007;1.50;;-0,5;-2;-3;007\n nan ;;;-0,1;;;nan\n"
    )
    knowledge = nm.Knowledge(rules={"short": "length(text) < 4"})
    predictions, truth = nm.read(path, knowledge, columns={"candidate_*": "Beam *"})
    assert predictions.scores("text").candidates.tolist() == [STRINGS[0], ["nan", "", ""]]
    np.testing.assert_allclose(predictions.confidence(), LISTS.confidence()[:2])
    assert truth["text"].tolist() == TRUTH[:2]


def test_an_accent_may_be_stored_apart(tmp_path):
    (path := tmp_path / "rows.csv").write_text(
        "candidate,logprob,label\n\u00e9,-1,e\u0301", "utf-8"
    )
    predictions, truth = nm.read(path)
    assert truth["label"] == predictions.labels["label"]


def test_one_bare_array(tmp_path):
    np.save(tmp_path / "frames.npy", LOGITS)
    predictions, _ = nm.read(tmp_path / "frames.npy", form="ctc", classes=CLASSES)
    assert predictions.labels["label"][0] == FRAMES.labels["text"][0]


def test_such_names_alone_stay_context():
    columns = {"pred": ["a"], "candidates": [["a", "b"]], "lengths": [2], "classes": ["x"]}
    assert list(nm.from_frame(columns)[0].context) == ["candidates", "lengths", "classes"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"ctc": RAGGED}, "need `classes`"),
        ({"ctc": [[[0, 1]], [[0, None]]], "classes": [["", "a"]] * 2}, "'ctc', row 1, is empty"),
        ({"ctc": [[[0, 1]]] * 2, "classes": [["", "a"], ["", "b"]]}, "classes change .* row 1"),
        ({"candidate_1": [7], "logprob_1": [-1]}, "not a string"),
        ({"candidate_1": ["a"], "candidate_2": ["b"], "logprob_1": [-1]}, "'candidate_2' has no"),
        ({"candidates": [["7"]], "logprobs": [[-1]], "label": [7]}, "lost its zeros"),
    ],
)
def test_a_bad_table_is_refused(columns, message):
    with pytest.raises(InputError, match=message):
        nm.from_frame(columns)

import io
import zipfile

import numpy as np
import pytest

import neurometa as nm
from neurometa.errors import FormatError, InputError, LimitError
from neurometa.support import zipped_arrays
from neurometa.support.atomic import atomic_write
from tests.files.helpers import animals, taxonomy


def test_everything_survives_saving(tmp_path):
    other = nm.Predictions.from_labels(["a", "b", "a"], [0.5, 0.6, 0.7])
    context = {"mg/L": np.arange(3.0), "other": other}
    ids = ["007", "NA", "x"]
    saved, truth = animals(3, ids=ids, groups=[1, 1, 2], model_id="v1", context=context)
    truth["fine"] = np.ma.MaskedArray(truth["fine"], mask=[0, 1, 0])
    saved.save(tmp_path / "no suffix", truth)
    loaded, labels = nm.read(tmp_path / "no suffix")
    assert loaded.heads == taxonomy().heads
    np.testing.assert_array_equal(loaded.logits("fine"), saved.logits("fine"))
    np.testing.assert_array_equal(loaded.embeddings, saved.embeddings)
    assert (loaded.ids.tolist(), loaded.groups.tolist(), loaded.model_id) == (ids, [1, 1, 2], "v1")
    assert loaded.context["mg/L"].tolist() == [0, 1, 2]
    assert loaded.context["other"].confidence().tolist() == [0.5, 0.6, 0.7]
    assert labels["fine"].tolist() == truth["fine"].tolist()


def test_padded_multilabel_and_given_heads_need_no_knowledge_to_come_back(tmp_path):
    heads = {
        "plate": {"shape": [2], "classes": "AB_", "pad": "_"},
        "attr": {"multilabel": ["red", "big"], "thresholds": [0.1, 0.9]},
        "region": {"given": True},
    }
    saved = nm.Predictions.from_probs(
        {"plate": np.eye(3)[[[0, 2], [1, 1]]], "attr": np.full((2, 2), 0.5)},
        knowledge=nm.Knowledge(heads),
        given={"region": ["north", None]},
    )
    saved.save(tmp_path / "p.npz")
    loaded, labels = nm.read(tmp_path / "p.npz")
    assert labels is None
    assert loaded.heads == saved.heads
    assert loaded.given["region"].tolist() == ["north", None]


def test_a_bare_array_must_say_what_it_holds(tmp_path):
    np.save(tmp_path / "p.npy", [[0.25, 0.75]])
    np.save(tmp_path / "y.npy", [0])
    with pytest.raises(InputError, match="never guessed"):
        nm.read(tmp_path / "p.npy")
    predictions, labels = nm.read(
        tmp_path / "p.npy", form="probs", labels=tmp_path / "y.npy", classes=["cat", "dog"]
    )
    assert (predictions.labels["label"].tolist(), labels["label"].tolist()) == (["dog"], ["cat"])


def test_options_that_do_not_apply_are_refused(tmp_path):
    np.savez(tmp_path / "p.npz", pred=[1], model_id="v1", classes=[1, 0])
    with pytest.raises(InputError, match="`separator` does not apply"):
        nm.read(tmp_path / "p.npz", separator=";")
    with pytest.raises(InputError, match="more than one model_id"):
        nm.read(tmp_path / "p.npz", model_id="v2")
    with pytest.raises(InputError, match="names other classes"):
        nm.read(tmp_path / "p.npz", classes=["a", "b"])


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"pred": np.array([{}])}, "pickled"),
        ({"pred": [1], "format": 2}, "format 2, from a later release"),
        ({"pred": [1], "pred.missing": [True, False]}, "in the shape of 'pred'"),
        ({"labels": [1]}, "no predictions"),
        ({"pred": [1], "probs": [[0, 1]]}, "more than one of"),
    ],
)
def test_faults_are_named(tmp_path, arrays, cause):
    np.savez(tmp_path / "p.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        nm.read(tmp_path / "p.npz")


def test_a_header_that_promises_terabytes_is_refused(tmp_path):
    header = io.BytesIO()
    fields = {"descr": "<f8", "fortran_order": False, "shape": (10**12, 2)}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(tmp_path / "p.npz", "w") as archive:
        archive.writestr("probs.npy", header.getvalue())
    with pytest.raises(FormatError, match="does not hold the shape"):
        nm.read(tmp_path / "p.npz")


def test_expansion_is_limited_but_size_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(zipped_arrays, "EXPANSION_ALLOWANCE", 1 << 20)
    pred = np.zeros(1 << 18, dtype=np.int64)
    np.savez(tmp_path / "plain.npz", pred=pred)
    np.savez_compressed(tmp_path / "packed.npz", pred=pred)
    assert len(nm.read(tmp_path / "plain.npz")[0]) == len(pred)
    with pytest.raises(LimitError, match="would expand to 2 MiB"):
        nm.read(tmp_path / "packed.npz")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "out"
    path.write_text("old")

    def fail():
        with atomic_write(path) as file:
            file.write(b"new")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    assert [(each, each.read_text()) for each in tmp_path.iterdir()] == [(path, "old")]


@pytest.mark.parametrize("declared", [["b", "c", "a"], ["a", "b", "c"]])
def test_positions_follow_the_file_whatever_order_the_knowledge_has(tmp_path, declared):
    np.savez(tmp_path / "p.npz", probs=np.eye(3), classes=["a", "b", "c"], labels=[0, 1, 2])
    predictions, labels = nm.read(tmp_path / "p.npz", nm.Knowledge({"x": {"classes": declared}}))
    assert predictions.labels["x"].tolist() == labels["x"].tolist() == ["a", "b", "c"]


def test_bytes_are_read_as_text(tmp_path):
    names = np.char.encode(["é", "b"], "utf-8")
    path = tmp_path / "p.npz"
    np.savez(path, probs=np.eye(2), classes=names, labels=names, ids=names, model_id=[b"v1"])
    predictions, labels = nm.read(path)
    assert predictions.labels["label"].tolist() == labels["label"].tolist() == ["é", "b"]
    assert (predictions.ids.tolist(), predictions.model_id) == (["é", "b"], "v1")


def test_classes_may_repeat_those_of_the_file(tmp_path):
    np.savez(tmp_path / "p.npz", probs=np.eye(2), classes=["a", "b"])
    assert nm.read(tmp_path / "p.npz", classes=["a", "b"])[0].head().classes == ("a", "b")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"ids": np.zeros(2, "i4,i4")}, "'ids' holds records"),
        ({"ids": [b"\xff", b"a"]}, "not UTF-8"),
        ({"model_id": ["v1", "v2"]}, "more than one model_id"),
        ({"status": ["kept"] * 2, "accepted": [True] * 2}, "holds an outcome"),
    ],
)
def test_arrays_that_are_not_predictions_are_named(tmp_path, arrays, message):
    np.savez(tmp_path / "p.npz", probs=np.eye(2), **arrays)
    with pytest.raises(InputError, match=message):
        nm.read(tmp_path / "p.npz")

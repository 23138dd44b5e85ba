import warnings

import numpy as np
import pandas as pd
import pytest

import neurometa as nm
from neurometa.core.predictions import labelled
from neurometa.errors import InputError, LimitError, NeurometaWarning

SCORED = nm.Predictions.from_probs(np.eye(3))
NAMED = nm.Predictions.from_probs(np.eye(3), classes=["a", "b", "c"])
BARE = nm.Predictions.from_labels([0, 1, 2])


def truth(predictions, labels):
    return labelled(predictions, labels)[1].labels["label"].tolist()


@pytest.mark.parametrize("predictions", [SCORED, BARE])
@pytest.mark.parametrize(
    "labels",
    [
        [0, np.nan, 2],
        [0, -100, 2],
        [[0], [-100], [2]],
        ["0.0", "nan", "2.000e+00"],
        pd.array([0, None, 2]).astype(object),
    ],
)
def test_plain_marks_of_no_label(predictions, labels):
    with warnings.catch_warnings(action="error"):
        assert truth(predictions, labels) == [0, None, 2]


@pytest.mark.parametrize("mark", [-1, -1.0, "-1", "NA", "None"])
def test_doubtful_marks_are_unlabelled_with_a_warning(mark):
    for predictions, labels in [(SCORED, [0, 2]), (BARE, [0, 2]), (NAMED, ["a", "c"])]:
        with pytest.warns(NeurometaWarning, match="unlabelled"):
            assert truth(predictions, [*labels, mark]) == [*labels, None]


def test_a_class_is_never_a_mark():
    with warnings.catch_warnings(action="error"):
        assert truth(nm.Predictions.from_labels([-1, 0]), [-1, -1]) == [-1, -1]
        assert truth(nm.Predictions.from_labels([1, 1]), [-1, 1]) == [-1, 1]
        assert truth(nm.Predictions.from_labels(["nan", "NA"]), ["NA", "nan"]) == ["NA", "nan"]
    with pytest.warns(NeurometaWarning, match="'NA' .* be a class"):
        assert truth(nm.Predictions.from_labels(["EU", "EU"]), ["EU", "NA"]) == ["EU", "NA"]


def test_signs_are_not_taken_for_a_half_labelled_head():
    with pytest.raises(InputError, match="all -1 or 1"):
        truth(nm.Predictions.from_probs(np.eye(2)), [-1, 1])


def test_whole_floats_are_integers_in_classes_and_groups():
    predictions = nm.Predictions.from_probs(np.eye(3), classes=[1.0, 2, 3], groups=[1, 1.0, "x"])
    assert predictions.head().classes == (1, 2, 3)
    assert predictions.groups.tolist() == ["1", "1", "x"]


@pytest.mark.parametrize(
    "groups", [np.ma.masked_equal([1, 0], 0), np.array(["2020-01-01", "NaT"], "M8[ns]")]
)
def test_a_missing_group_of_any_type(groups):
    with pytest.raises(InputError, match="missing in groups, row 1"):
        nm.Predictions.from_labels([0, 1], groups=groups)


def test_sparse_embeddings():
    from scipy import sparse

    predictions = nm.Predictions.from_labels([0, 1], embeddings=sparse.eye_array(2))
    assert predictions.embeddings.tolist() == [[1, 0], [0, 1]]
    with pytest.raises(LimitError, match="sparse"):
        nm.Predictions.from_labels([0, 1], embeddings=sparse.coo_array((2, 1 << 30)))

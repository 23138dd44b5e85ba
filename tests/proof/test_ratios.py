"""The interval on precision and F1, against what can be worked out by hand."""

import numpy as np
import pytest

import neurometa as nm


@pytest.mark.parametrize(("fixed", "verdict"), [(4, "unproven"), (5, "helps")])
def test_one_class_s_f1_needs_as_many_regained_hits_as_a_sign_test(fixed, verdict):
    """One adverse slot outweighs them with probability 2 ** -fixed, and `delta` is 1 in 20."""
    truth = np.repeat([1, 0], 200)
    before = np.where(np.arange(400) < fixed, 0, truth)
    predictions = nm.Predictions.from_labels(before)
    outcome = nm.Outcome.from_labels(predictions, truth)
    assert nm.audit(predictions, truth, outcome, metric="f1:label=1").verdict == verdict

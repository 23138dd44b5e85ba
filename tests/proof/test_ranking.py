"""What a certificate ranks rows by, when it is new and when it was stored."""

from dataclasses import replace

import numpy as np
import pytest

import neurometa as nm
from neurometa.proof.certificate import Certificate, certified_rows
from neurometa.reasoners import MostProbable

STORED = Certificate(0.99, 0.05, cut=0.5, coverage=0.9, precision=1.0, rows=999, rows_needed=None)
CHECKED = nm.Knowledge({"d": {"shape": [3], "classes": range(4)}}, {"sum": "sum(d) % 4 == 0"})


def test_a_new_certificate_ranks_searched_rows_by_their_bound():
    rng = np.random.default_rng(0)
    truth = rng.integers(4, size=(800, 3))
    truth[:, 2] = -truth[:, :2].sum(axis=1) % 4
    logits = 2.2 * (2.2 * np.eye(4)[truth] + rng.normal(size=(800, 3, 4)))
    predictions = nm.Predictions.from_logits(logits, knowledge=CHECKED)
    reasoner = MostProbable(CHECKED, engine="search")
    corrector = nm.Corrector(reasoner=reasoner, min_precision=0.98).fit(predictions, truth)
    certificate = corrector.fitted.certificate
    assert certificate.ranked_by == "confidence_bound"
    outcome = reasoner.repair(predictions)
    assert np.isnan(outcome.confidence).all()
    accepted = certified_rows(outcome, certificate).accepted
    assert 0 < accepted.mean() < 1
    np.testing.assert_array_equal(accepted, outcome.confidence_bound >= certificate.cut)


def paired(classes):
    """A row that the model gives 0.36, and the rule nearly 1."""
    heads = {name: {"classes": range(classes)} for name in "ab"}
    rows = [[n, n] for n in range(classes)]
    knowledge = nm.Knowledge(heads, {"pair": "table([a, b], rows)"}, tables={"rows": rows})
    probs = {name: np.zeros((1, classes)) for name in "ab"}
    probs["a"][0, [0, 1]] = probs["b"][0, [0, 2]] = 0.6, 0.4
    return nm.Predictions.from_probs(probs, knowledge=knowledge)


@pytest.mark.parametrize(
    ("classes", "engine", "had_posterior"),
    [(3, "search", False), (1400, "auto", True), (1420, "auto", False)],
)
def test_a_stored_cut_is_held_against_what_it_was_tested_on(classes, engine, had_posterior):
    predictions = paired(classes)
    outcome = MostProbable(predictions.knowledge, engine=engine).repair(predictions)
    assert certified_rows(outcome, STORED).accepted[0] == had_posterior
    assert certified_rows(outcome, replace(STORED, ranked_by="confidence_bound")).accepted[0]

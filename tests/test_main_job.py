"""The whole loop on real predictions."""

import numpy as np
import pytest

import neurometa as nm
from neurometa import cues, reasoners
from neurometa.errors import NeurometaWarning


def loaded(folder, name):
    knowledge = nm.Knowledge.load(folder / "knowledge.toml")
    return knowledge, *nm.read(folder / name, knowledge=knowledge)


def corrector_for(knowledge, **options):
    return nm.Corrector(cues.Violation(knowledge), reasoners.MostProbable(knowledge), **options)


def test_cards_are_repaired_and_none_is_broken(data):
    knowledge, test, labels = loaded(data / "cards", "test.npz")
    corrector = corrector_for(knowledge).fit(*loaded(data / "cards", "val.npz")[1:])
    audit = nm.audit(test, labels, corrector(test))
    assert (audit.before, audit.after, audit.broken, audit.verdict) == (
        3503 / 4000,
        3945 / 4000,
        0,
        "helps",
    )


def test_cards_are_certified_as_far_as_the_rows_allow(data):
    knowledge, *validation = loaded(data / "cards", "val.npz")
    _, test, labels = loaded(data / "cards", "test.npz")
    corrector = corrector_for(knowledge, min_precision=0.99).fit(*validation)
    audit = nm.audit(test, labels, corrector(test))
    assert corrector.certified
    assert audit.coverage >= 0.94
    assert audit.precision >= 0.99
    with pytest.warns(NeurometaWarning, match="2,995"):
        assert not corrector_for(knowledge, min_precision=0.999).fit(*validation).certified


def test_one_repair_helps_one_metric_and_harms_another(data):
    knowledge, predictions, labels = loaded(data / "cifar100", "predictions.npz")
    outcome = reasoners.MostProbable(knowledge).repair(predictions)
    for metric, expected in {
        "exact": ("helps", 719, 0),
        "accuracy:fine": ("harms", 241, 366),
    }.items():
        audit = nm.audit(predictions, labels, outcome, metric=metric)
        assert (audit.verdict, audit.fixed, audit.broken) == expected
    with pytest.warns(NeurometaWarning, match="harms, so no label will be changed"):
        corrector = corrector_for(knowledge, metric="accuracy:fine").fit(predictions, labels)
    np.testing.assert_array_equal(corrector(predictions).labels["fine"], predictions.labels["fine"])


def test_boards_are_solved_for_rows_that_fire_and_rows_that_do_not(data):
    knowledge, predictions, labels = loaded(data / "sudoku", "clues17.npz")
    corrector = corrector_for(knowledge).fit(
        predictions[:300], labels={"cell": labels["cell"][:300]}
    )
    outcome = corrector(predictions[300:400])
    assert 0 < outcome.fired.sum() < 100
    np.testing.assert_array_equal(outcome.hidden["solution"].filled(0), labels["solution"][300:400])

import numpy as np

import neurometa as nm
from neurometa import cues, reasoners

SPECIES = ["wolf", "fox", "dingo", "lynx"]
KNOWLEDGE = nm.Knowledge(
    {"species": {"classes": SPECIES}, "region": {"given": True}},
    {"range": "table([species, region], occurs)"},
    tables={
        "occurs": [
            ("wolf", "north"),
            ("fox", "north"),
            ("lynx", "north"),
            ("dingo", "south"),
            ("fox", "south"),
        ]
    },
    hierarchy={
        "wolf": "canid",
        "fox": "canid",
        "dingo": "canid",
        "lynx": "felid",
        "canid": "animal",
        "felid": "animal",
    },
)


def sightings(rows, seed):
    rng = np.random.default_rng(seed)
    north = rng.random(rows) < 0.5
    truth = np.where(north, rng.choice([0, 1, 3], rows), rng.choice([1, 2], rows))
    logits = (
        rng.normal(size=(rows, 4))
        + np.array([[3, 1.5, 3, 0], [1.5, 3, 1.5, 0], [3, 1.5, 3, 0], [0, 0, 0, 6]])[truth]
    )
    given = {"region": np.where(north, "north", "south")}
    return nm.Predictions.from_logits(
        logits, knowledge=KNOWLEDGE, given=given, context={"oddness": rng.random(rows)}
    ), truth


class Oddness:
    def score(self, predictions):
        return predictions.context["oddness"]


def test_one_corrector_abstains_then_applies_a_table_then_backs_off():
    chain = reasoners.Chain(
        reasoners.MostProbable(KNOWLEDGE), reasoners.BackOff(KNOWLEDGE, precision=0.95)
    )
    corrector = nm.Corrector(reasoner=chain, abstain_on=Oddness(), abstain_threshold=0.9).fit(
        *sightings(3000, 0)
    )
    predictions, truth = sightings(3000, 1)
    outcome = corrector(predictions)
    assert set(outcome.status) == {"kept", "repaired", "generalised", "abstained"}
    is_odd = predictions.context["oddness"] > 0.9
    np.testing.assert_array_equal(outcome.status == "abstained", is_odd)
    np.testing.assert_array_equal(
        outcome.labels["species"][is_odd], predictions.labels["species"][is_odd]
    )
    assert nm.audit(predictions, truth, outcome).precision > 0.93
    fired = cues.Violation(KNOWLEDGE).score(predictions) > 0
    explanation = outcome.explain(np.flatnonzero(fired & (outcome.status == "generalised"))[0])
    assert "some canid" in explanation
    assert "`range`" in explanation


def test_a_later_step_sees_the_posterior_of_the_one_before():
    seen = []

    class Spy:
        def repair(self, predictions, suspect=None):
            seen.append(predictions.probs())
            return nm.Outcome.unchanged(predictions)

    predictions = nm.Predictions.from_probs(
        [[0.2, 0.1, 0.6, 0.1]], knowledge=KNOWLEDGE, given={"region": ["north"]}
    )
    outcome = reasoners.Chain(reasoners.MostProbable(KNOWLEDGE), Spy()).repair(predictions)
    np.testing.assert_allclose(seen[0], [[0.5, 0.25, 0, 0.25]])
    assert (outcome.status[0], outcome.labels["species"][0]) == ("repaired", "wolf")


def test_a_step_may_answer_a_class_that_the_model_never_gave():
    class Bike:
        def repair(self, predictions, suspect=None):
            return nm.Outcome.from_labels(predictions, ["bike", None])

    predictions = nm.Predictions.from_labels(["walk", "car"])
    for steps in ([Bike()], [reasoners.MostProbable(nm.Knowledge()), Bike()]):
        assert reasoners.Chain(*steps).repair(predictions).labels["label"].tolist() == [
            "bike",
            "car",
        ]

import logging
import pickle

import numpy as np
import pytest

import neurometa as nm
from neurometa.control import Trust
from neurometa.errors import InputError
from tests.control.helpers import SUMS, valid_digits

MODEL = {"w": np.zeros(200, np.float32), "steps": np.array(0)}


def sound(rng, spread=1.0, examples=100):
    return {"w": rng.normal(1, spread, 200).astype(np.float32), "steps": np.array(3)}, examples


def one_round(trust, rng, count=10, **spreads):
    updates = {n: sound(rng) for n in range(count)}
    return trust.aggregate(MODEL, updates | {name: sound(rng, s) for name, s in spreads.items()})


def story(trust):
    return [(event.round, event.client, event.action) for event in trust.events]


def test_with_every_client_sound_it_is_the_weighted_mean():
    """Clients differ a hundredfold in size, and the larger ones move further."""
    rng, trust = np.random.default_rng(0), Trust()
    sizes = np.geomspace(10, 990, 21)
    for _ in range(30):
        updates = {n: sound(rng, size**0.5, size) for n, size in enumerate(sizes)}
        merged = trust.aggregate(MODEL, updates)
    expected = np.average([arrays["w"] for arrays, _ in updates.values()], 0, sizes)
    assert merged["w"] == pytest.approx(expected, abs=1e-4)
    assert (merged["w"].dtype, merged["steps"], merged["steps"].dtype) == (np.float32, 3, int)
    assert not trust.events


@pytest.mark.parametrize(("good", "bad"), [(2, 1), (4, 1), (14, 6), (11, 9)])
def test_a_bad_minority_is_excluded_where_mean_plus_two_sigma_is_blind(good, bad):
    rng, trust = np.random.default_rng(0), Trust()
    spreads = {f"bad {n}": 30 for n in range(bad)}
    for _ in range(3):
        assert abs(one_round(trust, rng, good, **spreads)["w"] - 1).max() < 4
    assert trust.excluded == set(spreads)
    assert "times as far from the median" in str(trust.events[-1])


def test_a_client_that_mends_is_readmitted_and_weighted_by_its_reputation():
    rng, trust = np.random.default_rng(0), Trust()
    for spread in [30, 30, 30, 1, 1, 1]:
        one_round(trust := pickle.loads(pickle.dumps(trust)), rng, flaky=spread)
    doubts = [(n, "flaky", "doubted") for n in (1, 2, 3)]
    assert story(trust) == [*doubts, (3, "flaky", "excluded"), (6, "flaky", "readmitted")]
    updates = {0: ({"w": np.zeros(1)}, 1), "flaky": ({"w": np.ones(1)}, 1)}
    merged, own = trust.aggregate({"w": np.zeros(1)}, updates), 1 - (1 - 0.7**3) * 0.7**4
    assert merged["w"] == pytest.approx(own / (1 + own))


def test_an_excluded_client_has_no_say_even_with_a_sound_update():
    rng, trust = np.random.default_rng(0), Trust()
    for _ in range(3):
        one_round(trust, rng, flaky=30)
    updates = {0: ({"w": np.zeros(1)}, 1), "flaky": ({"w": np.ones(1)}, 1)}
    assert trust.aggregate({"w": np.zeros(1)}, updates)["w"] == 0
    assert trust.excluded == {"flaky"}


def test_history_catches_a_jump_that_stays_among_the_others():
    rng, trust = np.random.default_rng(0), Trust()
    for spread in [0.3, 0.3, 0.3, 1.0]:
        one_round(trust, rng, sleeper=spread)
    assert story(trust) == [(4, "sleeper", "doubted")]
    assert "as its own earlier ones" in trust.events[0].reason


def test_violations_catch_an_update_that_is_no_further_out():
    rng = np.random.default_rng(0)
    digits = valid_digits(100, rng)

    def predict(arrays):
        shift = int(arrays["w"][0] < -1)
        return nm.Predictions.from_labels((digits + shift) % 5, knowledge=SUMS)

    trust, updates = Trust(predict), {n: sound(rng) for n in range(6)}
    for n, (arrays, _) in updates.items():
        arrays["w"][0] = -2 if n == 4 else 1
    trust.aggregate(MODEL, updates)
    assert [str(event) for event in trust.events] == [
        "round 1: client 4 was doubted, because its model broke the rules on 100% of the server's "
        "rows, against 0%"
    ]


@pytest.mark.parametrize(
    ("change", "examples", "reason"),
    [
        ({"w": np.full(200, np.nan)}, 1, "'w' is not finite"),
        ({"w": np.full(200, 1e300)}, 1, "'w' is not finite"),
        ({"steps": np.array(np.inf)}, 1, "'steps' is not finite"),
        ({"w": np.zeros(3)}, 1, "of shape (3,)"),
        ({"w": np.full(200, "x")}, 1, "not numbers"),
        ({"extra": np.zeros(1)}, 1, "'extra' is unknown"),
        ({}, -5, "claims -5 examples"),
        ({}, np.nan, "claims nan examples"),
        ({}, None, "claims None examples"),
    ],
)
def test_a_malformed_update_is_dropped_and_logged(change, examples, reason, caplog):
    trust, good = Trust(), sound(np.random.default_rng(0))
    with caplog.at_level(logging.WARNING, "neurometa"):
        merged = trust.aggregate(MODEL, {"good": good, "bad": (MODEL | change, examples)})
    assert np.array_equal(merged["w"], good[0]["w"])
    assert "client bad was dropped" in caplog.text
    assert reason in caplog.text


def test_huge_weights_and_huge_claims_do_no_harm():
    rng, model = np.random.default_rng(0), {"w": np.zeros(200)}

    def predict(arrays):
        logits = np.resize(arrays["w"] ** 2, (4, 3, 5))
        return nm.Predictions.from_logits(logits, knowledge=SUMS)

    updates = {n: ({"w": rng.normal(size=200)}, 100) for n in range(20)}
    huge = Trust(predict).aggregate(model, updates | {"huge": ({"w": np.full(200, 1e308)}, 100)})
    assert abs(huge["w"]).max() < 2
    boastful = Trust().aggregate(model, updates | {"liar": ({"w": np.ones(200)}, 1e15)})
    assert boastful["w"].mean() < 0.4


def test_a_round_with_nothing_usable_keeps_the_model():
    for updates in ({}, {0: "it was empty"}):
        assert Trust().aggregate(MODEL, updates) == MODEL


@pytest.mark.parametrize("has_labels", [True, False])
def test_training_stops_when_rounds_no_longer_pay(has_labels):
    """Each round halves the errors, from 128 of 256 rows. A round must gain 1%."""

    def predict(arrays):
        return nm.Predictions.from_labels(np.arange(256) >= arrays["errors"], classes=[False, True])

    labels = np.ones(256, bool) if has_labels else None
    trust, model = Trust(predict, price=0.01, labels=labels, patience=2), {"errors": np.array(256)}
    while not trust.stopped:
        model = trust.aggregate(model, {0: ({"errors": model["errors"] // 2}, 1)})
    assert trust.rounds == 8
    assert trust.stopped.startswith("the last 2 rounds gained")


def test_bad_options_are_named():
    with pytest.raises(InputError, match="needs `predict`"):
        Trust(price=0.01)
    with pytest.raises(InputError, match="memory must be between"):
        Trust(memory=1)


@pytest.mark.parametrize(
    ("update", "reason"),
    [
        (None, "not a pair"),
        ((MODEL, 10, {}), "not a pair"),
        ((list(MODEL.values()), 10), "are a list, not a mapping"),
        ((MODEL | {"w": [[1], [1, 2]]}, 10), "'w' could not be read"),
        ((MODEL | {3: 1, "x": 2}, 10), "3 is unknown"),
    ],
)
def test_an_update_of_the_wrong_form_is_dropped(update, reason):
    trust, good = Trust(), sound(np.random.default_rng(0))
    assert np.array_equal(trust.aggregate(MODEL, {"good": good, "bad": update})["w"], good[0]["w"])
    assert story(trust) == [(1, "bad", "dropped")]
    assert reason in trust.events[0].reason


def test_one_client_cannot_move_an_array_of_integers():
    updates = {n: ({"w": np.int32([v, -v])}, 10) for n, v in enumerate([10**9, 1, 2, 3, 4])}
    merged = Trust().aggregate({"w": np.zeros(2, np.int32)}, updates)["w"]
    assert (merged.tolist(), merged.dtype) == ([3, -3], np.int32)


def test_the_models_own_infinities_are_kept_and_hide_no_outlier():
    rng, trust, mask = np.random.default_rng(0), Trust(), np.array([0, -np.inf, np.nan])
    updates = {n: (sound(rng, 50 if n == 0 else 1)[0] | {"mask": mask}, 100) for n in range(7)}
    updates[1][0]["mask"] = -mask
    merged = trust.aggregate(MODEL | {"mask": mask}, updates)
    assert {event.client: event.action for event in trust.events} == {0: "doubted", 1: "dropped"}
    np.testing.assert_array_equal(merged["mask"], mask)
    mean = np.mean([updates[n][0]["w"] for n in range(2, 7)], axis=0)
    np.testing.assert_allclose(merged["w"], mean, atol=1e-6)

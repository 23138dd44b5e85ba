import pickle

import numpy as np
import pytest

import neurometa as nm
from neurometa.core.fingerprint import Fingerprint

PROBS = np.random.default_rng(0).dirichlet(np.ones(4), 40_000)
CLASSES = ["ant", "bee", "cat", "dog"]


def rows(index):
    return nm.Predictions.from_probs(PROBS[index], classes=CLASSES)


@pytest.mark.parametrize("fitted", [300, 20_000])
@pytest.mark.parametrize("share", [0, 0.1, 0.5, 1])
def test_it_tells_the_share_of_rows_that_were_seen(fitted, share):
    first = round(fitted * (1 - share))
    found = Fingerprint.of(rows(slice(fitted))).share_of(rows(slice(first, first + fitted)))
    assert found == pytest.approx(share, abs=0.05 if share else 0)


def test_it_survives_shuffling_text_and_another_order_of_classes():
    probs = np.random.default_rng(1).permutation(PROBS[:2000]).round(7)[:, ::-1]
    again = nm.Predictions.from_probs(probs, classes=CLASSES[::-1])
    assert Fingerprint.of(rows(slice(2000))).share_of(again) > 0.9


@pytest.mark.parametrize("digits", [None, 0, 2, 3])
def test_new_rows_that_merely_look_alike_are_not_taken_for_seen(digits):
    def drawn(rng):
        confidence = None if digits is None else rng.uniform(0.51, 1, 800).round(digits)
        return nm.Predictions.from_labels(rng.integers(10, size=800), confidence, classes=range(10))

    rng = np.random.default_rng(0)
    assert not any(Fingerprint.of(drawn(rng)).share_of(drawn(rng)) for _ in range(100))


def test_it_stays_small():
    assert len(pickle.dumps(Fingerprint.of(rows(slice(None))))) < 10_000

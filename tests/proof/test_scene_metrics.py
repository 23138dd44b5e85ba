from functools import cache
from itertools import groupby

import numpy as np
import pytest

import neurometa as nm
from neurometa.errors import InputError


def runs(labels):
    ends = np.cumsum([len(list(run)) for _, run in groupby(labels)])
    return [(labels[a], set(range(a, b))) for a, b in zip([0, *ends], ends, strict=False)]


@cache
def distance(one, other):
    if not one or not other:
        return len(one + other)
    swapped = distance(one[1:], other[1:]) + (one[0] != other[0])
    return min(swapped, distance(one[1:], other) + 1, distance(one, other[1:]) + 1)


def edit_score(labels, truth):
    one, other = (tuple(label for label, _ in runs(each)) for each in (labels, truth))
    return 1 - distance(one, other) / max(len(one), len(other))


def f1(labels, truth):
    hits = sum(
        any(label == other and 2 * len(a & b) >= len(a | b) for other, b in runs(labels))
        for label, a in runs(truth)
    )
    return 2 * hits / (len(runs(labels)) + len(runs(truth)))


ORACLES = {"scenes": np.array_equal, "segments": edit_score, "segment_f1": f1}


@pytest.mark.parametrize("name", ORACLES)
@pytest.mark.parametrize("seed", range(5))
def test_each_is_the_mean_over_scenes_of_its_definition(name, seed):
    rng = np.random.default_rng(seed)
    scenes, truth = np.sort(rng.integers(15, size=120)), rng.integers(3, size=40).repeat(3)
    own, answers = (
        np.where(rng.random(120) < p, rng.integers(3, size=120), truth) for p in (0.5, 0.2)
    )
    mixed = rng.permutation(120)
    predictions = nm.Predictions.from_labels({"x": own[mixed]}, scenes=scenes[mixed], order=mixed)
    outcome = nm.Outcome.from_labels(predictions, answers[mixed])
    audit = nm.audit(predictions, truth[mixed], outcome, metric=f"{name}:x")
    old, new = (
        np.array([ORACLES[name](each[scenes == s], truth[scenes == s]) for s in set(scenes)], float)
        for each in (own, answers)
    )
    assert (audit.before, audit.after) == pytest.approx((old.mean(), new.mean()))
    assert (audit.rows, audit.fixed) == (len(old), (new > old + 1e-9).sum())
    assert f"on {len(old)} scenes" in str(audit)


def test_a_partly_labelled_scene_has_segments_but_is_not_known_to_be_right():
    predictions = nm.Predictions.from_labels([0, 1, 0, 1, 0], scenes=[0, 0, 0, 1, 1])
    truth, outcome = [0, None, 0, 1, 1], nm.Outcome.unchanged(predictions)
    with pytest.warns(nm.errors.NeurometaWarning, match="Partly labelled scenes"):
        whole = nm.audit(predictions, truth, outcome, metric="scenes")
    edit = nm.audit(predictions, truth, outcome, metric="segments")
    assert (whole.rows, whole.before, edit.rows, edit.before) == (1, 0, 2, 0.75)


@pytest.mark.parametrize(
    ("labels", "scenes", "metric", "message"),
    [
        ([0, 1], None, "segments", "these predictions have none"),
        ([[0, 1], [1, 0]], [0, 0], "segment_f1", "one head with one slot"),
        ([0, 1], [0, 0], "scenes:label=1", "takes no class"),
    ],
)
def test_what_cannot_be_measured_is_refused(labels, scenes, metric, message):
    predictions = nm.Predictions.from_labels(labels, scenes=scenes)
    with pytest.raises(InputError, match=message):
        nm.audit(predictions, labels, nm.Outcome.unchanged(predictions), metric=metric)

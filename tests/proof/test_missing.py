"""Labels that are missing, but not at random, prove nothing. At random, they cost their rows."""

import numpy as np
import pytest

import neurometa as nm
from neurometa.core.predictions import labelled
from neurometa.proof.comparison import compare
from neurometa.proof.metrics import parse_metric


def flipped(truth, missing, metric="exact", per="row", **options):
    """The comparison of answering 1 everywhere with answering 0."""
    zeros = np.zeros(truth.shape, int)
    predictions = nm.Predictions.from_labels(zeros, classes=[0, 1], **options)
    predictions, known = labelled(predictions, np.ma.array(1 * truth, mask=missing))
    outcomes = nm.Outcome.unchanged(predictions), nm.Outcome.from_labels(predictions, zeros + 1)
    return compare(parse_metric(metric), *outcomes, known, 0.05, per=per)


def test_a_few_groups_with_labels_on_their_unconfident_rows_prove_nothing():
    confidence = np.random.default_rng(0).uniform(0.5, 1, 800)
    options = {"confidence": confidence, "groups": np.arange(800) % 8, "per": "group"}
    found = flipped(confidence < 0.7, confidence > 0.7, **options)
    assert (found.groups.gained, found.verdict) == (8, "unproven")
    assert "in the model's confidence" in found.caveats[0]


def test_as_many_labels_from_each_group_speak_of_groups_and_not_of_rows():
    sizes = np.tile([3, 3, 3, 20], 300)
    groups = np.repeat(np.arange(len(sizes)), sizes)
    missing = np.concatenate([np.arange(size) >= 3 for size in sizes])
    truth = sizes[groups] == 3
    assert truth.mean() < 0.5
    of_rows, of_groups = (
        flipped(truth, missing, per=per, groups=groups) for per in ("row", "group")
    )
    assert of_rows.verdict != "helps"
    assert "the size of their groups" in of_rows.caveats[0]
    assert (of_groups.verdict, of_groups.caveats) == ("helps", ())


@pytest.mark.parametrize("per", ["row", "group"])
def test_short_scenes_that_are_wholly_labelled_do_not_speak_for_long_ones(per):
    sizes = np.tile([2, 40, 40], 100)
    scenes = np.repeat(np.arange(len(sizes)), sizes)
    missing = np.random.default_rng(0).random(len(scenes)) < 0.1
    found = flipped(sizes[scenes] == 2, missing, "scenes", per, scenes=scenes)
    assert found.after > 0.9
    assert found.verdict != "helps"
    assert "Partly labelled scenes" in found.caveats[0]


def test_whole_scenes_of_one_length_are_a_fair_sample():
    missing = np.random.default_rng(0).random(1500) < 0.1
    assert flipped(np.ones(1500), missing, "scenes", scenes=np.arange(1500) // 5).verdict == "helps"


@pytest.mark.parametrize("metric", ["accuracy", "recall:label=1"])
def test_labels_on_each_rows_least_sure_slot_prove_nothing(metric):
    confidence = np.random.default_rng(0).uniform(0.5, 1, (300, 4))
    is_least = confidence == confidence.min(axis=1, keepdims=True)
    found = flipped(is_least, ~is_least, metric, confidence=confidence)
    assert (found.after, found.verdict) == (pytest.approx(1), "unproven")
    assert "labelled slots are no random sample" in found.caveats[0]


@pytest.mark.parametrize(("groups", "share"), [(3, 0.5), (8, 0.02), (100, 0.02), (100, 0.9)])
def test_labels_missing_at_random_are_not_doubted(groups, share):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        # Most confidences tie, as those of a real network do.
        confidence = np.minimum(rng.uniform(0.5, 5, (600, 2)), 1)
        missing = rng.random((600, 1 + seed % 2)) < np.full((600, 2), share)
        options = {"confidence": confidence, "groups": rng.integers(groups, size=600)}
        assert flipped(np.ones((600, 2)), missing, "accuracy", "group", **options).caveats == ()

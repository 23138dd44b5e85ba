import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.covariance import OAS

import neurometa as nm
from neurometa import cues
from neurometa.cues.shared.index import Index
from neurometa.errors import InputError, NotFittedError
from tests.cues.helpers import blobs, rows_of, with_row_embeddings_only

KINDS = [cues.NearestNeighbours, cues.Mahalanobis, cues.RelativeMahalanobis, cues.TrustScore]
(KNOWN, TRUE), (NEW, _) = blobs(200), blobs(40, seed=1)


def unit(points):
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def embedded(points, labels=None):
    labels = np.zeros(len(points), int) if labels is None else labels
    return nm.Predictions.from_labels(labels, embeddings=points)


@pytest.mark.parametrize(("count", "k"), [(3, 1), (3, 9), (50, 7), (1013, 2), (5003, 50)])
def test_the_index_agrees_with_brute_force(count, k):
    rng = np.random.default_rng(0)
    points, queries = 1000 + rng.normal(size=(count, 5)), 1000 + rng.normal(size=(60, 5))
    queries[0] = points[-1]
    expected = np.sort(cdist(queries, points), axis=1)[:, min(k, count) - 1]
    np.testing.assert_allclose(Index.of(points).distance(queries, k), expected, atol=1e-5)


def test_the_index_does_not_hold_every_distance():
    points = np.random.default_rng(0).normal(size=(8000, 4))
    index = Index.of(points)
    tracemalloc.start()
    index.distance(points, 5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8000 * 8000 * 4 / 4


def test_nearest_neighbours_is_the_kth_distance_between_unit_vectors():
    expected = np.sort(cdist(unit(NEW.embeddings), unit(KNOWN.embeddings)), axis=1)[:, 4]
    scores = cues.NearestNeighbours(k=5).fit(KNOWN).score(NEW)
    np.testing.assert_allclose(scores, expected, atol=1e-6)


def test_mahalanobis_and_its_relative_form_agree_with_scipy():
    points = KNOWN.embeddings
    means = np.array([points[code == TRUE].mean(axis=0) for code in range(4)])
    shared, overall = (np.cov(each.T, bias=True) for each in (points - means[TRUE], points))

    def squared(centres, covariance):
        return cdist(NEW.embeddings, centres, "mahalanobis", VI=np.linalg.inv(covariance)) ** 2

    nearest = squared(means, shared).min(axis=1)
    relative = nearest - squared(points.mean(axis=0)[None], overall)[:, 0]
    for kind, expected in ((cues.Mahalanobis, nearest), (cues.RelativeMahalanobis, relative)):
        scores = kind(shrinkage=0).fit(KNOWN, TRUE).score(NEW)
        np.testing.assert_allclose(scores, expected, atol=1e-6)


@pytest.mark.parametrize("width", [6, 70])
def test_the_default_shrinkage_agrees_with_scikit_learn(width):
    (known, true), (new, _) = blobs(40, width=width), blobs(10, width=width, seed=1)
    means = np.array([known.embeddings[true == code].mean(axis=0) for code in range(4)])
    estimate = OAS(assume_centered=True).fit(known.embeddings - means[true])
    expected = np.min([estimate.mahalanobis(new.embeddings - mean) for mean in means], axis=0)
    np.testing.assert_allclose(cues.Mahalanobis().fit(known, true).score(new), expected)


def test_trust_score_is_the_ratio_of_distances():
    said = np.arange(len(NEW)) // 10
    distances = cdist(NEW.embeddings, KNOWN.embeddings)
    is_own = said[:, None] == TRUE
    own, other = (np.where(mask, distances, np.inf).min(axis=1) for mask in (is_own, ~is_own))
    scores = cues.TrustScore().fit(KNOWN, TRUE).score(embedded(NEW.embeddings, said))
    np.testing.assert_allclose(scores / (1 - scores), own / other, rtol=1e-5)


def test_true_classes_count_where_they_are_known():
    points = np.array([[0.0], [10.0], [20.0]])
    labels = np.ma.MaskedArray(["a", "b", "a"], mask=[0, 0, 1])
    cue = cues.TrustScore().fit(embedded(points, ["b", "a", "b"]), labels)
    np.testing.assert_allclose(
        cue.score(embedded(points + 1, ["a", "b", "b"])), [0.1, 1 / 12, 1 / 22]
    )


@pytest.mark.parametrize("kind", KINDS)
def test_an_absent_class_is_named_and_suspect(kind):
    cue = kind().fit(KNOWN[TRUE != 2], TRUE[TRUE != 2])
    assert cue.absent_ == {"label": [2]}
    assert nm.analysis.auroc(cue.score(NEW), NEW.labels["label"] == 2) > 0.9


def test_classes_are_remembered_by_value():
    names = np.array(["ant", "bee", "cat", "dog"])

    def named(predictions, order):
        logits = predictions.logits()[:, order]
        embeddings = predictions.embeddings
        return nm.Predictions.from_logits(logits, classes=names[order], embeddings=embeddings)

    cue = cues.TrustScore().fit(named(KNOWN, [0, 1, 2, 3]))
    expected = cue.score(named(NEW, [0, 1, 2, 3]))
    np.testing.assert_array_equal(cue.score(named(NEW, [2, 0, 3, 1])), expected)
    alone = embedded(NEW.embeddings[3:5], ["dog", "elk"])
    np.testing.assert_allclose(cue.score(alone), [expected[3], 1])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "points",
    [np.zeros((6, 3)), np.ones((1, 3)), np.eye(4, 30), np.arange(6)[:, None] * [1, 0, 1]],
    ids=["zeros", "one row", "wide", "dead unit"],
)
def test_degenerate_embeddings_give_finite_scores(kind, points):
    cue = kind().fit(embedded(points, np.arange(len(points)) % 2))
    assert np.isfinite(cue.score(embedded(np.vstack([points, points + 1])))).all()


@pytest.mark.parametrize("kind", KINDS)
def test_the_unfamiliar_slot_scores_highest(kind):
    predictions, labels = rows_of("grid")
    row = (predictions.labels["cell"] == labels["cell"]).all(axis=(1, 2)).argmax()
    points = predictions[row].slot_embeddings().copy()
    points[0, 1, 2] = -3 * points[0, 1, 2]
    changed = nm.Predictions.from_logits(
        predictions[row].logits(), knowledge=predictions.knowledge, embeddings=points
    )
    cue = kind().fit(predictions[row + 1 :], labels["cell"][row + 1 :])
    slots = cue.score_slots(changed)["cell"]
    assert slots.argmax() == 5
    assert cue.score(changed) == slots.max()


def test_a_row_embedding_is_judged_against_the_classes_of_each_slot():
    predictions, labels = rows_of("multi-label")
    predictions = with_row_embeddings_only(predictions)
    slots = cues.TrustScore().fit(predictions[:150], labels["tags"][:150]).score_slots(predictions)
    single = embedded(predictions.embeddings, predictions.labels["tags"][:, 1])
    expected = cues.TrustScore().fit(single[:150], labels["tags"][:150, 1]).score(single)
    np.testing.assert_array_equal(slots["tags"][:, 1], expected)


def test_bad_input_is_named():
    with pytest.raises(NotFittedError):
        cues.Mahalanobis().score(NEW)
    with pytest.raises(InputError, match="needs embeddings"):
        cues.Mahalanobis().fit(KNOWN.bare())
    with pytest.raises(InputError, match="no rows"):
        cues.Mahalanobis().fit(KNOWN[:0])
    with pytest.raises(InputError, match=r"width 5.*6"):
        cues.Mahalanobis().fit(KNOWN).score(blobs(4, width=5)[0])
    with pytest.raises(InputError, match="shrinkage"):
        cues.Mahalanobis(shrinkage=2).fit(KNOWN)
    with pytest.raises(InputError, match="k must be a positive integer"):
        cues.NearestNeighbours(k=0).fit(KNOWN)
    partly = nm.Predictions.from_labels({"a": [0], "b": [1]}, embeddings={"a": [[1.0]]})
    with pytest.raises(InputError, match="no embeddings for head 'b'"):
        cues.NearestNeighbours().fit(partly)


def test_an_attribute_that_no_fitting_row_has_is_named():
    rng = np.random.default_rng(0)
    true = rng.random((40, 3)) < [0.5, 0, 0.5]
    knowledge = nm.Knowledge({"attr": {"multilabel": ["x", "y", "z"]}})
    predictions = nm.Predictions.from_logits(
        rng.normal(size=(40, 3)), knowledge=knowledge, embeddings=rng.normal(size=(40, 4))
    )
    assert cues.TrustScore().fit(predictions, true).absent_ == {"attr": ["y"]}

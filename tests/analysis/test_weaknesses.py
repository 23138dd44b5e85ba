import numpy as np
import pytest
from scipy.stats import fisher_exact

import neurometa as nm
from neurometa import analysis
from neurometa.proof.splits import split


def erring(chance, rng, true=None, **options):
    """A model of 8 classes that is wrong on each row with the chance given."""
    true = rng.integers(8, size=len(chance)) if true is None else true
    said = np.where(rng.random(len(true)) < chance, (true + 1) % 8, true)
    return nm.Predictions.from_labels(said, **options), true


def test_a_planted_class_slice_and_cluster_are_found():
    rng = np.random.default_rng(0)
    true, camera, light = rng.integers(8, size=6000), rng.integers(30, size=6000), rng.random(6000)
    is_odd = rng.random(6000) < 0.05
    points = rng.normal(size=(6000, 6)) + 30 * is_odd[:, None]
    chance = 0.03 + 0.3 * (true == 5) + 0.4 * (camera == 17) + 0.15 * (light < 0.25) + 0.5 * is_odd
    context = {"camera": camera, "light": light, "name": np.arange(6000).astype(str)}
    predictions, _ = erring(chance, rng, true, context=context, embeddings=points)
    spots = analysis.weak_spots(predictions, true)
    assert [name for kind, name in spots if kind == "class"] == ["5"]
    slices = sorted(name for kind, name in spots if kind == "slice")
    assert [name[:11] for name in slices] == ["camera = 17", "light ≤ 0.2"]
    clusters = [spot for (kind, _), spot in spots.items() if kind == "cluster"]
    assert clusters
    assert all(is_odd[list(spot.examples)].all() for spot in clusters)


def test_the_figures_and_the_test_are_of_the_half_that_found_nothing():
    rng = np.random.default_rng(1)
    true = rng.integers(8, size=1000)
    predictions, _ = erring(0.3 * (true == 2) + 0.002, rng, true)
    [spot] = analysis.weak_spots(predictions, true).values()
    rows = split(1000, None, 0.5, 0)[1]
    wrong, inside = (predictions.labels["label"] != true)[rows], true[rows] == 2
    assert (spot.rows, spot.error_rate) == (inside.sum(), wrong[inside].mean())
    table = [[(wrong & side).sum(), (~wrong & side).sum()] for side in (inside, ~inside)]
    assert spot.p_value == pytest.approx(fisher_exact(table, "greater").pvalue, rel=1e-6, abs=0)


@pytest.mark.parametrize("group_size", [1, 10])
def test_errors_that_fall_anywhere_seldom_give_a_spot(group_size):
    """With groups, whole groups are wrong together, which would fool a test of rows."""
    found = 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        group = np.arange(1000) // group_size
        context = {f"c{n}": rng.integers(6, size=1000)[group] for n in range(8)}
        chance = (rng.random(1000) < 0.2)[group]
        found += bool(analysis.weak_spots(*erring(chance, rng, context=context, groups=group)))
    assert found <= 7


def test_too_few_rows_are_said_to_be():
    rows = erring(np.full(30, 0.5), np.random.default_rng(0))
    assert "40 labelled rows" in analysis.weak_spots(*rows).reason


@pytest.mark.parametrize("sharpening", [1, 4, 20])
def test_a_weak_model_disputes_few_of_its_true_labels(sharpening):
    rng = np.random.default_rng(0)
    true = rng.integers(20, size=4000)
    logits = 2 * (2 * np.eye(20)[true] + rng.normal(size=(4000, 20)))
    predictions = nm.Predictions.from_logits(sharpening * logits)
    assert (predictions.labels["label"] != true).sum() > 1500
    assert len(analysis.label_errors(predictions, true)) < 60


def test_most_of_the_labels_that_a_good_model_disputes_are_wrong():
    rng = np.random.default_rng(0)
    true = rng.integers(10, size=4000)
    logits = 3.3 * (3.3 * np.eye(10)[true] + rng.normal(size=(4000, 10)))
    is_spoilt = rng.random(4000) < 0.03
    labels = np.where(is_spoilt, (true + rng.integers(1, 10, 4000)) % 10, true)
    listed = [row for row, _ in analysis.label_errors(nm.Predictions.from_logits(logits), labels)]
    assert is_spoilt[listed].mean() > 0.8
    assert is_spoilt[listed].sum() > 0.6 * is_spoilt.sum()

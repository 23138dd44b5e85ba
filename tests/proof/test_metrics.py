import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics as sk

import neurometa as nm
from neurometa.core.predictions import truth_of
from neurometa.errors import InputError
from neurometa.proof.bounds import count_interval, mean_interval
from neurometa.proof.certificate import fewest_rows
from neurometa.proof.comparison import compare
from neurometa.proof.metrics import parse_metric


def compared(metric, before, after, truth, accepted=None, **options):
    predictions = nm.Predictions.from_labels(before, **options)
    outcome = nm.Outcome.from_labels(predictions, after, accepted=accepted)
    return compare(
        parse_metric(metric),
        nm.Outcome.unchanged(predictions),
        outcome,
        truth_of(predictions, truth),
        0.05,
    )


@pytest.fixture(scope="module")
def labels():
    rng = np.random.default_rng(0)
    truth = rng.integers(4, size=600)
    return *(
        np.where(rng.random(600) < share, truth, rng.integers(4, size=600)) for share in (0.5, 0.7)
    ), truth


@pytest.mark.parametrize("kind", ["precision", "recall", "f1"])
@pytest.mark.parametrize("label", [None, 2])
def test_class_metrics_equal_scikit_learns_with_abstentions_unanswered(labels, kind, label):
    before, after, truth = labels
    accepted = np.arange(600) % 10 > 0
    result = compared(
        f"{kind}:label" + (f"={label}" if label else ""), before, after, truth, accepted
    )
    oracle, options = (
        getattr(sk, f"{kind}_score"),
        {"labels": [label] if label else range(4), "average": "macro"},
    )
    assert result.before == pytest.approx(oracle(truth, before, **options))
    assert result.after == pytest.approx(oracle(truth, np.where(accepted, after, -1), **options))
    assert result.interval[0] < result.after - result.before < result.interval[1]
    assert result.approximate == (kind != "recall")


@pytest.mark.parametrize("metric", ["exact", "recall", "f1", nm.Costs()])
@pytest.mark.parametrize("size", [1, 3])
def test_the_interval_does_not_depend_on_how_the_file_was_sorted(labels, metric, size):
    groups, order = np.arange(600) // size, np.argsort(labels[2], kind="stable")
    shuffled = compared(metric, *labels, groups=groups)
    assert compared(
        metric, *(each[order] for each in labels), groups=groups[order]
    ).interval == pytest.approx(shuffled.interval)


def test_accuracy_skips_pads_and_unknown_truth():
    knowledge = nm.Knowledge({"text": {"shape": [3], "classes": "ab_", "pad": "_"}})
    truth = [["a", "b", "_"], ["a", None, None], [None] * 3]
    rows = ["aa", "bbb", "a"], ["aba", "abb", "b"], truth
    accuracy, exact = (
        compared(metric, *rows, knowledge=knowledge) for metric in ("accuracy", "exact")
    )
    assert (accuracy.before, accuracy.after, accuracy.rows, accuracy.fixed) == (
        pytest.approx(1 / 3),
        1,
        2,
        2,
    )
    assert (exact.before, exact.after) == (0, 0.5)


def test_costs_price_confusions_and_abstention():
    costs = nm.Costs(abstain=0.2, confusions={("ill", "well"): 10})
    result = compared(
        costs,
        ["well", "ill", "ill"],
        ["well", "well", "ill"],
        ["ill", "well", "ill"],
        [False, True, True],
    )
    assert (result.before, result.after) == pytest.approx((-11 / 3, -0.2 / 3))


def test_many_slots_or_rows_of_one_unit_prove_nothing():
    wrong, right = np.zeros((2, 500), int), np.ones((2, 500), int)
    assert compared("accuracy", wrong, right, right, classes=[0, 1]).verdict == "unproven"
    flat = wrong.ravel(), right.ravel(), right.ravel()
    assert (
        compared("exact", *flat, classes=[0, 1], groups=np.arange(1000) // 500).verdict
        == "unproven"
    )
    assert compared("exact", *flat, classes=[0, 1], groups=np.arange(1000) // 50).verdict == "helps"


@pytest.mark.parametrize(("fixed", "broken"), [(5, 0), (6, 0), (30, 16), (30, 15), (0, 0)])
def test_counts_exclude_zero_when_the_sign_test_does(fixed, broken):
    p_value = binomtest(fixed, fixed + broken, alternative="greater").pvalue if fixed else 1
    assert (count_interval(fixed, broken, 1000, 0.05)[0] > 0) == (p_value < 0.025)


@pytest.mark.parametrize("chances", [(0.02, 0.02), (0.3, 0.1), (0.001, 0.05)])
def test_both_bounds_cover_the_true_mean(chances):
    rng, (up, down) = np.random.default_rng(0), chances
    misses = np.zeros((2, 2))
    for _ in range(150):
        sample = rng.choice([1, -1, 0], size=300, p=[up, down, 1 - up - down])
        by_counts = count_interval((sample > 0).sum(), (sample < 0).sum(), 300, 0.05)
        intervals = by_counts, mean_interval(sample, np.ones(300), None, 1, 0.05)
        misses += [(low > up - down, high < up - down) for low, high in intervals]
    assert misses.max() <= 0.05 * 150


def test_the_rows_that_a_certificate_takes():
    assert [fewest_rows(target, 0.05) for target in (0.95, 0.995, 0.999)] == [59, 598, 2995]


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ("acuracy", "Did you mean 'accuracy'"),
        ("exact:lable", "Did you mean 'label'"),
        ("f1:label=9", "no class '9'"),
    ],
)
def test_an_unknown_metric_suggests_the_nearest(labels, metric, message):
    with pytest.raises(InputError, match=message):
        compared(metric, *labels)


def test_confusions_among_very_many_classes_are_priced_by_their_pairs():
    predictions = nm.Predictions.from_labels([99_999, 1, 0, 7], classes=range(100_000))
    costs = nm.Costs(confusions={(50_000, 99_999): 5, (0, 1): 2, (3, 3): 9})
    audit = nm.audit(
        predictions, [50_000, 0, 1, 7], nm.Outcome.unchanged(predictions), metric=costs
    )
    assert audit.before == pytest.approx(-(5 + 2 + 1 + 0) / 4)

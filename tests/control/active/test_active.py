import pickle

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import neurometa as nm
from neurometa import cues
from neurometa.control import ActiveLearner
from neurometa.errors import InputError, NotFittedError
from tests.control.helpers import SUMS, noisy_logits, read_digits


def oracle(truth, log=None):
    def ask(question):
        if log is not None:
            log.extend(zip(*(each.tolist() for each in question.index), strict=True))
        return truth[question.index]

    return ask


def pool_of(rows=200, **options):
    rng = np.random.default_rng(0)
    truth = rng.integers(5, size=rows)
    return nm.Predictions.from_logits(noisy_logits(truth, 2.0, rng), **options), truth


def only_first(truth):
    return np.ma.masked_array(truth, np.arange(len(truth)) > 0)


def test_without_diversity_it_is_margin_sampling():
    (pool, truth), asked = pool_of(), []
    learner = ActiveLearner(batch=10, candidates=1, known=only_first(truth))
    learner.step(pool, oracle(truth, asked))
    top = np.sort(pool.probs())[1:]
    assert {row for (row,) in asked} == set(1 + np.argsort(top[:, -1] - top[:, -2])[:10])


def test_a_batch_covers_the_clusters_that_margins_alone_would_miss():
    cluster = np.arange(200) // 50
    logits = np.column_stack([np.arange(200) / 100, np.zeros(200)])
    points = np.eye(4)[cluster] + 0.01 * np.random.default_rng(0).normal(size=(200, 4))
    pool, covered = nm.Predictions.from_logits(logits, embeddings=points), []
    for candidates in (1, 50):
        learner = ActiveLearner(batch=4, candidates=candidates, known=only_first(cluster % 2))
        learner.step(pool, oracle(cluster % 2))
        covered.append(len(set(cluster[~learner.labels["label"].mask])))
    assert covered == [1, 4]


def test_it_beats_random_labels_on_digits():
    x, y = load_digits(return_X_y=True)
    x, pool, test = x / 16, slice(0, None, 2), slice(1, None, 2)

    def fitted(rows):
        return LogisticRegression(C=10).fit(x[pool][rows], y[pool][rows])

    learner, probs = ActiveLearner(batch=30, budget=90), np.full((899, 10), 0.1)
    while learner.step(nm.Predictions.from_probs(probs, embeddings=x[pool]), oracle(y[pool])):
        model = fitted(~learner.labels["label"].mask)
        probs = model.predict_proba(x[pool])
    at_random = [fitted(np.random.default_rng(n).permutation(899)[:130]) for n in range(3)]
    assert model.score(x[test], y[test]) > np.mean([m.score(x[test], y[test]) for m in at_random])
    assert learner.stopped == "the budget of 90 labels is spent"


def test_the_rules_fill_in_the_last_slot_and_are_never_wrong():
    (pool, digits), asked = read_digits(30, 1.0, np.random.default_rng(0)), []
    learner = ActiveLearner(batch=8)
    while learner.step(pool, oracle(digits, asked)):
        learner = pickle.loads(pickle.dumps(learner))
    assert (learner.asked, learner.filled, len(set(asked))) == (60, 30, 60)
    assert learner.labels["digit"].tolist() == digits.tolist()
    assert learner.stopped == "every row is labelled"


def test_likely_slots_are_filled_in_only_on_request():
    pool, digits = read_digits(300, 3.0, np.random.default_rng(0))
    learner = ActiveLearner(batch=300, min_confidence=0.95)
    learner.step(pool, oracle(digits))
    assert learner.asked < 400
    assert (learner.labels["digit"] == digits).mean() > 0.98


def test_rules_link_heads_of_every_kind():
    knowledge = nm.Knowledge(
        {"kind": {"classes": ["cat", "car"]}, "has": {"multilabel": ["fur"]}},
        {"furry": "has['fur'] == (kind == 'cat')"},
    )
    rng, is_cat = np.random.default_rng(0), np.arange(20) % 3 == 0
    truth = {"kind": np.where(is_cat, "cat", "car"), "has": is_cat[:, None]}
    logits = {"kind": rng.normal(size=(20, 2)), "has": rng.normal(size=(20, 1))}
    pool, learner = nm.Predictions.from_logits(logits, knowledge=knowledge), ActiveLearner()
    learner.step(pool, lambda question: truth[question.head][question.index])
    assert (learner.asked, learner.filled) == (20, 20)
    assert all(learner.labels[name].tolist() == truth[name].tolist() for name in truth)


@pytest.mark.parametrize("knowledge", [None, SUMS])
def test_the_budget_holds_in_the_middle_of_a_row(knowledge):
    (pool, digits), asked = read_digits(30, 1.0, np.random.default_rng(0)), []
    pool = nm.Predictions.from_logits({"digit": pool.logits()}, knowledge=knowledge)
    learner = ActiveLearner(batch=5, budget=17)
    while learner.step(pool, oracle(digits, asked)):
        pass
    assert len(asked) == learner.asked == 17
    assert (learner.labels["digit"] == digits).all()


@pytest.mark.parametrize("has_validation", [True, False])
def test_it_stops_when_labels_no_longer_pay(has_validation):
    """Each of the first three batches mends 20 of the 200 rows, and later ones mend none."""
    truth, learner = np.arange(200) % 5, ActiveLearner(batch=10, price=0.002, patience=2)

    def model():
        is_wrong = np.arange(200) < 60 - 2 * learner.asked
        return nm.Predictions.from_logits(np.eye(5)[(truth + is_wrong) % 5])

    while learner.step(model(), oracle(truth), (model(), truth) if has_validation else None):
        pass
    assert learner.asked == 50
    assert learner.stopped.endswith("0.0000 in accuracy, and cost 0.0400")


def test_a_cue_that_learns_is_fitted_on_the_labelled_rows():
    points = np.repeat(np.eye(2), [190, 10], axis=0) + np.random.default_rng(0).random((200, 2)) / 9
    pool, truth = pool_of(embeddings=points)
    known = np.ma.masked_array(truth, np.arange(200) >= 20)
    learner = ActiveLearner(cues.NearestNeighbours(k=1), batch=10, candidates=1, known=known)
    learner.step(pool, oracle(truth))
    assert not learner.labels["label"].mask[190:].any()


def test_no_answer_is_lost_or_asked_for_twice():
    pool, learner = pool_of(4)[0], ActiveLearner()
    with pytest.raises(NotFittedError):
        learner.labels  # noqa: B018
    with pytest.raises(InputError, match=r"The answer 9 for row \d, label, is not one"):
        learner.step(pool, lambda question: [1, None, 9, 1])
    assert learner.step(pool, lambda question: [2])
    assert not learner.step(pool, None)
    assert sorted(learner.labels["label"].compressed()) == [1, 1, 2]


def test_bad_input_is_named():
    (pool, truth), learner = pool_of(), ActiveLearner()
    with pytest.raises(InputError, match="Expected 50 answers"):
        learner.step(pool, lambda question: truth)
    with pytest.raises(InputError, match="had 200 rows, and now has 199"):
        learner.step(pool[1:], oracle(truth))
    with pytest.raises(InputError, match="batch must be a positive integer"):
        ActiveLearner(batch=0)
    assert not ActiveLearner().step(pool[:0], oracle(truth))


@pytest.mark.parametrize("slots", [12, 330])
def test_a_class_with_one_solution_among_very_many_is_not_ruled_out(slots):
    """One labelling in 10 ** slots is blank. At 330, that share is below the smallest float."""
    knowledge = nm.Knowledge(
        {"digit": {"shape": [slots], "classes": range(10)}, "blank": {"classes": [0, 1]}},
        {"empty": "(blank == 1) == all(d == 0 for d in digit)"},
    )
    truth = {"digit": np.zeros((1, slots), int), "blank": np.ones(1, int)}
    # The model leans against blank just enough to make that the slot most in doubt.
    logits = {"digit": 9 * np.eye(10)[truth["digit"]], "blank": np.array([[5.0, 0.0]])}
    pool = nm.Predictions.from_logits(logits, knowledge=knowledge)
    learner = ActiveLearner()
    learner.step(pool, lambda question: truth[question.head][question.index])
    assert all(learner.labels[name].tolist() == truth[name].tolist() for name in truth)
    assert (learner.asked, learner.filled) == (1, slots)


def test_labels_that_were_chosen_earn_no_certificate():
    (pool, truth), learner = pool_of(), ActiveLearner(batch=100)
    learner.step(pool, oracle(truth))
    labels = learner.labels["label"]
    with pytest.warns(nm.errors.NeurometaWarning, match="no random sample"):
        corrector = nm.Corrector(min_precision=0.3).fit(pool[~labels.mask], labels[~labels.mask])
    assert not corrector.certified
    learner.step(pool, oracle(truth))
    assert nm.Corrector(min_precision=0.3).fit(pool, learner.labels).certified

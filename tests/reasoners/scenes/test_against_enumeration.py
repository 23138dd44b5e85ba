"""Generated rules on small scenes, against a list of every labelling."""

import itertools

import numpy as np
import pytest

import neurometa as nm
from neurometa.knowledge.scenes import links
from neurometa.reasoners.scenes import assignment, steady

HEADS = {
    "x": {"classes": [0, 1, 2]},
    "y": {"classes": [0, 1]},
    "g": {"classes": [0, 1], "given": True},
}


def each_row(test):
    return lambda rows: sum(not test(*row) for row in rows)


def each_pair(test):
    return lambda rows: sum(not test(a, b) for a, b in itertools.pairwise(rows))


def whole(test):
    return lambda rows: int(not test(*zip(*rows, strict=True)))


def rising(values, listed):
    places = [listed.index(value) for value in values if value in listed]
    return all(a < b for a, b in itertools.pairwise(places))


def changes(values):
    return sum(a != b for a, b in itertools.pairwise(values))


# Each rule, and how often rows of (x, y, g) break it.
RULES = {
    "x == previous(x)": each_pair(lambda a, b: a[0] == b[0]),
    "x >= previous(x)": each_pair(lambda a, b: b[0] >= a[0]),
    "y != previous(y) and x < 2": each_pair(lambda a, b: a[1] != b[1] and b[0] < 2),
    "table([previous(x), x], [[0, 1], [1, 2], [2, 0], [1, 1]])": each_pair(
        lambda a, b: (a[0], b[0]) in [(0, 1), (1, 2), (2, 0), (1, 1)]
    ),
    "implies(g == previous(g), y == previous(y))": each_pair(
        lambda a, b: a[2] != b[2] or a[1] == b[1]
    ),
    "implies(previous(y) == 1, x != 0)": each_pair(lambda a, b: a[1] != 1 or b[0] != 0),
    "in_order(x, [2, 0])": whole(lambda x, y, g: rising(x, [2, 0])),
    "in_order(x, [0, 1]) or count(y == 1) == 0": whole(
        lambda x, y, g: rising(x, [0, 1]) or not any(y)
    ),
    "distinct(x)": whole(lambda x, y, g: len(set(x)) == len(x)),
    "distinct(x, [1, 2])": whole(lambda x, y, g: max(x.count(1), x.count(2)) < 2),
    "count(x == 1) <= 1": whole(lambda x, y, g: x.count(1) <= 1),
    "count(y == 1) >= 2": whole(lambda x, y, g: sum(y) >= 2),
    "2 * count(x == 0) - 1 == 3": whole(lambda x, y, g: x.count(0) == 2),
    "count(x == 0) > count(y == g)": whole(lambda x, y, g: x.count(0) > sum(np.equal(y, g))),
    "count(x == 2) % 2 == 0": whole(lambda x, y, g: x.count(2) % 2 == 0),
    "count(x != previous(x)) <= 1": whole(lambda x, y, g: changes(x) <= 1),
    "all(count(x == c) <= 2 for c in range(3))": whole(lambda x, y, g: max(np.bincount(x)) <= 2),
    "implies(x == 0, count(x == 1) >= 1)": whole(lambda x, y, g: 0 not in x or 1 in x),
    "count(y == 0) <= g + 1": whole(lambda x, y, g: y.count(0) <= min(g) + 1),
    "same(x)": whole(lambda x, y, g: len(set(x)) == 1),
    "same(y)": whole(lambda x, y, g: len(set(y)) == 1),
    "x + y != 2": each_row(lambda x, y, g: x + y != 2),
    "x != g": each_row(lambda x, y, g: x != g),
}
ACROSS = list(RULES)[:-2]


def generated(seed):
    rng = np.random.default_rng(seed)
    texts = [rng.choice(ACROSS), *rng.choice(list(RULES), rng.integers(3))]
    texts += [rng.choice(list(RULES)[-2:])] * (rng.random() < 0.4)
    prices = {
        str(text): None if "same" in text or rng.random() < 0.5 else rng.uniform(0.2, 3)
        for text in texts
    }
    scenes = rng.permutation(np.repeat([7, 3, 5, 9], [1, 2, 3, 4]))
    probs = {"x": rng.dirichlet(np.ones(3), 10), "y": rng.dirichlet(np.ones(2), 10)}
    probs["x"][rng.integers(10)] = [0.5, 0, 0.5]
    rules = {
        f"r{n}": text if price is None else {"rule": text, "weight": price}
        for n, (text, price) in enumerate(prices.items())
    }
    predictions = nm.Predictions.from_probs(
        probs,
        given={"g": rng.integers(2, size=10)},
        scenes=scenes,
        order=rng.integers(3, size=10),
        knowledge=nm.Knowledge(HEADS, rules),
    )
    return predictions, prices


def enumerated(predictions, prices, rows):
    """Each labelling of a scene as (rows, 2) codes, its weight, and that under the hard rules."""
    labellings = np.array(list(itertools.product(np.ndindex(3, 2), repeat=len(rows))))
    hard = np.ones(len(labellings))
    for at, head in enumerate("xy"):
        chosen = predictions.probs(head)[rows, labellings[..., at]].prod(axis=1)
        hard *= chosen ** (1 / len(rows) if f"same({head})" in prices else 1)
    soft, given = np.ones(len(labellings)), predictions.given["g"][rows].tolist()
    for at, labelling in enumerate(labellings.tolist()):
        for text, price in prices.items():
            times = RULES[text]([(*row, g) for row, g in zip(labelling, given, strict=True)])
            if price is None:
                hard[at] *= not times
            else:
                soft[at] *= np.exp(-price * times)
    return labellings, hard * soft, hard


def check(seed, has_posterior=True):
    predictions, prices = generated(seed)
    reasoner = nm.reasoners.MostProbable(predictions.knowledge)
    outcome, kept = reasoner.repair(predictions), reasoner.assess(predictions)
    marginals = reasoner.marginals(predictions)
    answer, own = (np.column_stack([o.codes["x"], o.codes["y"]]) for o in (outcome, kept))
    for scene in np.unique(predictions.scenes):
        rows = np.flatnonzero(predictions.scenes == scene)
        rows = rows[np.argsort(predictions.order[rows], kind="stable")]
        labellings, weights, hard = enumerated(predictions, prices, rows)
        if not weights.any():
            assert set(outcome.status[rows]) == {"infeasible"}, prices
            assert (answer[rows] == own[rows]).all()
            assert np.isnan(marginals["x"][rows]).all()
            continue
        [found] = weights[(labellings == answer[rows]).all(axis=(1, 2))]
        assert found == pytest.approx(weights.max(), rel=1e-6), prices
        assert outcome.optimal[rows].all()
        posterior = weights / weights.sum()
        confidence = posterior @ (labellings == answer[rows]).all(axis=2)
        assert (outcome.confidence_bound[rows] <= confidence + 1e-9).all(), prices
        if not has_posterior:
            continue
        assert outcome.confidence[rows] == pytest.approx(confidence), prices
        assert outcome.valid_mass[rows] == pytest.approx(hard.sum()), prices
        assert kept.confidence[rows] == pytest.approx(posterior @ (labellings == own[rows]).all(2))
        for at, head in enumerate("xy"):
            is_class = labellings[..., at, None] == np.arange(3 - at)
            assert marginals[head][rows] == pytest.approx(np.tensordot(posterior, is_class, 1))


@pytest.mark.parametrize("seed", range(60))
def test_answers_and_posteriors_are_exact(seed):
    check(seed)


@pytest.mark.parametrize("seed", range(100, 130))
def test_the_integer_program_finds_the_same_answers(seed, monkeypatch):
    monkeypatch.setattr(links, "MAX_COUNTER_MOVES", 0)
    check(seed, has_posterior=False)


def keep_only(across, monkeypatch):
    few = {text: RULES[text] for text in (across, *list(RULES)[-2:])}
    monkeypatch.setitem(globals(), "RULES", few)
    monkeypatch.setitem(globals(), "ACROSS", [across])


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize("few_rows", [0, 4])
def test_the_assignment_engine_is_exact_and_its_bound_sound(seed, few_rows, monkeypatch):
    monkeypatch.setattr(assignment.ByAssignment, "suits", lambda link: len(link.clauses) == 1)
    monkeypatch.setattr(assignment, "FEW", few_rows)
    keep_only(["distinct(x)", "distinct(x, [1, 2])"][seed % 2], monkeypatch)
    check(seed, has_posterior=bool(few_rows))


def test_a_clear_row_among_many_distinct_ones_has_a_high_bound():
    logits = 9 * np.eye(40)
    logits[:2, :2] = [[9, 8], [9, 7]]
    rows = nm.Predictions.from_logits({"x": logits}, scenes=np.zeros(40, int))
    outcome = nm.reasoners.MostProbable(nm.Knowledge(rules={"r": "distinct(x)"})).repair(rows)
    assert outcome.confidence_bound[2:].min() > 0.99
    assert (outcome.confidence_bound[:2] > 0.6).all()
    assert (outcome.confidence_bound[:2] < 1 / (1 + np.exp(-1))).all()


@pytest.mark.parametrize("seed", range(12))
def test_the_engine_for_one_price_of_change_is_exact(seed, monkeypatch):
    monkeypatch.setattr(steady, "FEW", 0)
    monkeypatch.setattr(links.Link, "trellis", None)
    keep_only("x == previous(x)", monkeypatch)
    check(seed)


def test_a_quota_for_each_of_many_classes_is_an_assignment_to_copies_of_them():
    from scipy.optimize import linear_sum_assignment

    logits = np.random.default_rng(0).normal(size=(150, 80))
    knowledge = nm.Knowledge(rules={"two": "all(count(x == c) <= 2 for c in range(80))"})
    rows = nm.Predictions.from_logits({"x": logits}, scenes=np.zeros(150, int))
    outcome = nm.reasoners.MostProbable(knowledge, time_limit=60).repair(rows)
    _, copies = linear_sum_assignment(np.tile(logits, 2), maximize=True)
    assert outcome.labels["x"].tolist() == (copies % 80).tolist()

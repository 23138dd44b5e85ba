from itertools import combinations, product

import networkx as nx
import numpy as np
import pytest
import torch
from torch import nn

import neurometa as nm
from neurometa.core.violations import broken_rules
from neurometa.errors import InputError, NeurometaWarning, RuleError
from neurometa.learning import ConceptLearner, Condition, Schedule, Space
from neurometa.learning.concepts.induction import Candidate, cheapest
from neurometa.learning.concepts.naming import best_match, entities
from neurometa.learning.concepts.refinement import Refinement
from neurometa.learning.concepts.revision import revised
from neurometa.learning.concepts.space import Hypothesis
from neurometa.learning.concepts.vocabulary import Vocabulary
from neurometa.learning.slot_inputs import SlotInputs
from tests.learning.helpers import WIDTH, blobs

WORDS = ["zero", "one", "two", "three", "four", "five"]
GRAPH = nx.DiGraph()
nx.add_path(GRAPH, [*WORDS, "six", "seven"], relation="next")


def allowed(knowledge, target):
    """For each pair of digits, the results that break no rule."""
    digits, results = (knowledge.heads[name].classes for name in ("digit", target))
    rows = list(product(product(digits, repeat=2), results))
    pairs, values = zip(*rows, strict=True)
    p = nm.Predictions.from_labels(list(pairs), knowledge=knowledge, given={target: values})
    is_broken = np.any(list(broken_rules(p).values()), axis=0)
    valid = [row for row, broken in zip(rows, is_broken, strict=True) if not broken]
    return {pair: {value for own, value in valid if own == pair} for pair in pairs}


def fitted(knowledge, space, graph, names, codes, given):
    """The model reads the known classes off their own axes, and has never seen the others."""
    known = [names.index(each) for each in knowledge.heads["digit"].classes]
    model = nn.Sequential(nn.Flatten(), nn.Linear(WIDTH, len(known), bias=False))
    model[1].weight.data = 6 * torch.eye(WIDTH)[known]
    examples = np.tile(known, 100)
    learner = ConceptLearner(model, knowledge, space, graph, schedule=Schedule(3, 128, 0.3))
    return learner.fit(
        blobs(codes),
        given,
        labelled=(blobs(examples, 1), np.array(names)[examples]),
        held_out=blobs(examples, 2),
    )


def order_without(*hidden, shown=lambda codes: codes):
    known = [word for word in WORDS if word not in hidden]
    knowledge = nm.Knowledge(
        heads={
            "digit": {"shape": [2], "classes": known},
            "less": {"classes": [False, True], "given": True},
        },
        constants={
            "UP_TO": {word: known[: at + 1] for at, word in enumerate(known)},
            "FROM": {word: known[at:] for at, word in enumerate(known)},
        },
        tables={"below": list(combinations(known, 2))},
        rules={"order": "less == table(digit, below)"},
    )
    conditions = [
        Condition("digit[{at}] == {new}", at=[0, 1]),
        Condition("digit[0] in UP_TO[{word}]", ("{word}", "next", "{new}"), word=known),
        Condition("digit[1] in FROM[{word}]", ("{new}", "next", "{word}"), word=known),
    ]
    rng = np.random.default_rng(0)
    codes = rng.integers(6, size=(1800, 2))
    is_less = (codes[:, 0] < codes[:, 1]) ^ (rng.random(1800) < 0.03)
    return fitted(knowledge, Space("less", conditions), GRAPH, WORDS, shown(codes), is_less)


@pytest.mark.parametrize("hidden", [["two"], ["one", "four"]])
def test_hidden_digits_get_their_place_their_name_and_an_output(hidden, tmp_path):
    learner = order_without(*hidden)
    assert sorted(concept.name for concept in learner.concepts_) == sorted(hidden)
    assert allowed(learner.knowledge_, "less") == {
        (a, b): {WORDS.index(a) < WORDS.index(b)} for a, b in product(WORDS, repeat=2)
    }
    classes = learner.knowledge_.heads["digit"].values
    assert classes[learner.model_(torch.tensor(blobs(range(6), 3))).argmax(-1)].tolist() == WORDS
    assert learner.model[1].out_features == 6 - len(hidden)
    assert "order" in learner.specialised_
    assert f"'{hidden[0]}'" in str(learner.knowledge_)
    learner.knowledge_.save(tmp_path / "new.toml")
    assert nm.Knowledge.load(tmp_path / "new.toml") == learner.knowledge_


def test_only_inputs_read_unsurely_set_their_rows_aside():
    slots = SlotInputs(torch.zeros(40), {"digit": np.arange(40).reshape(20, 2)})
    loop = Refinement(None, None, slots, {}, None, Schedule(), known=2, alive=[])
    margins = np.linspace(6, 9, 40)  # All are read at over 99%.
    margins[[4, 9]] = 1
    logits = np.column_stack([margins, np.zeros(40)])
    assert set(range(20)) - set(loop._clear_rows(logits)) == {2, 4}


def test_nothing_is_invented_when_nothing_is_hidden():
    learner = order_without()
    assert learner.concepts_ == []
    assert learner.knowledge_ is learner.knowledge


def test_an_unfamiliar_look_of_a_known_class_is_no_concept():
    def restyled(codes):
        return np.where((codes == 3) & (np.arange(len(codes)) % 2 == 0)[:, None], 9, codes)

    with pytest.warns(NeurometaWarning, match="a new style"):
        assert order_without(shown=restyled).concepts_ == []


PARITY = nm.Knowledge(
    heads={
        "digit": {"shape": [2], "classes": range(10)},
        "kind": {"classes": ["even", "odd"], "given": True},
    },
    rules={
        "even": "(kind == 'even') == all(d % 2 == 0 for d in digit)",
        "odd": {"rule": "(kind == 'odd') == all(d % 2 == 1 for d in digit)", "weight": 9.0},
        "apart": "digit[0] + digit[1] != 17",
    },
)
KINDS = {
    (a, b): {"other"}
    if a % 3 == b % 3 == 0
    else {["even", "odd"][a % 2]}
    if a % 2 == b % 2
    else set()
    for a, b in product(range(10), repeat=2)
}


def parity_with(conditions):
    pairs = np.array([pair for pair, kinds in KINDS.items() if kinds] * 8)
    given = [min(KINDS[a, b]) for a, b in pairs]
    graph = nx.DiGraph((f"by {m}", str(m), {"relation": "divisor"}) for m in range(2, 6))
    return fitted(PARITY, Space("kind", conditions), graph, list(range(10)), pairs, given)


def test_a_new_result_is_built_from_conditions_and_the_old_rules_give_way():
    relation = ("{new}", "divisor", "{m}")
    learner = parity_with([Condition("digit[{at}] % {m} == 0", relation, at=[0, 1], m=range(2, 6))])
    [concept] = learner.concepts_
    assert (concept.value, concept.name, concept.is_result) == ("other", "by 3", True)
    assert allowed(learner.knowledge_, "kind") == KINDS
    assert learner.specialised_ == {"even": ["learned_1"], "odd": ["learned_1"]}
    assert learner.knowledge_.rules["odd"].weight == 9
    assert learner.knowledge_.rules["apart"] == PARITY.rules["apart"]


def test_a_new_result_that_no_rule_explains_is_reported():
    with pytest.warns(NeurometaWarning, match="explains the new result 'other'"):
        learner = parity_with([Condition("digit[0] > {bound}", bound=[9])])
    assert learner.concepts_[0].rules == ()


def hypothesis(text, conclusion):
    return Hypothesis(tuple(Condition(text).atoms(["new"])), conclusion)


def test_only_rules_in_conflict_give_way_and_so_do_later_new_ones():
    old = nm.Knowledge(
        PARITY.to_dict()["heads"],
        {
            "low": "implies(digit[0] < 3, kind == 'even')",
            "high": "implies(digit[0] > 6, kind == 'odd')",
        },
    )
    rules = [hypothesis("digit[0] in [2, 3]", "x"), hypothesis("digit[0] in [3, 4]", "y")]
    knowledge, specialised = revised(Vocabulary(old, "kind", [], ["x", "y"]), rules)
    assert specialised == {"low": ["learned_1"], "learned_2": ["learned_1"]}
    results = allowed(knowledge, "kind")
    assert [results[d, 0] for d in range(1, 6)] == [{"even"}, {"x"}, {"x"}, {"y"}, {"even", "odd"}]


def test_arithmetic_is_silent_on_a_class_that_is_no_number():
    rules = [hypothesis("digit[0] == {new}", "odd")]
    knowledge, specialised = revised(Vocabulary(PARITY, "kind", ["new"], []), rules)
    results = allowed(knowledge, "kind")
    assert specialised == {}
    assert [results[2, 4], results["new", 4], results[4, "new"]] == [
        {"even"},
        {"odd"},
        {"even", "odd"},
    ]


def test_a_predicate_in_conflict_cannot_be_specialised():
    old = nm.Knowledge(PARITY.to_dict()["heads"], {"opaque": lambda kind: kind == "even"})
    with pytest.raises(RuleError, match="'opaque' conflicts"):
        revised(Vocabulary(old, "kind", [], ["x"]), [hypothesis("digit[0] == 1", "x")])


@pytest.mark.parametrize("seed", range(5))
def test_maxsat_finds_the_cheapest_rules(seed):
    rng = np.random.default_rng(seed)
    fires, settled = rng.random((7, 60)) < 0.25, rng.random(60) < 0.3
    right, lengths = fires & (rng.random((7, 60)) < 0.8), rng.integers(1, 4, size=7)

    def bits(marks):
        return sum(1 << int(row) for row in np.flatnonzero(marks))

    def cost(chosen):
        is_given, is_wrong = settled | right[chosen].any(axis=0), (fires & ~right)[chosen].any(0)
        return (~is_given).sum() + is_wrong.sum() + 2 * lengths[chosen].sum()

    candidates = [
        Candidate(Hypothesis((None,) * lengths[at], at), bits(fires[at]), bits(right[at]))
        for at in range(7)
    ]
    chosen = [each.rule.conclusion for each in cheapest(candidates, bits(settled), 60, 2)]
    assert cost(chosen) == min(cost(np.array(each)) for each in product([False, True], repeat=7))


def test_a_name_needs_a_clear_match():
    known = entities(GRAPH, {"next"})
    after_two = {("two", "next", "{new}")}
    assert best_match(after_two, known, []) == "three"
    assert best_match(after_two, known, ["three"]) is None
    assert best_match(after_two | {("{new}", "next", "five")}, known, []) is None
    assert best_match(set(), known, []) is None
    with pytest.raises(InputError, match="no `relation`"):
        entities(nx.path_graph(2), {"next"})


def test_a_faulty_space_is_named():
    with pytest.raises(InputError, match="Did you mean 'bound'"):
        Condition("digit[0] < {bond}", bound=[1])
    with pytest.raises(InputError, match="at an end"):
        Condition("digit[0] < 1", ("a", "b", "c"))
    with pytest.raises(RuleError, match="reads the target"):
        parity_with([Condition("kind == 'odd'")])
    with pytest.raises(RuleError, match="Did you mean 'digit'"):
        parity_with([Condition("digt[0] == 1")])
    space = Space("kind", [Condition("True")], conclusions=["evn"])
    with pytest.raises(InputError, match="Did you mean 'even'"):
        fitted(PARITY, space, None, list(range(10)), [[0, 0]], ["odd"])
    with pytest.raises(InputError, match="must be a given head"):
        fitted(
            PARITY, Space("digit", [Condition("True")]), None, list(range(10)), [[0, 0]], ["odd"]
        )

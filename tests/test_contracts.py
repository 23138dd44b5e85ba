"""Each contract is stated once: nothing else knows its insides, and wrappers hand all of it on."""

import ast
from functools import cache
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

import neurometa as nm
from neurometa import reasoners
from neurometa.core import contracts
from neurometa.core.scores.kinds import KINDS
from neurometa.testing import check_reasoner, example

ROOT = Path(__file__).resolve().parents[1]
OF_A_PART = {*get_args(contracts.Method), "needs", "knowledge", "head", "metric", "absent_"}
KIND_NAMES = {kind.__name__ for each in KINDS.values() for kind in each.__mro__} - {"Scores"}

SUMS = nm.Knowledge({"digit": {"shape": [3], "classes": range(4)}}, {"sum": "sum(digit) % 4 == 0"})
TREE = nm.Knowledge(
    {"label": {"classes": ["ant", "bee", "cat"]}},
    hierarchy=[("ant", "insect"), ("bee", "insect"), ("insect", "animal"), ("cat", "animal")],
)


@cache
def source():
    """By path, the nodes of each file's syntax tree."""
    files = (p for top in ("neurometa", "cues", "reasoners") for p in (ROOT / top).rglob("*.py"))
    return {p.relative_to(ROOT).as_posix(): [*ast.walk(ast.parse(p.read_bytes()))] for p in files}


def is_call(node, *names):
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) in names


def asks_the_kind(node):
    if is_call(node, "isinstance"):
        named = {each.id for each in ast.walk(node.args[1]) if isinstance(each, ast.Name)}
        return bool(named & KIND_NAMES - {"object"})
    # Readers have a `form` too, which says what a column holds before there are any scores.
    return getattr(node, "attr", None) == "form" and "scores" in ast.unparse(node.value)


def probes_a_part(node):
    is_probe = is_call(node, "hasattr") or (is_call(node, "getattr") and len(node.args) == 3)
    return is_probe and getattr(node.args[1], "value", None) in OF_A_PART


@pytest.mark.parametrize(
    ("is_fault", "home", "sample"),
    [
        (asks_the_kind, "neurometa/core/scores/", "predictions.scores(name).form"),
        (asks_the_kind, "neurometa/core/scores/", "isinstance(given, Logits | Probs)"),
        (probes_a_part, "neurometa/core/contracts.py", "hasattr(cue, 'fit')"),
    ],
)
def test_nothing_looks_inside_a_contract(is_fault, home, sample):
    assert is_fault(ast.parse(sample, mode="eval").body)
    elsewhere = {path: nodes for path, nodes in source().items() if not path.startswith(home)}
    assert [(p, n.lineno) for p, nodes in elsewhere.items() for n in nodes if is_fault(n)] == []


@pytest.mark.parametrize("wrapper", [reasoners.Chain, reasoners.Calibrated])
@pytest.mark.parametrize(
    "member",
    [
        reasoners.MostProbable(SUMS),
        reasoners.BackOff(TREE, 0.8),
        reasoners.CorrectionRules(head="label"),
        reasoners.HDGlue(dimensions=256),
    ],
    ids=contracts.name_of,
)
def test_a_wrapper_passes_the_checks_and_offers_all_that_its_member_does(wrapper, member):
    wrapped = wrapper(member)
    check_reasoner(wrapped, *example(contracts.knowledge_of(member), rows=200))
    for method in get_args(contracts.Method):
        assert contracts.offers(wrapped, method) >= contracts.offers(member, method), method
    assert contracts.knowledge_of(wrapped) is contracts.knowledge_of(member)
    assert contracts.head_of(wrapped) == contracts.head_of(member)
    assert contracts.needs_of(wrapped) >= (contracts.needs_of(member) or set())


def test_a_chain_of_one_answers_as_its_member_does():
    member, (rows, _) = reasoners.MostProbable(SUMS), example(SUMS, rows=50)
    chain = reasoners.Chain(member)
    assert chain.assess(rows).to_records() == member.assess(rows).to_records()
    assert chain.k_best(rows, 2)[1].to_records() == member.k_best(rows, 2)[1].to_records()
    np.testing.assert_array_equal(chain.marginals(rows)["digit"], member.marginals(rows)["digit"])


@pytest.mark.parametrize("wrapper", [reasoners.Chain, reasoners.Calibrated])
def test_a_wrappers_stream_answers_as_the_wrapper_does(wrapper):
    knowledge = nm.Knowledge(rules={"steady": {"rule": "label == previous(label)", "weight": 2.0}})
    rng, true = np.random.default_rng(0), np.arange(120) // 10 % 3
    logits = rng.normal(size=(120, 3)) + 1.5 * np.eye(3)[true] + [1, 0, 0]
    rows = nm.Predictions.from_logits(logits, scenes=np.arange(120) // 20)
    wrapped = wrapper(reasoners.MostProbable(knowledge, lag=2)).fit(rows, true)
    stream, whole = wrapped.live(), wrapped.repair(rows[:20])
    parts = [*(stream.push(rows[row]) for row in range(20)), stream.close()]
    assert [status for part in parts for status in part.status] == whole.status.tolist()
    assert np.allclose(np.concatenate([part.confidence for part in parts]), whole.confidence)

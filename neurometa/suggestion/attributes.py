"""Implications and exclusions among the attributes of multi-label heads."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import networkx as nx
import numpy as np

from neurometa.core.predictions import Predictions
from neurometa.knowledge import Head, Knowledge
from neurometa.suggestion.evidence import MOST_BREAKS, Draft, Evidence, Examples, Proposal
from neurometa.suggestion.pricing import soft_weights
from neurometa.support.arrays import Array

# More rules are not read, and more rings of rules may leave no diagram to solve them quickly.
_MOST_RULES, _MOST_RINGS = 60, 6
# Fewer breaks than this, expected by chance, could never convince.
_FEWEST_EXPECTED = 5


class _Found(NamedTuple):
    name: str
    template: str
    """The rule's text, with `{}` where the slots are listed."""
    slots: list[int]
    evidence: Evidence

    def text(self, texts: Sequence[str]) -> str:
        return self.template.format(", ".join(texts[slot] for slot in self.slots))


def proposals(examples: Examples) -> Iterator[Proposal]:
    """The strongest rules, without those that follow from stronger ones."""
    if not any(head.attributes and head.kind == "scored" for head in examples.heads.values()):
        return
    columns = _Attributes(examples)
    rules = sorted(columns.rules(), key=lambda rule: -rule.evidence.gain)
    for family in _families(rules):
        for rule, weight in zip(family, columns.weights(family), strict=True):
            draft = Draft(rule.text(columns.texts))
            yield Proposal.of(rule.name, draft, rule.evidence)._replace(weight=weight)


def _families(rules: Sequence[_Found]) -> list[list[_Found]]:
    """The first rules that stay within the limits, in sets that share no attribute."""
    tied, kept = nx.Graph(), {}
    for number, rule in enumerate(rules):
        tied.add_edges_from((str(number), slot) for slot in rule.slots)
        part = tied.subgraph(nx.node_connected_component(tied, str(number)))
        if part.number_of_edges() - len(part) + 1 > _MOST_RINGS:
            tied.remove_node(str(number))
        else:
            kept[str(number)] = rule
        if len(kept) == _MOST_RULES:
            break
    parts = (
        [kept[node] for node in kept if node in part] for part in nx.connected_components(tied)
    )
    return [family for family in parts if family]


class _Attributes:
    """The attributes of all heads, side by side."""

    def __init__(self, examples: Examples) -> None:
        heads = [head for head in examples.heads.values() if head.attributes]
        self.examples, self.heads = examples, heads
        self.texts = [head.slot_name(slot) for head in heads for slot in range(head.size)]
        self.names = [re.sub(r"\W+", "_", a).strip("_") for head in heads for a in head.attributes]
        self.is_scored = np.array([h.kind == "scored" for h in heads for _ in range(h.size)])
        self.codes = np.hstack([examples.codes(head).astype(np.int8) for head in heads])
        true, false = ((self.codes == code).astype(np.float32) for code in (1, 0))
        self.both, self.only = true.T @ true, true.T @ false
        """`only[a, b]` counts the rows that have attribute a and lack b."""
        self.share = true.sum(axis=0) / np.maximum(true.sum(axis=0) + false.sum(axis=0), 1)
        self.tried = 2 * len(self.texts) ** 2

    def rules(self) -> Iterator[_Found]:
        implied = nx.DiGraph()
        found = {pair: self._implication(*pair) for pair in self._rare(self.only, 1 - self.share)}
        found = {pair: rule for pair, rule in found.items() if rule.evidence.convinces(self.tried)}
        implied.add_nodes_from(range(len(self.texts)))
        implied.add_edges_from(found)
        for pair in sorted(found, key=lambda pair: found[pair].evidence.gain):
            implied.remove_edge(*pair)
            if not nx.has_path(implied, *pair):
                implied.add_edge(*pair)
                yield found[pair]
        for clique in self._cliques(implied):
            if (rule := self._exclusion(clique)).evidence.convinces(self.tried):
                yield rule

    def weights(self, family: Sequence[_Found]) -> list[float | None]:
        """Fitted on a head of these rules' attributes alone, since the others may be hundreds."""
        slots = sorted({slot for rule in family for slot in rule.slots})
        texts = [f"some['{slot}']" for slot in range(len(self.texts))]
        rules = {
            str(at): {"rule": rule.text(texts), "weight": None if rule.evidence.is_certain else 1}
            for at, rule in enumerate(family)
        }
        knowledge = Knowledge({"some": {"multilabel": slots}}, rules)
        predictions = Predictions.from_logits(self._odds[:, slots], knowledge=knowledge)
        labels = np.ma.masked_array(self.codes[:, slots] == 1, self.codes[:, slots] < 0)
        fitted = soft_weights(knowledge, predictions, labels)
        return [fitted.get(name) for name in rules]

    @cached_property
    def _odds(self) -> Array:
        """The model's log-odds for each attribute. A given one is certain, unless missing."""

        def of(head: Head) -> Array:
            if head.kind == "given":
                return np.array([-np.inf, np.inf, 0])[self.examples.codes(head)]
            return np.diff(self.examples.predictions.scores(head.name).log_probs())[..., 0]

        return np.hstack([of(head) for head in self.heads])

    def _rare(self, counts: Array, share: Array) -> list[tuple[int, int]]:
        """The pairs (a, b) that were counted far less often than chance would have it."""
        expected = (self.both + self.only) * share
        is_rare = (counts <= MOST_BREAKS * expected) & (expected >= _FEWEST_EXPECTED)
        is_rare &= self.is_scored | self.is_scored[:, None]
        np.fill_diagonal(is_rare, False)
        return [(a, b) for a, b in np.argwhere(is_rare).tolist()]

    def _implication(self, a: int, b: int) -> _Found:
        rows, has = self._known([a, b])
        chance = has[:, 0] * (1 - self.share[b])
        evidence = Evidence(self.examples, rows, has[:, 0] & ~has[:, 1], chance)
        return _Found(f"{self.names[a]}_implies_{self.names[b]}", "implies({})", [a, b], evidence)

    def _cliques(self, implied: "nx.DiGraph[int]") -> Iterator[list[int]]:
        """Sets of attributes that exclude each other, bar pairs whose generalisations do."""
        apart = nx.Graph(self._rare(self.both, self.share))
        above = {slot: {slot, *nx.descendants(implied, slot)} for slot in apart}
        # Of attributes that imply each other, the first stands for the others.
        wider = {a: {b for b in above[a] if b <= a or a not in above.get(b, ())} for a in apart}
        todo = nx.Graph(
            (a, b)
            for a, b in apart.edges
            if sum(apart.has_edge(x, y) for x in wider[a] for y in wider[b]) == 1
        )
        for a, b in sorted(todo.edges, key=lambda pair: -self.share[list(pair)].prod()):
            if not todo.has_edge(a, b):
                continue
            clique = [a, b]
            for other in sorted(nx.common_neighbors(todo, a, b), key=lambda c: -self.share[c]):
                if all(todo.has_edge(other, member) for member in clique):
                    clique.append(other)
            todo.remove_edges_from((x, y) for x in clique for y in clique)
            yield sorted(clique)

    def _exclusion(self, slots: list[int]) -> _Found:
        """`exactly` one of the attributes if rows with none are as rare, or else `at_most` one."""
        rows, has = self._known(slots)
        counts, shares = has.sum(axis=1), self.share[slots]
        none = np.prod(1 - shares)
        one = none * np.sum(shares / np.maximum(1 - shares, 1e-9))
        names = [self.names[slot] for slot in slots]
        name = "_or_".join(names if len(names) < 4 else [*names[:2], "others"])
        if np.mean(counts == 0) <= np.mean(counts > 1) + 0.02 * none:
            evidence = Evidence(self.examples, rows, counts != 1, np.full(len(rows), 1 - one))
            return _Found(name, "exactly(1, [{}])", slots, evidence)
        chance = (counts > 0) * (1 - one / (1 - none))
        evidence = Evidence(self.examples, rows, counts > 1, chance)
        return _Found(name, "at_most(1, [{}])", slots, evidence)

    def _known(self, slots: list[int]) -> tuple[Array, Array]:
        codes = self.codes[:, slots]
        rows = np.flatnonzero((codes >= 0).all(axis=1))
        return rows, codes[rows] == 1

"""Which classes of two heads occur together: a hierarchy, or a table."""

from collections.abc import Iterator
from functools import partial, reduce
from itertools import combinations, pairwise, starmap
from math import prod

import networkx as nx
import numpy as np

from neurometa.knowledge.heads import Head
from neurometa.suggestion.evidence import Draft, Examples, Proposal
from neurometa.suggestion.relation import STRAY_SHARES, Relation, Side
from neurometa.support.arrays import Array

# Rules that form a ring must be solved over all their heads' classes at once.
_RING_LABELLINGS = 100_000


def proposals(examples: Examples, tied: "nx.Graph[str]") -> Iterator[Proposal]:
    """The strongest first, and none that follows from the others. `tied` gains their edges."""
    tied.add_nodes_from(head.name for head in examples.choices)
    relations = [
        _relation(examples, *sorted(heads, key=_fineness, reverse=True))
        for heads in combinations(examples.choices, 2)
        if any(head.kind == "scored" for head in heads)
    ]
    found = [(each, *each.best()) for each in relations]
    for relation, share, evidence in sorted(found, key=lambda each: -each[2].gain):
        pairs = relation.pairs(share)
        if evidence.convinces(len(found) * len(STRAY_SHARES)) and _adds_to(tied, relation, pairs):
            first, second = relation.first.head, relation.second.head
            tied.add_edge(first.name, second.name, first=first.name, pairs=pairs)
            draft = _as_hierarchy(examples, first, second, pairs) or relation.draft(pairs)
            name = f"{first.name}_fits_{second.name}"
            yield Proposal.of(name, draft, evidence, partial(relation.draft_from, share))


def _fineness(head: Head) -> tuple[bool, int]:
    """A known fact narrows a label, and a fine label a coarse one."""
    return head.kind == "given", len(head.classes)


def _relation(examples: Examples, first: Head, second: Head) -> Relation:
    rows = np.flatnonzero((examples.codes(first) >= 0) & (examples.codes(second) >= 0))
    sides = (Side(h.name, h.name, h, examples.codes(h)[rows]) for h in (first, second))
    name = examples.new_name(f"{first.name}_with_{second.name}")
    return Relation(examples, rows, next(sides), next(sides), name)


def _adds_to(tied: "nx.Graph[str]", relation: Relation, pairs: Array) -> bool:
    """Whether the rules so far leave room for pairs that this one forbids."""
    first, second, heads = relation.first.head, relation.second.head, relation.examples.heads
    if not nx.has_path(tied, first.name, second.name):
        return bool(len(pairs))
    path = nx.shortest_path(tied, first.name, second.name)
    ring = nx.node_connected_component(tied, first.name)
    if prod(len(heads[name].classes) for name in ring) > _RING_LABELLINGS:
        return False

    def step(here: str, there: str) -> Array:
        edge = tied.edges[here, there]
        if edge["first"] == here:
            return _allowed(edge["pairs"], heads[here], heads[there])
        return step(there, here).T

    reached = reduce(np.matmul, starmap(step, pairwise(path)))
    news = reached & ~_allowed(pairs, first, second)
    return bool(news.sum() > 0.1 * reached.sum())


def _allowed(pairs: Array, first: Head, second: Head) -> Array:
    allowed = np.ones((len(first.classes), len(second.classes)), dtype=bool)
    allowed[pairs[:, 0]] = False
    allowed[pairs[:, 0], pairs[:, 1]] = True
    return allowed


def _as_hierarchy(examples: Examples, fine: Head, coarse: Head, pairs: Array) -> Draft | None:
    """If each fine class has one parent, and each name says which head it belongs to."""
    knowledge = examples.predictions.knowledge
    if (knowledge and knowledge.hierarchy) or examples.is_open(fine) or examples.is_open(coarse):
        return None
    children, parents = (len(np.unique(column)) for column in pairs.T)
    if not len(pairs) == children == len(fine.classes) > parents == len(coarse.classes):
        return None
    for head in (fine, coarse):
        others = [c for other in examples.choices if other is not head for c in other.classes]
        # A hierarchy takes "7" for 7, and Python takes True for 1.
        if {*head.classes, *map(str, head.classes)} & {*others, *map(str, others)}:
            return None
    edges = tuple((fine.classes[a], coarse.classes[b]) for a, b in pairs.tolist())
    return Draft(f"is_a({fine.name}, {coarse.name})", edges=edges)

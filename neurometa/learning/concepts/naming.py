"""Naming a concept after the entity of a knowledge graph that has the same relations."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from neurometa.errors import InputError
from neurometa.learning.concepts.space import Relation

_LEAST_OVERLAP = 0.5


def entities(graph: Any, kinds: Collection[str]) -> dict[Any, set[Relation]]:
    """Each node's edges of these kinds, as text, with "{new}" for the node itself."""
    if not hasattr(graph, "to_directed"):
        raise InputError(f"Expected a networkx graph, not {graph!r}.")
    result = defaultdict(set)
    for subject, thing, relation in graph.to_directed(as_view=True).edges(data="relation"):
        if relation is None:
            raise InputError(f"The graph's edge {(subject, thing)} has no `relation` attribute.")
        if str(relation) in kinds:
            result[subject].add(("{new}", str(relation), str(thing)))
            result[thing].add((str(subject), str(relation), "{new}"))
    return result


def best_match(
    relations: set[Relation], known: dict[Any, set[Relation]], taken: Collection[Any]
) -> Any:
    """The entity of greatest Jaccard overlap. None if that is under a half, or is a tie."""
    excluded = set(map(str, taken))
    overlaps = {
        node: len(relations & own) / len(relations | own)
        for node, own in known.items()
        if str(node) not in excluded
    }
    highest = max([_LEAST_OVERLAP, *overlaps.values()])
    best = [node for node, overlap in overlaps.items() if overlap == highest]
    return best[0] if len(best) == 1 else None

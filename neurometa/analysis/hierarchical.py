"""Metrics that give partial credit by a hierarchy, and so can judge backing off.

Each scores an answer, which is a class or an ancestor, against the truth. Where the truth is only
known at an ancestor, an answer below it is scored as that ancestor.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from neurometa.core.outcome import Outcome
from neurometa.core.truth import Truth
from neurometa.errors import InputError
from neurometa.knowledge import Head, Hierarchy
from neurometa.knowledge.heads import ClassValue
from neurometa.proof.correctness import scored_heads
from neurometa.proof.metrics import RowMetric, RowScores
from neurometa.support.arrays import Array, flat
from neurometa.support.options import require_amount, require_choice


class _NodeMetric(RowMetric):
    """The mean over slots, in one head or in every head whose classes are in the hierarchy."""

    sees_status: ClassVar[bool] = True

    @abstractmethod
    def score(self, hierarchy: Hierarchy, true: ClassValue, answer: ClassValue | None) -> float:
        """What one answer earns. It is None for a row that is not accepted."""

    def rows(self, outcome: Outcome, truth: Truth) -> RowScores:
        hierarchy = outcome.hierarchy
        if hierarchy is None:
            raise InputError(f"`{self}` needs predictions whose knowledge has a hierarchy.")
        heads = [truth.heads[name] for name in scored_heads(outcome, truth, self.head)]
        placed = [head for head in heads if any(value in hierarchy for value in head.classes)]
        totals, slots = np.zeros((2, len(outcome)))
        for head in placed or heads:
            true = _nodes(head, truth.codes[head.name], truth.general.get(head.name))
            answers = _nodes(head, outcome.codes_of(head.name), outcome.nodes.get(head.name))
            answers[~outcome.accepted] = None
            is_known = true != None  # noqa: E711
            is_vague = flat(truth.codes[head.name]) < 0
            cases = list(
                zip(*(a[is_known].tolist() for a in (true, answers, is_vague)), strict=True)
            )
            by_case = {case: self._credit(hierarchy, *case) for case in set(cases)}
            scores = np.zeros(true.shape)
            scores[is_known] = [by_case[case] for case in cases]
            totals += scores.sum(axis=1)
            slots += is_known.sum(axis=1)
        return RowScores(totals / np.maximum(slots, 1), slots)

    def _credit(
        self, hierarchy: Hierarchy, true: ClassValue, answer: ClassValue | None, is_vague: bool
    ) -> float:
        if is_vague and answer is not None and hierarchy.is_a(answer, true):
            answer = true
        return self.score(hierarchy, true, answer)

    def _named(self, name: str) -> str:
        return f"{name}:{self.head}" if self.head else name


@dataclass(frozen=True)
class HierarchicalScore(_NodeMetric):
    """A metric that gives partial credit for an answer near the truth in the hierarchy.

    The overlap between the answer's ancestors and the truth's, each including itself. Precision is
    the share of the answer's that are the truth's, and recall the reverse. Nodes above every leaf
    say nothing and are left out: answering one, like abstaining, scores 0.

    Examples:
        >>> corrector = nm.Corrector(metric=nm.analysis.HierarchicalScore("precision"))
    """

    kind: Literal["precision", "recall", "f1"] = "f1"
    head: str | None = None

    def __post_init__(self) -> None:
        require_choice("kind of score", self.kind, ("precision", "recall", "f1"))

    def score(self, hierarchy: Hierarchy, true: ClassValue, answer: ClassValue | None) -> float:
        if answer is None:
            return 0.0
        said, actual = (
            {node for node in hierarchy.ancestors(each) if hierarchy.information(node) > 0}
            for each in (answer, true)
        )
        sizes = {"precision": len(said), "recall": len(actual), "f1": (len(said) + len(actual)) / 2}
        return len(said & actual) / max(sizes[self.kind], 0.5)

    def __str__(self) -> str:
        return self._named(f"hierarchical {self.kind}")


@dataclass(frozen=True)
class InformationGain(_NodeMetric):
    """A metric that rewards right answers by how specific they are in the hierarchy.

    A right answer earns 1 − log(leaves below it) / log(all leaves): 1 at a leaf, 0 at the root. A
    wrong answer costs `wrong`, and abstaining earns nothing.

    Examples:
        >>> corrector = nm.Corrector(metric=nm.analysis.InformationGain(wrong=5))
    """

    wrong: float = 1.0
    head: str | None = None

    def __post_init__(self) -> None:
        require_amount("`wrong`", self.wrong)

    @property
    def span(self) -> float:
        return 1.0 + self.wrong

    def score(self, hierarchy: Hierarchy, true: ClassValue, answer: ClassValue | None) -> float:
        if answer is None:
            return 0.0
        if not hierarchy.is_a(true, answer):
            return -self.wrong
        return hierarchy.information(answer)

    def __str__(self) -> str:
        return self._named("information gain")


@dataclass(frozen=True)
class TreeDistance(_NodeMetric):
    """A metric that charges for the distance from the answer to the truth in the hierarchy.

    Minus the fewest edges from the answer up to a shared ancestor and down to the truth. Distances
    stop at `limit`, which is also that of an abstention or of an unrelated answer.

    Examples:
        >>> corrector = nm.Corrector(metric=nm.analysis.TreeDistance(limit=10))
    """

    limit: int = 20
    head: str | None = None

    def __post_init__(self) -> None:
        if not 0 < self.limit < math.inf:
            raise InputError(f"`limit` must be finite and above 0, not {self.limit!r}.")

    @property
    def span(self) -> float:
        return float(self.limit)

    def score(self, hierarchy: Hierarchy, true: ClassValue, answer: ClassValue | None) -> float:
        import networkx as nx

        if answer is None:
            return -self.limit
        upwards = hierarchy.graph.reverse(copy=False)
        one, other = (
            nx.single_source_shortest_path_length(upwards, hierarchy.node(each))
            for each in (answer, true)
        )
        return -float(min([self.limit, *(one[node] + other[node] for node in one.keys() & other)]))

    def __str__(self) -> str:
        return self._named("−distance")


def _nodes(head: Head, codes: Array, ancestors: Array | None) -> Array:
    """(rows, slots) objects: the ancestor where there is one, else the class, else None."""
    nodes = np.array([*head.classes, None], dtype=object)[np.maximum(flat(codes), -1)]
    if ancestors is None:
        return np.asarray(nodes)
    return np.where(flat(ancestors) == None, nodes, flat(ancestors))  # noqa: E711

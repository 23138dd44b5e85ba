"""What holds across the rows of a scene: one class, few changes, some changes only, no repeats."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import networkx as nx
import numpy as np

from neurometa.core.scenes import Scenes
from neurometa.knowledge.heads import Head
from neurometa.suggestion.evidence import MOST_BREAKS, Draft, Evidence, Examples, Proposal
from neurometa.suggestion.relation import STRAY_SHARES, Relation, Side
from neurometa.support.arrays import Array


def proposals(examples: Examples, tied: "nx.Graph[str]") -> Iterator[Proposal]:
    """Of heads that rules already tie, only the finest: the states of several would multiply."""
    if (scenes := examples.predictions.by_scene) is None:
        return
    heads = [head for head in examples.choices if head.kind == "scored"]
    tried = len(heads) * (3 + len(STRAY_SHARES))
    for head in heads:
        others = nx.node_connected_component(tied, head.name)
        rivals = [each for each in heads if each.name in others]
        if head is max(rivals, key=lambda each: len(each.classes)):
            yield from _Sequences(examples, scenes, head, tried).proposals(len(others) == 1)


@dataclass(frozen=True, eq=False)
class _Sequences:
    """One head's true labels, scene by scene."""

    examples: Examples
    scenes: Scenes
    head: Head
    tried: int

    def proposals(self, is_alone: bool) -> Iterator[Proposal]:
        if not len(self._steps[0]):
            return
        if same := self._same():
            yield same
        elif is_alone and (distinct := self._distinct()):
            yield distinct
        else:
            steady = self._steady()
            yield from filter(None, [self._transitions(steady is not None), steady])

    def _same(self) -> Proposal | None:
        """It cannot be soft, so it takes many scenes, and no exception."""
        rows = self._known
        scene, codes = self.scenes.numbers[rows], self._codes[rows]
        starts = np.flatnonzero(np.diff(scene, prepend=-1))
        lowest, highest = (each.reduceat(codes, starts) for each in (np.minimum, np.maximum))
        chance = 1 - self._usual[codes[starts]] ** (np.diff(starts, append=len(rows)) - 1)
        evidence = Evidence(self._every_row, rows[starts], lowest != highest, chance)
        if not (evidence.is_certain and evidence.convinces(self.tried)):
            return None
        return Proposal.of(f"one_{self.head.name}", Draft(f"same({self.head.name})"), evidence)

    def _steady(self) -> Proposal | None:
        (rows, before), name = self._steps, self.head.name
        is_changed = self._codes[rows] != before
        evidence = Evidence(self._every_row, rows, is_changed, 1 - self._usual[before])
        if not evidence.convinces(self.tried):
            return None
        draft = Draft(f"{name} == previous({name})")
        return Proposal.of(f"steady_{name}", draft, evidence)._replace(is_hard=False)

    def _transitions(self, only_changes: bool) -> Proposal | None:
        (rows, before), head = self._steps, self.head
        counted = self._codes[rows] != before if only_changes else slice(None)
        relation = Relation(
            self._every_row,
            rows[counted],
            Side(f"previous({head.name})", "from", head, before[counted]),
            Side(head.name, "to", head, self._codes[rows[counted]]),
            self.examples.new_name(f"{head.name}_steps"),
            only_changes,
        )
        share, evidence = relation.best()
        if not evidence.convinces(self.tried):
            return None
        draft, from_rows = (
            relation.draft(relation.pairs(share)),
            partial(relation.draft_from, share),
        )
        proposal = Proposal.of(f"next_{head.name}", draft, evidence, from_rows)
        return proposal._replace(break_chance=evidence.break_chance(among=len(rows)))

    def _distinct(self) -> Proposal | None:
        rows, classes = self._known, len(self.head.classes)
        scene, codes = self.scenes.numbers[rows], self._codes[rows]
        is_repeat = np.ones(len(rows), dtype=bool)
        is_repeat[np.unique(scene * classes + codes, return_index=True)[1]] = False
        starts = np.flatnonzero(np.diff(scene, prepend=-1))
        earlier = np.arange(len(rows)) - np.repeat(starts, np.diff(starts, append=len(rows)))
        chance = 1 - (1 - self._usual[codes]) ** earlier

        def single(among: Array) -> Array:
            """The classes that seldom come twice. A rare one says too little, unless all agree."""
            seen, due = (np.bincount(codes[among], x[among], classes) for x in (is_repeat, chance))
            is_single = seen <= MOST_BREAKS / 2 * due
            return np.asarray(is_single & ((due >= 3) | is_single.all()))

        def judge(old: Array, new: Array) -> tuple[Array, Array]:
            is_bound = single(old)[codes[new]]
            return is_repeat[new] & is_bound, chance[new] * is_bound

        evidence = self._every_row.tested(rows, judge)
        if not evidence.convinces(self.tried):
            return None
        name, is_single = self.head.name, single(np.ones(len(rows), dtype=bool))
        draft = Draft(f"distinct({name})")
        if not is_single.all() or self.examples.is_open(self.head):
            listed = self.examples.new_name(f"{name}_once")
            draft = Draft(
                f"distinct({name}, {listed})", {listed: self.head.values[is_single].tolist()}
            )
        return Proposal.of(f"no_{name}_twice", draft, evidence)

    @cached_property
    def _every_row(self) -> Examples:
        """Here a repeated label is the very thing that is looked for, so each row counts."""
        return Examples(self.examples.predictions, self.examples.truth, self.examples.seed, False)

    @cached_property
    def _codes(self) -> Array:
        return self.examples.codes(self.head)

    @cached_property
    def _known(self) -> Array:
        """The rows that have a true label, in the order of the scenes."""
        return np.asarray(self.scenes.sequence[self._codes[self.scenes.sequence] >= 0])

    @cached_property
    def _usual(self) -> Array:
        codes = self._codes[self._known]
        return np.bincount(codes, minlength=len(self.head.classes)) / len(codes)

    @cached_property
    def _steps(self) -> tuple[Array, Array]:
        """The labelled rows that follow a labelled row, and the code of that one."""
        earlier, later = self.scenes.sequence[:-1], self.scenes.sequence[1:]
        is_step = self.scenes.numbers[earlier] == self.scenes.numbers[later]
        is_step &= (self._codes[earlier] >= 0) & (self._codes[later] >= 0)
        return later[is_step], self._codes[earlier[is_step]]

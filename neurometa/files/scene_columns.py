"""The columns of a table that place its rows in scenes, and blocks that cut no scene."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from neurometa.core.scenes import COLUMN_NAMES, column_for
from neurometa.errors import InputError, suggest
from neurometa.files.blocks import Block
from neurometa.files.sources import Source
from neurometa.knowledge import Knowledge
from neurometa.support.arrays import Array
from neurometa.support.spelling import NOT_A_VALUE, loose, whole

_ROLES = {name: role for role, names in COLUMN_NAMES.items() for name in names}


def is_scene_role(usual: str) -> bool:
    """Whether a key of `columns` is one of the two that this module reads."""
    return loose(usual) in _ROLES


def group_ids(block: Block, column: int) -> Array:
    """An id is the same whether its number was written as an integer or as a float."""

    def meaning(text: str) -> str | None:
        return None if text in NOT_A_VALUE else text if (n := whole(text)) is None else str(n)

    return block.values(column, meaning) if block.is_text else block.keys(column)


class SceneColumns(NamedTuple):
    scenes: int | None
    order: int | None

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        context: Mapping[str, int],
        stated: Mapping[str, str],
        knowledge: Knowledge | None,
    ) -> "SceneColumns":
        """Those that `columns` names, or else those of the context that a rule needs."""
        found: dict[str, int | None] = dict.fromkeys(COLUMN_NAMES)
        if knowledge and knowledge.scene_rules:
            found["scenes"] = column_for("scenes", context)
        positions = {loose(name): column for column, name in enumerate(names)}
        for usual, own in stated.items():
            if is_scene_role(usual):
                if loose(own) not in positions:
                    raise InputError(f"There is no column {own!r}. {suggest(own, names)}")
                found[_ROLES[loose(usual)]] = positions[loose(own)]
        needs_order = knowledge and knowledge.needs_order and found["scenes"] is not None
        if needs_order and found["order"] is None:
            found["order"] = column_for("order", context)
        return cls(**found)

    def read(self, block: Block) -> dict[str, Any]:
        """The keywords `scenes` and `order` of Predictions."""
        return {
            "scenes": None if self.scenes is None else group_ids(block, self.scenes),
            "order": None if self.order is None else block.plain(self.order),
        }

    def blocks(self, source: Source) -> Iterator[Block]:
        """The rows as they stand, cut only where every scene that has begun has ended."""
        if self.scenes is None:
            yield from source.blocks()
            return
        last_rows: dict[Any, int] = {}
        rows = 0
        for block in source.blocks():
            ids = group_ids(block, self.scenes).tolist()
            last_rows.update(zip(ids, range(rows, rows := rows + len(block)), strict=True))
        waiting, start, reach = list[Block](), 0, -1
        for block in source.blocks():
            ids = group_ids(block, self.scenes).tolist()
            # A missing id ends nothing, and is reported when its block is read.
            ends = np.maximum.accumulate([reach, *(last_rows.get(each, -1) for each in ids)])
            cuts = np.flatnonzero(ends[1:] <= start + np.arange(len(block))) + 1
            start, reach = start + len(block), ends[-1]
            if len(cuts) or not rows:
                cut = int(cuts.max(initial=0))
                yield Block.joined([*waiting, _part(block, slice(cut))])
                waiting, block = [], _part(block, slice(cut, None))
            waiting.append(block)


def _part(block: Block, rows: slice) -> Block:
    return Block(block.table[rows], block.places[rows], block.is_text)

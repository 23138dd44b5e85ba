"""Rules across rows on a stream: each row is answered a fixed number of rows after it came."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from neurometa.core.contracts import Reasoner
from neurometa.core.evidence import scenes_of
from neurometa.core.joining import joined
from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions
from neurometa.core.scenes import scene_name
from neurometa.errors import InputError
from neurometa.knowledge import Knowledge
from neurometa.reasoners.scenes.lagged_batch import LaggedBatch, Resumption
from neurometa.reasoners.scenes.scene_batch import Rows
from neurometa.reasoners.scenes.solver import SceneSolver
from neurometa.support.arrays import Array


@dataclass(eq=False, repr=False)
class Live:
    """Takes rows as they come, and gives each its answer once `lag` more of its scene have come.

    Get one from `MostProbable.live` or `Corrector.live`. It holds only `lag` + 1 rows of each open
    scene, and serves one thread.
    """

    _knowledge: Knowledge
    _solver: SceneSolver
    _weigh: Callable[[Predictions], Predictions]
    caller: Callable[[Reasoner, Predictions], Outcome] = lambda step, rows: step.repair(rows)
    """What puts the rows to the reasoner. A corrector adds its own checks here."""
    wrap: Callable[[Reasoner], Reasoner] = lambda step: step
    """Puts the reasoner back inside any wrappers that the stream was got through."""
    _held: Predictions | None = field(default=None, init=False)
    _resumptions: dict[Any, Resumption | None] = field(default_factory=dict, init=False)
    """By scene, for those whose first row held has been answered."""

    def push(self, predictions: Predictions) -> Outcome:
        """Take one or more rows, and answer those that are now due, which may be none.

        Rows without `scenes` are all of one scene. After an error, the stream is as it was.
        """
        new = self._checked(predictions)
        held = joined(self._held, new) if self._held else new
        self._require_order(held, len(new))
        return self._answered(held, new.scenes, self._solver.lag or 0)

    def close(self, scene: Any = None) -> Outcome:
        """End a scene, or by default all, and answer its waiting rows. Its id may be used again."""
        if self._held is None:
            raise InputError("No rows have been pushed, so there is no scene to close.")
        held, ids = self._held, _ids(self._held)
        if scene is not None and scene not in ids.tolist():
            raise InputError(f"Scene {scene!r} is not open.")
        closing = ids if scene is None else ids[ids == scene]
        outcome = self._answered(held, closing, 0)
        self._held = self._held[~np.isin(_ids(self._held), closing)]
        for each in set(closing.tolist()):
            del self._resumptions[each]
        return outcome

    def _answered(self, held: Predictions, scenes: Any, waiting: int) -> Outcome:
        """All but the last `waiting` rows of some scenes, in the order in which they came."""
        positions = np.flatnonzero(np.isin(_ids(held), scenes))
        rows = held if len(positions) == len(held) else held[positions]
        by_scene = scenes_of(rows)
        ids = _ids(rows)[by_scene.sequence[by_scene.starts[:-1]]].tolist()
        step = _Step(self._solver, self._weigh, [self._resumptions.get(each) for each in ids])
        outcome = self.caller(self.wrap(step), rows)

        is_due, is_held = np.zeros(len(rows), dtype=bool), np.ones(len(held), dtype=bool)
        for scene, name in enumerate(ids):
            own, first = by_scene.rows(scene), int(name in self._resumptions)
            if (stop := len(own) - waiting) > first:
                is_due[own[first:stop]], is_held[positions[own[: stop - 1]]] = True, False
                batch = step.batch  # None behind a corrector that is not adopted
                self._resumptions[name] = batch.resumption(scene, stop - first) if batch else None
        self._held = held[is_held]
        return outcome[is_due]

    def _checked(self, predictions: Predictions) -> Predictions:
        if not isinstance(predictions, Predictions):
            raise InputError(f"A stream takes Predictions, not {type(predictions).__name__}.")
        rows = predictions.with_knowledge(self._knowledge)
        for name in rows.text_heads:
            raise InputError(f"A stream takes no text heads: repair {name!r} a row at a time.")
        for name, head in rows.all_heads.items():
            if head.inferred and (name in rows.given or rows.scores(name).has_open_classes):
                raise InputError(
                    f"On a stream, the classes of head {name!r} must be known from the start: "
                    "declare them in the knowledge, or pass `classes=`."
                )
        return rows if rows.scenes is not None else replace(rows, scenes=np.zeros(len(rows), int))

    def _require_order(self, held: Predictions, new: int) -> None:
        """A row may overtake those that wait, but none that has been answered."""
        scenes, ids = scenes_of(held), _ids(held)
        firsts = scenes.sequence[scenes.starts[:-1]]
        for row in firsts[firsts >= len(held) - new]:
            if ids[row] in self._resumptions:
                raise InputError(
                    f"A row of {scene_name(ids, row)} comes too late: by its `order`, it is before "
                    "one that has been answered."
                )


@dataclass(eq=False)
class _Step:
    """The reasoner, for one call on rows whose scenes go on from where they were left."""

    solver: SceneSolver
    weigh: Callable[[Predictions], Predictions]
    resumptions: list[Resumption | None]
    batch: LaggedBatch | None = None

    def repair(
        self, predictions: Predictions, suspect: Mapping[str, Array] | None = None
    ) -> Outcome:
        if not len(predictions):
            return Outcome.unchanged(predictions)
        scenes, solver = scenes_of(predictions), self.solver
        rows = self.weigh(predictions.bare()[scenes.sequence])
        self.batch = LaggedBatch(
            rows, scenes.starts, solver.rows, solver.lag or 0, self.resumptions
        )
        return solver.explained(
            predictions, Rows(*map(scenes.restored, self.batch.repair(suspect)))
        )


def _ids(predictions: Predictions) -> Array:
    assert predictions.scenes is not None
    return predictions.scenes

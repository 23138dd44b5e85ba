"""ActiveLearner: asks for the labels that teach most, and stops when they no longer pay."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from neurometa.control.active.diversity import diverse, points_of
from neurometa.control.active.filling import forced, likely
from neurometa.control.shared.payoff import Payoff
from neurometa.core.contracts import Cue, checked_score, fitted_copy
from neurometa.core.predictions import Predictions, truth_of
from neurometa.core.truth import Picked, Truth
from neurometa.correction.schema import Schema
from neurometa.cues.margin import Margin
from neurometa.errors import InputError, NotFittedError, require_probability
from neurometa.knowledge import Head
from neurometa.knowledge.heads import MISSING, UNDECLARED
from neurometa.support.arrays import Array, flat, to_numpy
from neurometa.support.options import require_count


@dataclass(frozen=True, eq=False)
class Question:
    """Labels wanted for one head. `truth[question.index]` picks them from an array of all."""

    head: str
    rows: Array
    slots: tuple[Array, ...]
    """The place in the head for each of the rows: one array for each axis of its shape."""

    @property
    def index(self) -> tuple[Array, ...]:
        return (self.rows, *self.slots)


@dataclass(eq=False)
class ActiveLearner:
    """Collects labels for a pool of rows, a step at a time. You train the model between steps.

    A step takes the most suspect rows that are not yet labelled, and picks a batch of them that are
    unlike each other. If the pool's knowledge has rules, it asks for one slot of each row at a
    time, the most doubtful first, and fills in whatever the rules then settle. Rules that do not
    compile to a diagram fill in nothing.

    Args:
        cue: What makes a row worth labelling. One that learns is fitted on the labelled rows.
        batch: The rows in a step.
        candidates: How many suspect rows are considered for each that is picked. 1 is no diversity.
        budget: The most labels to ask for.
        price: The accuracy that one label must gain. With it, asking stops when labels do not pay.
        patience: The steps over which that gain is measured.
        min_confidence: Also fill in slots that the rules and the model together make this likely.
            By default only slots that the rules force are filled in, which cannot be wrong.
        known: Labels that the pool has already, masked elsewhere.

    Examples:
        >>> learner = nm.control.ActiveLearner(batch=20, budget=40)
        >>> while learner.step(predictions, lambda question: labels["label"][question.rows]):
        ...     pass  # train on `learner.labels`, and predict the pool again
    """

    cue: Cue = field(default_factory=Margin)
    _: KW_ONLY
    batch: int = 50
    candidates: int = 15
    budget: int | None = None
    price: float | None = None
    patience: int = 4
    min_confidence: float | None = None
    known: Any = field(default=None, repr=False)
    seed: int = 0
    asked: int = field(default=0, init=False)
    filled: int = field(default=0, init=False)
    """How many slots were filled in without asking."""
    stopped: str | None = field(default=None, init=False)
    """Why no more labels are asked for, once that is so."""

    def __post_init__(self) -> None:
        for name in ("batch", "candidates", *(() if self.budget is None else ("budget",))):
            require_count(name, getattr(self, name))
        if self.min_confidence is not None:
            require_probability("min_confidence", self.min_confidence)
        self._payoff = None if self.price is None else Payoff(self.price, self.patience, "labels")
        self._schema: Schema | None = None
        self._codes: dict[str, Array] = {}
        self._settled: dict[str, Array] = {}

    @property
    def labels(self) -> dict[str, Array]:
        """By head, class values for the whole pool, masked where they are not known.

        Until all are known they are marked as no random sample, and earn no certificate.
        """
        if self._schema is None:
            raise NotFittedError("There are no labels before the first `step`.")
        labels = {name: head.decode(self._codes[name]) for name, head in self._schema.heads.items()}
        is_picked = any(map(np.ma.is_masked, labels.values()))
        return {name: Picked(each) if is_picked else each for name, each in labels.items()}

    def step(
        self,
        pool: Predictions,
        ask: Callable[[Question], Any],
        validation: tuple[Predictions, Any] | None = None,
    ) -> bool:
        """Label one more batch. Returns False, and asks nothing, once it has `stopped`.

        Args:
            pool: The latest model's predictions for the whole pool, in the same order each time.
            ask: Returns a class value for each row of a question; None where it cannot tell.
            validation: That model's predictions for some other rows, and their true labels. Without
                them, what labels gain is bounded by how much they change the pool's predictions.
        """
        pool = self._conformed(pool)
        is_open = np.hstack([~flat(each) for each in self._settled.values()])
        open_rows = np.flatnonzero(is_open.any(axis=1))
        self.stopped = self.stopped or self._reason_to_stop(open_rows, validation or (pool, None))
        if self.stopped:
            return False
        rows = self._choose(pool, open_rows)
        if pool.knowledge and pool.knowledge.rules:
            self._ask_in_turn(pool[rows].bare(), rows, ask)
        else:
            for name, head in pool.heads.items():
                places, slots = np.nonzero(~flat(self._settled[name])[rows])
                self._ask(ask, head, rows[places], slots)
        return True

    def _conformed(self, pool: Predictions) -> Predictions:
        if self._schema is None:
            if not isinstance(pool, Predictions):
                raise InputError(f"The pool must be Predictions, not {type(pool).__name__}.")
            known = {} if self.known is None else truth_of(pool, self.known).codes
            for name in pool.heads:
                self._codes[name] = np.array(
                    known.get(name, np.full_like(pool.codes(name), MISSING))
                )
                self._settled[name] = self._codes[name] >= 0
            self._schema = Schema(pool.heads, pool.knowledge, None)
        pool = self._schema.conform(pool)
        if len(pool) != (count := len(next(iter(self._codes.values())))):
            raise InputError(f"The pool had {count:,} rows, and now has {len(pool):,}.")
        return pool

    def _reason_to_stop(self, open_rows: Array, evidence: tuple[Predictions, Any]) -> str | None:
        if not len(open_rows):
            return "every row is labelled"
        if self.asked == self.budget:
            return f"the budget of {self.budget:,} labels is spent"
        return self._payoff.reason_to_stop(self.asked, *evidence) if self._payoff else None

    def _choose(self, pool: Predictions, open_rows: Array) -> Array:
        count = min(
            self.batch, len(open_rows), (self.budget or len(pool) + self.asked) - self.asked
        )
        order = np.random.default_rng([self.seed, self.asked]).permutation(open_rows)
        truth = Truth(pool.heads, self._codes)
        seen = np.flatnonzero(np.hstack([flat(c) >= 0 for c in self._codes.values()]).any(axis=1))
        # With no label yet, the model's doubts say little, and the batch is only made diverse.
        if len(seen):
            scores = checked_score(fitted_copy(self.cue, pool[seen], truth[seen]), pool)
            order = order[np.argsort(-scores[order], kind="stable")]
        order = order[: count * self.candidates]
        return np.asarray(order[diverse(points_of(pool[order]), count, self.seed)])

    def _ask_in_turn(
        self, chosen: Predictions, rows: Array, ask: Callable[[Question], Any]
    ) -> None:
        heads = list(chosen.heads.values())
        starts = np.cumsum([0, *(head.size for head in heads)])
        self._fill(rows, forced(chosen, self._known(rows)))
        probs = likely(chosen, self._known(rows))
        while self.asked != self.budget:
            sureness = np.hstack([np.nan_to_num(probs[head.name]).max(axis=-1) for head in heads])
            is_open = np.hstack([~flat(self._settled[head.name])[rows] for head in heads])
            if not is_open.any():
                break
            slots = np.where(is_open, sureness, np.inf).argmin(axis=1)
            for head, start in zip(heads, starts, strict=False):
                wanted = is_open.any(axis=1) & (start <= slots) & (slots < start + head.size)
                self._ask(ask, head, rows[wanted], slots[wanted] - start)
            self._fill(rows, forced(chosen, self._known(rows)))
            probs = likely(chosen, self._known(rows))
            if (least := self.min_confidence) is not None:
                self._fill(rows, {name: _sure_codes(each, least) for name, each in probs.items()})

    def _ask(self, ask: Callable[[Question], Any], head: Head, rows: Array, slots: Array) -> None:
        affordable = None if self.budget is None else self.budget - self.asked
        rows, slots = rows[:affordable], slots[:affordable]
        if not len(rows):
            return
        question = Question(
            head.name, rows, np.unravel_index(slots, head.shape) if head.shape else ()
        )
        answers = to_numpy(ask(question), "the answers")
        if answers.shape != rows.shape:
            raise InputError(f"Expected {len(rows)} answers, but got shape {answers.shape}.")
        codes = head.lookup(answers)
        is_usable = codes != UNDECLARED
        # The sound answers were paid for, so they are kept even if another is refused.
        flat(self._codes[head.name])[rows[is_usable], slots[is_usable]] = codes[is_usable]
        flat(self._settled[head.name])[rows[is_usable], slots[is_usable]] = True
        self.asked += int(is_usable.sum())
        for place in np.flatnonzero(~is_usable):
            raise InputError(
                f"The answer {answers.tolist()[place]!r} for row {rows[place]}, "
                f"{head.slot_name(slots[place])}, is not one of the head's classes."
            )

    def _known(self, rows: Array) -> dict[str, Array]:
        return {name: flat(codes)[rows] for name, codes in self._codes.items()}

    def _fill(self, rows: Array, found: Mapping[str, Array]) -> None:
        """Take the codes that were found for slots that have none. Negative ones are not found."""
        for name, new in found.items():
            codes = flat(self._codes[name])
            places, slots = np.nonzero((codes[rows] < 0) & (new >= 0))
            codes[rows[places], slots] = new[places, slots]
            flat(self._settled[name])[rows[places], slots] = True
            self.filled += len(places)


def _sure_codes(probs: Array, least: float) -> Array:
    return np.where(probs.max(axis=-1) >= least, probs.argmax(axis=-1), MISSING)

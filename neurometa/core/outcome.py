"""Outcome: the answer for each row, how it came about, and whether to accept it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Final

import numpy as np

from neurometa.core.explanation import Change, Explanation, Note
from neurometa.core.fingerprint import Fingerprint
from neurometa.core.predictions import Predictions, labelled
from neurometa.errors import InputError
from neurometa.knowledge import Hierarchy
from neurometa.knowledge.heads import MISSING
from neurometa.support.arrays import Array, as_rows, flat, to_numpy
from neurometa.support.edits import edits
from neurometa.support.rows import FrozenMap

KEPT: Final = 0
REPAIRED: Final = 1
GENERALISED: Final = 2
ABSTAINED: Final = 3
INFEASIBLE: Final = 4
TIMEOUT: Final = 5
STATUSES: Final = np.array(
    ["kept", "repaired", "generalised", "abstained", "infeasible", "timeout"]
)

ROW_FIELDS = (
    "status",
    "accepted",
    "confidence",
    "valid_mass",
    "fired",
    "score",
    "optimal",
    "confidence_bound",
    "log_valid_mass",
)
"""What a file holds of each row, beside its labels."""

_COLUMNS = ("status_codes", "confidence", "valid_mass", "optimal", "fired", "score")
# Most outcomes have nothing to put in these, and leave them None.
_SPARE_COLUMNS = ("tiny_mass", "least_confidence")


@dataclass(frozen=True, eq=False, repr=False)
class Outcome:
    """One answer per row. Build it with `from_labels`, `from_codes` or `unchanged`."""

    predictions: Predictions
    codes: Mapping[str, Array]
    """Positions in the classes of each scored head, and of any hidden one (−1 where unsolved)."""
    status_codes: Array
    confidence: Array
    """The probability that the returned labels are right. NaN where it is not known exactly."""
    valid_mass: Array
    """The probability, under the scores, that the rules hold. NaN where not known exactly."""
    optimal: Array
    """Whether the labels are proven the best over all slots."""
    fired: Array
    score: Array
    nodes: Mapping[str, Array] = field(default_factory=dict)
    """By head, an object array of the ancestors answered, and None where there is none."""
    hierarchy: Hierarchy | None = None
    """The hierarchy that those ancestors belong to."""
    notes: tuple[Note, ...] = ()
    source: Any = None
    """The corrector that gave this outcome, if one did."""
    fitted_on: Fingerprint | None = None
    """Of the rows that the reasoner behind it learned from, if that is known."""
    tiny_mass: Array | None = None
    """The log of a valid mass that is too small for a float. Read `log_valid_mass`."""
    least_confidence: Array | None = None
    """A lower bound, for the rows whose confidence is NaN. Read `confidence_bound`."""

    @classmethod
    def unchanged(cls, predictions: Predictions) -> "Outcome":
        """The model's own labels and confidence, all kept."""
        return cls.from_codes(predictions, {}, predictions.confidence())

    @classmethod
    def from_codes(
        cls, predictions: Predictions, codes: Mapping[str, Array], confidence: Array | None = None
    ) -> "Outcome":
        """Wrap positions in the heads' classes. Heads left out keep the model's labels."""
        rows = len(predictions)
        complete = {name: predictions.codes(name) for name in predictions.heads} | dict(codes)
        changed = np.zeros(rows, dtype=bool)
        for name in codes.keys() & predictions.heads.keys():
            changed |= flat(codes[name] != predictions.codes(name)).any(axis=1)
        unknown, never = np.full(rows, np.nan), np.zeros(rows, dtype=bool)
        return cls(
            predictions,
            complete,
            changed.astype(np.int8),
            unknown.copy() if confidence is None else confidence,
            valid_mass=unknown,
            optimal=never,
            fired=never.copy(),
            score=unknown.copy(),
            hierarchy=predictions.knowledge.hierarchy if predictions.knowledge else None,
        )

    @classmethod
    def from_labels(
        cls, predictions: Predictions, labels: Any, confidence: Any = None, accepted: Any = None
    ) -> "Outcome":
        """Wrap labels from anywhere. Rows that differ from the model's are `repaired`.

        Heads left out and masked entries keep the model's labels. Rows not `accepted` abstain.
        Integers against named classes are positions in `predictions.heads[head].classes`.
        """
        widened, answers = labelled(replace(predictions, as_stated={}), labels)
        predictions = predictions.with_heads(widened.heads)
        for name in answers.general:
            raise InputError(f"The labels of head {name!r} hold ancestors, not classes.")
        codes = {
            name: np.where(new < 0, predictions.codes(name), new)
            if name in predictions.heads
            else new
            for name, new in answers.codes.items()
        }
        if confidence is not None:
            confidence = _per_row(confidence, "confidence", len(predictions)).astype(np.float64)
            for row in np.flatnonzero((confidence < 0) | (confidence > 1)):
                raise InputError(f"The confidence of row {row} is not between 0 and 1.")
        outcome = cls.from_codes(predictions, codes, confidence)
        if accepted is None:
            return outcome
        return outcome.abstaining(~_per_row(accepted, "accepted", len(predictions)).astype(bool))

    def __len__(self) -> int:
        return len(self.status_codes)

    def __getitem__(self, rows: Any) -> "Outcome":
        index = as_rows(rows, len(self))
        columns: dict[str, Any] = {n: self._column(n)[index] for n in _filled_columns(self)}
        return replace(
            self,
            predictions=self.predictions[index],
            codes={name: codes[index] for name, codes in self.codes.items()},
            nodes={name: nodes[index] for name, nodes in self.nodes.items()},
            notes=tuple(Note(note.rows[index], note.source) for note in self.notes),
            **columns,
        )

    def __repr__(self) -> str:
        counts = np.bincount(self.status_codes, minlength=len(STATUSES))
        parts = [f"{n:,} {status}" for status, n in zip(STATUSES, counts, strict=True) if n]
        return f"Outcome({', '.join(parts) or 'no rows'})"

    @cached_property
    def labels(self) -> Mapping[str, Array]:
        """Declared class values for each scored head, whatever the status."""
        heads = self.predictions.heads
        return FrozenMap({name: head.values.take(self.codes[name]) for name, head in heads.items()})

    @cached_property
    def hidden(self) -> Mapping[str, Array]:
        """Class values for each hidden head, masked where unsolved."""
        heads = [head for head in self.predictions.all_heads.values() if head.kind == "hidden"]
        return FrozenMap({head.name: head.decode(self.codes_of(head.name)) for head in heads})

    @cached_property
    def general(self) -> Mapping[str, Array]:
        """The ancestor answered for each head that backs off, masked where it did not."""
        return FrozenMap(
            {name: np.ma.MaskedArray(n, mask=n == None) for name, n in self.nodes.items()}  # noqa: E711
        )

    @cached_property
    def status(self) -> Array:
        """`kept`, `repaired`, `generalised`, `abstained`, `infeasible` or `timeout`."""
        return np.asarray(STATUSES[self.status_codes])

    @property
    def accepted(self) -> Array:
        return self.status_codes <= GENERALISED

    @property
    def confidence_bound(self) -> Array:
        """A proven lower bound on `confidence`, and equal to it where that is known exactly.

        NaN for a row that has no answer or no probabilities.
        """
        is_unknown = np.isnan(self.confidence)
        return np.where(is_unknown, self._column("least_confidence"), self.confidence)

    @property
    def log_valid_mass(self) -> Array:
        """The logarithm of `valid_mass`, which stays exact where that is too small for a float."""
        tiny = self._column("tiny_mass")
        with np.errstate(divide="ignore"):
            logs = np.log(self.valid_mass)
        return np.where(np.isnan(tiny + logs), logs, tiny)

    def codes_of(self, head: str) -> Array:
        """The codes of a scored or hidden head: −1 throughout if nothing solved it."""
        if head in self.codes:
            return self.codes[head]
        return np.full((len(self), *self.predictions.all_heads[head].shape), MISSING)

    def text(self, head: str | None = None) -> Array:
        """Each row's labels for a head, joined into one string without the pad."""
        declared = self.predictions.head(head)
        if declared.is_text:
            return self.labels[declared.name]
        pieces = ["" if value == declared.pad else str(value) for value in declared.classes]
        codes = flat(self.codes[declared.name])
        if all(len(piece) == 1 for piece in pieces):
            # A row of single characters lies in memory as its string does.
            characters = np.ascontiguousarray(np.array(pieces)[codes])
            return np.asarray(characters.view(f"U{codes.shape[1]}")[:, 0])
        rows = np.array(pieces, dtype=object)[codes]
        return np.array(list(map("".join, rows.tolist())), dtype=str)

    def explain(self, row: int) -> str:
        """Why a row came out as it did, in words."""
        return str(self.explanation(row))

    def explanation(self, row: int) -> Explanation:
        """The same as data: the changes, the broken rules, a conflict and the runner-up."""
        one = self[int(row)]
        general = {
            self.predictions.heads[name].slot_name(slot): node
            for name, nodes in one.nodes.items()
            for slot, node in enumerate(nodes.flat)
            if node is not None
        }
        reasons = tuple(reason for note in self.notes if (reason := note.reason(int(row))))
        return Explanation(str(one.status[0]), _changes(one), general, reasons)

    def abstaining(self, mask: Array, because: str | None = None) -> "Outcome":
        """This outcome, but the accepted rows that `mask` marks abstain. They keep their labels."""
        mask = mask & self.accepted
        notes = self.notes if because is None else (*self.notes, Note.where(mask, because))
        return replace(self, status_codes=np.where(mask, ABSTAINED, self.status_codes), notes=notes)

    def with_heads_of(self, predictions: Predictions) -> "Outcome":
        """This outcome on `predictions`: the same rows, with the classes in any order.

        Classes that were only collected from the model's labels grow by any others answered.
        """
        if predictions is self.predictions:
            return self
        for name in predictions.heads.keys() & self.predictions.heads.keys():
            head = predictions.heads[name]
            if predictions.scores(name).has_open_classes:
                predictions = predictions.with_heads(
                    {name: head.including(self.predictions.heads[name].classes)}
                )
        codes = {}
        renamed = len(predictions.heads) == len(self.predictions.heads) == 1
        for name, head in predictions.heads.items():
            own = self.predictions.head(None if renamed else name)
            answers = self.codes[own.name]
            is_positional = head.inferred and not predictions.scores(name).has_open_classes
            if own.attributes != head.attributes and set(own.attributes) == set(head.attributes):
                answers = answers[:, [own.attributes.index(each) for each in head.attributes]]
            elif own.classes != head.classes and not is_positional:
                answers = head.encode(own.values[answers], "the outcome")
            codes[name] = answers
        hidden = self.codes.keys() & predictions.all_heads.keys() - codes.keys()
        codes |= {name: self.codes[name] for name in hidden}
        return replace(self, predictions=predictions, codes=codes)

    def patched(self, rows: Array, other: "Outcome") -> "Outcome":
        """This outcome with the rows at the positions `rows` replaced by those of `other`."""

        def patch(own: Array, new: Array) -> Any:
            result = own.copy()
            result[rows] = new
            return result

        def nodes_of(outcome: Outcome, name: str) -> Array:
            return outcome.nodes.get(name, np.full(outcome.codes[name].shape, None, dtype=object))

        nowhere, predictions = np.full(len(self), -1), self.predictions
        if other.predictions.heads != predictions.heads:
            other = other.with_heads_of(predictions[rows])
            predictions = predictions.with_heads(other.predictions.heads)
        return replace(
            self,
            predictions=predictions,
            codes={
                name: patch(self.codes_of(name), other.codes_of(name))
                for name in {**self.codes, **other.codes}
            },
            nodes={
                name: patch(nodes_of(self, name), nodes_of(other, name))
                for name in {**self.nodes, **other.nodes}
            },
            hierarchy=other.hierarchy or self.hierarchy,
            notes=(
                *(Note(patch(note.rows, nowhere[rows]), note.source) for note in self.notes),
                *(Note(patch(nowhere, note.rows), note.source) for note in other.notes),
            ),
            **{
                name: patch(self._column(name), other._column(name))
                for name in _filled_columns(self, other)
            },
        )

    def to_records(self) -> list[dict[str, Any]]:
        """One JSON-safe dict per row. What is not known is None."""
        columns: dict[str, list[Any]] = {}
        if self.predictions.ids is not None:
            ids = self.predictions.ids
            columns["id"] = (ids if ids.dtype.kind in "iufU" else ids.astype(str)).tolist()
        for title in ("labels", "hidden", "general"):
            if by_head := {name: array.tolist() for name, array in getattr(self, title).items()}:
                columns[title] = _transposed(by_head)
        for title in ("status", "accepted", "optimal", "fired"):
            columns[title] = getattr(self, title).tolist()
        for title in ("confidence", "confidence_bound", "valid_mass", "log_valid_mass", "score"):
            columns[title] = np.ma.masked_invalid(getattr(self, title)).tolist()
        return _transposed(columns)

    def _column(self, name: str) -> Array:
        column: Array | None = getattr(self, name)
        return np.full(len(self), np.nan) if column is None else column


def _filled_columns(*outcomes: Outcome) -> list[str]:
    spare = (n for n in _SPARE_COLUMNS if any(getattr(each, n) is not None for each in outcomes))
    return [*_COLUMNS, *spare]


def _per_row(data: Any, what: str, rows: int) -> Array:
    array = to_numpy(data, what)
    if array.shape != (rows,):
        raise InputError(f"Expected shape ({rows},) for {what}, but got {array.shape}.")
    return array


def _transposed(columns: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _changes(one: Outcome) -> tuple[Change, ...]:
    changes = []
    for name, head in one.predictions.heads.items():
        scores = one.predictions.scores(name)
        if head.is_text:
            old, new = (str(head.classes[each[0]]) for each in (scores.codes, one.codes[name]))
            if old != new:
                logs = scores.log_confidence(), scores.log_prob(one.codes[name])
                before, after = np.exp(logs).ravel().tolist()
                changes.append(Change(name, old, new, before, after, edits(old, new)))
            continue
        probs = np.exp(scores.log_probs()).reshape(head.size, -1)
        if not scores.has_distribution:
            probs[:] = np.nan
        elif head.attributes:  # as the model gave them, before any threshold
            probs[:, 1] = one.predictions.probs(name)[0]
            probs[:, 0] = 1 - probs[:, 1]
        before, after = scores.codes.ravel(), one.codes[name].ravel()
        for slot in np.flatnonzero(before != after).tolist():
            old, new = before[slot], after[slot]
            labels = head.classes[old], head.classes[new]
            changes.append(Change(head.slot_name(slot), *labels, *probs[slot, [old, new]].tolist()))
    return tuple(changes)

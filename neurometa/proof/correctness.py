"""Which answers are right."""

from typing import NamedTuple

import numpy as np

from neurometa.core.outcome import Outcome
from neurometa.core.truth import Truth
from neurometa.errors import InputError
from neurometa.support.arrays import Array, flat


class Marks(NamedTuple):
    """Two boolean arrays: where an answer is right, and where that can be told at all."""

    right: Array
    known: Array

    def by_row(self) -> "Marks":
        """From (rows, slots) marks: a row is right when every slot that is known is."""
        known = np.asarray(self.known.any(axis=1))
        return Marks(known & (self.right | ~self.known).all(axis=1), known)


def scored_heads(outcome: Outcome, truth: Truth, head: str | None) -> list[str]:
    """The head asked for, or else every head that has both scores and true labels."""
    if head is not None:
        truth.of_head(head)
        return [head]
    heads = [name for name in outcome.predictions.heads if name in truth.codes]
    if not heads:
        raise InputError(f"There are no true labels for any of {list(outcome.predictions.heads)}.")
    return heads


def label_marks(outcome: Outcome, truth: Truth, head: str | None, skip_pad: bool = False) -> Marks:
    """Per slot, whether the label is the true one, whatever the row's status."""
    right, known = [], []
    for name in scored_heads(outcome, truth, head):
        true, pad = flat(truth.codes[name]), truth.heads[name].pad_code
        known.append((true >= 0) & (true != pad) if skip_pad and pad is not None else true >= 0)
        right.append(known[-1] & (flat(outcome.codes_of(name)) == true))
    return Marks(np.hstack(right), np.hstack(known))


def answer_marks(outcome: Outcome, truth: Truth, head: str | None = None) -> Marks:
    """Per row, whether the answer is right, an ancestor of the truth counting as right.

    An answer below a truth that is only known at an ancestor can be neither confirmed nor refuted.
    """
    return slot_answer_marks(outcome, truth, head).by_row()


def slot_answer_marks(outcome: Outcome, truth: Truth, head: str | None) -> Marks:
    """`answer_marks`, for each slot."""
    marks = [_slot_answers(outcome, truth, name) for name in scored_heads(outcome, truth, head)]
    return Marks(*(np.hstack(each) for each in zip(*marks, strict=True)))


def _slot_answers(outcome: Outcome, truth: Truth, name: str) -> Marks:
    right, known = label_marks(outcome, truth, name)
    if outcome.hierarchy is None or (name not in outcome.nodes and name not in truth.general):
        return Marks(right, known)
    absent = np.full(right.shape, None, dtype=object)
    answered = flat(outcome.nodes.get(name, absent))
    actual = flat(truth.general.get(name, absent))
    classes = truth.heads[name].classes
    codes, true_codes = flat(outcome.codes_of(name)), flat(truth.codes[name])
    involves_ancestor = (known & (answered != absent)) | (actual != absent)
    for place in map(tuple, np.argwhere(involves_ancestor)):
        answer = classes[codes[place]] if answered[place] is None else answered[place]
        true = classes[true_codes[place]] if actual[place] is None else actual[place]
        right[place] = outcome.hierarchy.is_a(true, answer)
        known[place] = right[place] or not outcome.hierarchy.is_a(answer, true)
    return Marks(right, known)

"""Whether labelled rows can stand for new ones: the assumptions that can be checked on them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from neurometa.core.fingerprint import Fingerprint
from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions
from neurometa.core.truth import Truth
from neurometa.proof.correctness import Marks
from neurometa.proof.missing import row_difference
from neurometa.proof.splits import units
from neurometa.support.arrays import Array

_VERY_LARGE = 10
# A sampler that pads its last batch repeats a few rows, which does no harm.
_FEW_REPEATS = 0.05


@dataclass(frozen=True, eq=False)
class Sample:
    """All the rows at hand. A test on some of them must allow for what the others show."""

    truth: Truth
    group_sizes: Array
    seen: float = 0.0
    """The share of the rows that whatever answered them was fitted on."""
    caveats: tuple[str, ...] = ()
    """Whatever else is known to be amiss with them."""

    @classmethod
    def of(
        cls, predictions: Predictions, truth: Truth, fitted_on: Iterable[Fingerprint] = ()
    ) -> "Sample":
        seen = max((each.share_of(predictions) for each in fitted_on), default=0.0)
        sizes = np.bincount(units(len(predictions), predictions.groups))
        caveats = _found_in(predictions), _repeated_ids(predictions)
        return cls(truth, sizes, seen, tuple(filter(None, caveats)))

    def with_caveat(self, caveat: str) -> "Sample":
        return replace(self, caveats=(*self.caveats, caveat))

    @property
    def largest_group(self) -> int:
        return int(self.group_sizes.max(initial=1))

    @property
    def flaw(self) -> str | None:
        """Why these rows are no fair test, if they are not."""
        if not self.truth.is_random:
            return (
                "These labels are of rows that were picked for review, and no random sample, so "
                "they prove nothing about other rows. Label rows drawn at random."
            )
        if self.seen:
            return (
                f"About {self.seen:.0%} of these rows were seen when the corrector, or a frozen "
                "part of it, was fitted, so they flatter it and count as no evidence. Test on "
                "new rows."
            )
        return None

    @property
    def uneven_groups(self) -> str | None:
        """What to say where a few very large groups stand in the way of a claim."""
        if self.largest_group <= _VERY_LARGE * self.group_sizes.sum() / len(self.group_sizes):
            return None
        return (
            f"The largest group has {self.largest_group:,} rows, against a mean of "
            f"{self.group_sizes.mean():.1f}. A few such groups could outweigh all the others, so "
            "a claim about rows needs more of them."
        )


def _found_in(predictions: Predictions) -> str | None:
    """A rule fits the rows that suggested it, but may since have been checked by a person."""
    knowledge = predictions.knowledge
    if not (knowledge and knowledge.rules and knowledge.suggested_from):
        return None
    if not Fingerprint.from_text(knowledge.suggested_from).share_of(predictions):
        return None
    return (
        "The rules were suggested from these rows, or some of them. Rules fit the rows that they "
        "have seen better than new ones, so the guarantee does not hold. Test on other rows, or "
        "audit with no rules, which finds them on its tuning rows alone."
    )


def _repeated_ids(predictions: Predictions) -> str | None:
    if predictions.ids is None or predictions.groups is not None:
        return None
    rows, distinct = len(predictions), len(set(predictions.ids.tolist()))
    if rows - distinct <= _FEW_REPEATS * rows:
        return None
    return (
        f"These {rows:,} rows have only {distinct:,} different ids. If rows with one id are copies "
        "or views of one thing, they are not independent and the guarantee does not hold: pass "
        "the ids as `groups` too."
    )


class Labelling(NamedTuple):
    """Which rows count as labelled, and whether they differ from the others."""

    counts: Array
    is_biased: bool
    caveats: tuple[str, ...]


def labelling_of(
    outcome: Outcome, slots: Marks, needs_every_slot: bool, is_of_groups: bool = False
) -> Labelling:
    """A claim about whole rows can only be tested on rows of which every slot is labelled."""
    some = np.asarray(slots.known.any(axis=1))
    counts = np.asarray(slots.known.all(axis=1)) if needs_every_slot else some
    caveats = []
    if partly := int((some & ~counts).sum()):
        caveats.append(
            f"Partly labelled rows ({partly:,} here) cannot show that a whole row is right, "
            f"so the claim rests on the {counts.sum():,} with a label in every slot. The metric "
            "`accuracy` counts single slots, and a head's `pad` fills those that a row lacks."
        )
    known_wrong = np.asarray((slots.known & ~slots.right).any(axis=1))
    if difference := row_difference(outcome, counts, some, known_wrong, is_of_groups):
        caveats.append(
            f"The labelled rows are no random sample: they differ from the {(~counts).sum():,} "
            f"unlabelled ones in {difference}. The claim assumes the worst of the unlabelled rows."
        )
    return Labelling(counts, difference is not None, tuple(caveats))


def labelling_of_scenes(outcome: Outcome, slots: Marks) -> Labelling:
    """For a claim about whole scenes. A missing label takes out a long one more often."""
    scenes, caveats = outcome.predictions.by_scene, tuple[str, ...]()
    assert scenes is not None
    counts = ~scenes.highest(~np.asarray(slots.known.all(axis=1)))
    if partly := len(np.unique(scenes.numbers[slots.known.any(axis=1) & ~counts])):
        caveats = (
            f"Partly labelled scenes ({partly:,} here) cannot show that a whole scene is right, "
            f"so the claim rests on the {len(np.unique(scenes.numbers[counts])):,} with every "
            "label. The metric `exact` counts single rows.",
        )
    found = labelling_of(outcome, Marks(*(m & counts[:, None] for m in slots)), True)
    return found._replace(caveats=(*caveats, *found.caveats))


def labelling_of_slots(known: Array, difference: str) -> Labelling:
    """Where a row's labelled slots are unlike its others, only a wholly labelled row counts."""
    caveat = (
        "The labelled slots are no random sample: they differ from the others of their rows in "
        f"{difference}. The claim assumes the worst of the partly labelled rows. If those slots "
        "do not exist, give the head a `pad`. If they are another head's, name one in the metric."
    )
    return Labelling(np.asarray(known.all(axis=1)), True, (caveat,))


def unlabelled_heads(outcome: Outcome, truth: Truth, head: str | None) -> tuple[str, ...]:
    """A caveat, if a claim that names no head has to leave some out."""
    left_out = [name for name in outcome.predictions.heads if name not in truth.codes]
    if head is not None or not left_out:
        return ()
    return (
        f"The heads {left_out} are unlabelled, so nothing is claimed of them. Name a labelled "
        "head in the metric, as in `exact:HEAD`, or label them too.",
    )

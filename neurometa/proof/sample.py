"""Whether labelled rows can stand for new ones: the assumptions that can be checked on them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neurometa.core.fingerprint import Fingerprint
from neurometa.core.outcome import KEPT, Outcome
from neurometa.core.predictions import Predictions
from neurometa.core.truth import Truth
from neurometa.proof.correctness import Marks
from neurometa.proof.splits import one_of_each, units
from neurometa.support.arrays import Array, flat

# The chance of doubting labels that are missing at random.
_FALSE_ALARM = 0.002
_FEWEST_EXPECTED = 5
_VERY_LARGE = 10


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
        return cls(truth, np.bincount(units(len(predictions), predictions.groups)), seen)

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


class Labelling(NamedTuple):
    """Which rows count as labelled, and whether they differ from the others."""

    counts: Array
    is_biased: bool
    caveats: tuple[str, ...]


def labelling_of(outcome: Outcome, slots: Marks, needs_every_slot: bool) -> Labelling:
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
    if difference := _difference(outcome, counts, some, known_wrong):
        caveats.append(
            f"The labelled rows are no random sample: they differ from the {(~counts).sum():,} "
            f"unlabelled ones in {difference}. The claim assumes the worst of the unlabelled rows."
        )
    return Labelling(counts, difference is not None, tuple(caveats))


def unlabelled_heads(outcome: Outcome, truth: Truth, head: str | None) -> tuple[str, ...]:
    """A caveat, if a claim that names no head has to leave some out."""
    left_out = [name for name in outcome.predictions.heads if name not in truth.codes]
    if head is not None or not left_out:
        return ()
    return (
        f"The heads {left_out} are unlabelled, so nothing is claimed of them. Name a labelled "
        "head in the metric, as in `exact:HEAD`, or label them too.",
    )


def _difference(outcome: Outcome, counts: Array, some: Array, known_wrong: Array) -> str | None:
    """What tells the labelled rows from the others, beyond chance. Takes one row of each group."""
    if counts.all() or not counts.any():
        return None
    from scipy.stats import fisher_exact, ks_2samp

    predictions = outcome.predictions
    rows = one_of_each(units(len(counts), predictions.groups))
    inside, outside = rows[counts[rows]], rows[~counts[rows]]
    if not len(inside) or not len(outside):
        return None

    def spread(values: Array) -> float:
        values = np.nan_to_num(values, nan=-1.0)
        return float(ks_2samp(values[inside], values[outside], method="asymp").pvalue)

    def shares(flags: Array, others: Array, alternative: str = "two-sided") -> float:
        table = [np.bincount(flags[each], minlength=2) for each in (inside, others)]
        return float(fisher_exact(table, alternative).pvalue)

    first_slots = [flat(predictions.codes(name))[:, 0] for name in predictions.heads]
    p_values = {
        "the model's confidence": spread(predictions.confidence()),
        "the final confidence": spread(outcome.confidence),
        "how often they were changed": shares(outcome.status_codes != KEPT, outside),
        "the classes answered": _same_classes(first_slots[0], inside, outside),
        # Missing at random, fewer labels could only show fewer errors.
        "their known errors": shares(known_wrong, outside[some[outside]], "greater"),
    }
    clearest = min(p_values, key=lambda name: np.nan_to_num(p_values[name], nan=1.0))
    return clearest if p_values[clearest] <= _FALSE_ALARM / len(p_values) else None


def _same_classes(codes: Array, inside: Array, outside: Array) -> float:
    """The p-value of the chi-squared test, with the classes that are too rare for it pooled."""
    from scipy.stats import chi2_contingency

    table = np.array([np.bincount(codes[r], minlength=codes.max() + 1) for r in (inside, outside)])
    fewest = _FEWEST_EXPECTED * table.sum() / table.sum(axis=1).min()
    is_rare = table.sum(axis=0) < fewest
    table = np.column_stack([table[:, ~is_rare], table[:, is_rare].sum(axis=1)])
    table = table[:, table.sum(axis=0) >= fewest]
    return float(chi2_contingency(table).pvalue) if table.shape[1] > 1 and table.any(1).all() else 1

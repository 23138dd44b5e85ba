"""When acting on a cue raises a class's precision. After Shakarian, Simari and Bastian 2025.

These are identities on a sample: given counts as `Fraction`s, the results are exact.
"""

from dataclasses import KW_ONLY, dataclass

from neurometa.errors import InputError
from neurometa.proof.comparison import Verdict
from neurometa.support.results import Result, Undefined, ratio

NEVER_PREDICTED = "the class is never predicted"
NEVER_TRUE = "no row is truly of the class"
_UNTESTED = Undefined("these counts allow no test")


@dataclass(frozen=True)
class Tested(Result):
    """Fisher's one-sided tests of a change in precision, with Holm's correction over classes."""

    _: KW_ONLY
    p_rise: float = _UNTESTED
    p_fall: float = _UNTESTED
    verdict: Verdict = "unproven"


@dataclass(frozen=True)
class Withdrawal(Tested):
    """Leaving unanswered the flagged rows among those predicted as one class."""

    predicted: float
    precision: float
    """P"""
    recall: float
    """R"""
    flagged: float
    """s = Pr(cue)"""
    wrong_if_flagged: float
    """c = Pr(wrong | cue)"""
    flagged_if_wrong: float
    """t = Pr(cue | wrong). A useful cue has s ≤ t."""
    flagged_if_right: float
    """u = Pr(cue | right)"""
    precision_change: float
    """s / (1 − s) · (c − (1 − P)), which is positive exactly when c > 1 − P, or t > u."""
    recall_lost: float
    """R · u"""
    f1_rises: bool
    """Exactly when 1 − c < F1 / 2."""


@dataclass(frozen=True)
class Arrival(Tested):
    """Moving rows into one class."""

    predicted: float
    """N, the rows that are already there."""
    precision: float
    """P"""
    moved: float
    """m"""
    moved_precision: float
    """q, the share of the moved rows that truly belong."""
    precision_change: float
    """m / (N + m) · (q − P)"""
    precision_after: float


def withdrawal(
    *, right: float, wrong: float, flagged_right: float, flagged_wrong: float, actual: float
) -> Withdrawal:
    """What leaving a class's flagged rows unanswered does to its precision and recall.

    Args:
        right: The number of rows rightly predicted as the class.
        wrong: The number wrongly predicted as it.
        flagged_right: How many of the right ones are flagged.
        flagged_wrong: How many of the wrong ones are.
        actual: The number of rows truly of the class.

    Returns:
        A record of both figures, and of their changes.

    Examples:
        >>> change = nm.analysis.withdrawal(
        ...     right=80, wrong=20, flagged_right=4, flagged_wrong=10, actual=100
        ... )
    """
    _require_part("flagged_right", flagged_right, "right", right)
    _require_part("flagged_wrong", flagged_wrong, "wrong", wrong)
    _require_part("right", right, "actual", actual)
    predicted, flagged = right + wrong, flagged_right + flagged_wrong
    precision, recall = ratio(right, predicted, NEVER_PREDICTED), ratio(right, actual, NEVER_TRUE)
    s = ratio(flagged, predicted, NEVER_PREDICTED)
    c = ratio(flagged_wrong, flagged, "nothing is flagged")
    t = ratio(flagged_wrong, wrong, "no prediction of the class is wrong")
    u = ratio(flagged_right, right, "no prediction of the class is right")
    if not flagged:
        change = s
    elif flagged == predicted:
        change = Undefined("every prediction of the class is withdrawn")
    else:
        change = s / (1 - s) * (c - wrong / predicted)
    recall_lost = recall * u if right else recall
    f1_rises = bool(flagged and flagged_right * (predicted + actual) < right * flagged)
    return Withdrawal(predicted, precision, recall, s, c, t, u, change, recall_lost, f1_rises)


def arrival(*, predicted: float, right: float, moved: float, moved_right: float) -> Arrival:
    """What moving rows into a class does to its precision.

    Args:
        predicted: The number of rows in the class.
        right: How many of them truly belong.
        moved: The number of rows that move in.
        moved_right: How many of those truly belong.

    Returns:
        A record with the precision before and after.

    Examples:
        >>> change = nm.analysis.arrival(predicted=100, right=80, moved=10, moved_right=9)
    """
    _require_part("right", right, "predicted", predicted)
    _require_part("moved_right", moved_right, "moved", moved)
    precision = ratio(right, predicted, "the class had no other rows")
    q = ratio(moved_right, moved, "no row moves in")
    change = precision
    if predicted:
        change = moved / (predicted + moved) * (q - precision if moved else 0)
    after = ratio(right + moved_right, predicted + moved, NEVER_PREDICTED)
    return Arrival(predicted, precision, moved, q, change, after)


def _require_part(name: str, part: float, whole_name: str, whole: float) -> None:
    if not 0 <= part <= whole:
        raise InputError(f"`{name}` must be between 0 and `{whole_name}` ({whole}), not {part}.")

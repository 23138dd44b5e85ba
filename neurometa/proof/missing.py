"""Whether labels are missing at random: the labelled rows, or slots, against the others."""

from collections.abc import Mapping, Sequence

import numpy as np

from neurometa.core.outcome import KEPT, Outcome
from neurometa.proof.splits import one_of_each, units
from neurometa.support.arrays import Array, flat

# The chance of doubting labels that are missing at random.
_FALSE_ALARM = 0.002
_FEWEST_EXPECTED = 5
_MOST_PAIRED = 100_000


def row_difference(
    outcome: Outcome, counts: Array, some: Array, known_wrong: Array, is_of_groups: bool
) -> str | None:
    """What tells the rows that count as labelled from the others, beyond chance.

    Groups are compared by one row of each, and then each within itself. A claim that `is_of_groups`
    may rest on a few rows of each group, where one about rows needs the same share of each.
    """
    if counts.all() or not counts.any():
        return None
    predictions = outcome.predictions
    unit = units(len(counts), predictions.groups)
    rows = one_of_each(unit)
    inside, outside = rows[counts[rows]], rows[~counts[rows]]
    changed = outcome.status_codes != KEPT
    graded = {
        "the model's confidence": predictions.confidence(),
        "the final confidence": outcome.confidence,
    }
    if len(rows) < len(unit) and not is_of_groups:
        graded["the size of their groups"] = np.bincount(unit)[unit]
        if scenes := predictions.by_scene:
            graded["the length of their scenes"] = scenes.sizes[scenes.numbers]
    answered = flat(predictions.codes(next(iter(predictions.heads))))[:, 0]
    p_values = [(name, _spread(each[inside], each[outside])) for name, each in graded.items()]
    p_values += [
        ("how often they were changed", _shares(changed[inside], changed[outside])),
        ("the classes answered", _same_classes(answered, inside, outside)),
        # Missing at random, fewer labels could only show fewer errors.
        (
            "their known errors",
            _shares(known_wrong[inside], known_wrong[outside[some[outside]]], "greater"),
        ),
    ]
    if len(rows) < len(unit):
        p_values += _within(unit, counts, graded | {"how often they were changed": changed})
    return _clearest(p_values)


def slot_difference(
    outcome: Outcome, heads: Sequence[str], known: Array, changed: Array
) -> str | None:
    """What tells a row's labelled slots from its others, if any of those was changed."""
    rows = known.any(axis=1) & ~known.all(axis=1)
    if not (changed & ~known)[rows].any():
        return None
    predictions, features = outcome.predictions, {"how often they were changed": changed}
    if set(heads) <= predictions.heads.keys():
        scores = [predictions.scores(name) for name in heads]
        features["the classes answered"] = np.hstack([flat(each.codes) for each in scores])
        if all(each.has_confidence for each in scores):
            logs = [flat(each.log_confidence()) for each in scores]
            features["the model's confidence"] = np.hstack(logs)
    unit = units(len(known), predictions.groups)[rows].repeat(known.shape[1])
    of_slots = {name: each[rows].ravel() for name, each in features.items()}
    return _clearest(_within(unit, known[rows].ravel(), of_slots))


def _clearest(p_values: list[tuple[str, float]]) -> str | None:
    name, p_value = min(p_values, key=lambda test: np.nan_to_num(test[1], nan=1.0), default=("", 1))
    return name if p_value * len(p_values) <= _FALSE_ALARM and name else None


def _spread(inside: Array, outside: Array) -> float:
    from scipy.stats import ks_2samp

    if min(len(inside), len(outside)) < 2:
        return 1.0
    values = (np.nan_to_num(each, nan=-1) for each in (inside, outside))
    return float(ks_2samp(*values, method="asymp").pvalue)


def _shares(inside: Array, outside: Array, alternative: str = "two-sided") -> float:
    from scipy.stats import fisher_exact

    table = [np.bincount(each, minlength=2) for each in (inside, outside)]
    return float(fisher_exact(table, alternative).pvalue)


def _same_classes(codes: Array, inside: Array, outside: Array) -> float:
    """The p-value of the chi-squared test, with the classes that are too rare for it pooled."""
    from scipy.stats import chi2_contingency

    if not len(inside) or not len(outside):
        return 1.0
    table = np.array([np.bincount(codes[r], minlength=codes.max() + 1) for r in (inside, outside)])
    fewest = _FEWEST_EXPECTED * table.sum() / table.sum(axis=1).min()
    is_rare = table.sum(axis=0) < fewest
    table = np.column_stack([table[:, ~is_rare], table[:, is_rare].sum(axis=1)])
    table = table[:, table.sum(axis=0) >= fewest]
    return float(chi2_contingency(table).pvalue) if table.shape[1] > 1 and table.any(1).all() else 1


def _within(unit: Array, known: Array, features: Mapping[str, Array]) -> list[tuple[str, float]]:
    """For each feature, a t-test over the units of its mean rank, labelled less unlabelled."""
    from scipy.special import stdtr
    from scipy.stats import rankdata

    items = _balanced(unit, known)
    unit, signs = units(len(items), unit[items]), np.where(known[items], 1, -1)
    pairs, p_values = np.bincount(unit) / 2, []
    for name, values in features.items() if len(pairs) > 1 else ():
        ranks = rankdata(np.nan_to_num(1.0 * values[items], nan=-1))
        gaps = np.bincount(unit, signs * ranks) / pairs
        # A few units may agree exactly by chance, so they vary at least as shuffled items would.
        spread = (ranks - (np.bincount(unit, ranks) / (2 * pairs))[unit]) ** 2
        shuffled = 2 * np.bincount(unit, spread) / (2 * pairs - 1) / pairs
        error = np.sqrt(max(gaps.var(ddof=1), shuffled.mean()) / len(gaps))
        t = abs(gaps.mean()) / error if error else 0.0
        p_values.append((name, float(2 * stdtr(len(gaps) - 1, -t))))
    return p_values


def _balanced(unit: Array, known: Array) -> Array:
    """As many labelled items of each unit as unlabelled, so that chance favours neither side."""
    items = np.random.default_rng(0).permutation(len(unit))[:_MOST_PAIRED]
    side = 2 * unit + known
    items = items[np.argsort(side[items], kind="stable")]
    side = side[items]
    place = np.arange(len(items)) - np.searchsorted(side, side)
    return np.asarray(items[place < np.bincount(side, minlength=2 * unit.max() + 2)[side ^ 1]])

"""Where a model fails: classes, slices and clusters, each confirmed on rows that did not find it.

Among many subsets some look bad by luck. So half of the rows nominate a few, and the other half
test those alone, by Fisher's test with Holm's correction, and give every figure.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from neurometa.analysis.classes import holm
from neurometa.analysis.slices import members
from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions, labelled
from neurometa.core.truth import Truth
from neurometa.errors import require_probability
from neurometa.proof.correctness import answer_marks, scored_heads
from neurometa.proof.splits import one_of_each, split, units
from neurometa.support.arrays import Array, chunks, is_missing
from neurometa.support.results import Result, Table

_KEYS = ("kind", "name")
_FEWEST_UNITS = 40
_NOMINATED = 10
_WORTH_A_TEST = 0.05
_ROWS_FOR_A_VALUE = 50
_ROWS_FOR_A_CLUSTER = 100
_MOST_CLUSTERS = 30
_CLUSTERED_ROWS = 5_000
_EXAMPLES = 4
_CLASSES_NAMED = 3


@dataclass(frozen=True)
class WeakSpot(Result):
    """Some rows on which the model is wrong more often than on the rest."""

    rows: int
    error_rate: float
    error_rate_elsewhere: float
    share_of_errors: float
    p_value: float
    """Adjusted for all that were tested."""
    classes: tuple[str, ...]
    """The commonest true classes among its errors, if a row has one label."""
    examples: tuple[int, ...]
    """The positions of a few of its errors."""


class _Parts(NamedTuple):
    """One way of parting the rows: the number of each row's part, and the names of the parts."""

    kind: str
    part: Array
    names: Sequence[str | None]
    """None for a part that is only the rest."""


def weak_spots(
    predictions: Predictions,
    labels: Any,
    *,
    head: str | None = None,
    delta: float = 0.05,
    seed: int = 0,
) -> Table[WeakSpot]:
    """Find the true classes, slices and clusters of embeddings on which a model errs most.

    Slices are the values of given heads and of context, or the lowest and highest quarter of a
    number. Use it as `weak_spots(predictions, labels).to_frame()`.

    Args:
        predictions: The model's output on rows that it was not trained on.
        labels: The true labels.
        head: The head whose errors count. By default a row is wrong if any of its labels is.
        delta: The chance, at most, that any spot listed is no worse than the other rows.
        seed: Decides which rows find the spots, and which confirm them.

    Returns:
        A `WeakSpot` for each (kind, name), those with the most excess errors first.
    """
    require_probability("delta", delta)
    predictions, truth = labelled(predictions, labels)
    model = Outcome.from_codes(predictions, {})
    right, known = answer_marks(model, truth, head)
    unit, rows = units(len(predictions), predictions.groups), np.flatnonzero(known)
    if len(np.unique(unit[rows])) < _FEWEST_UNITS:
        return Table(
            _KEYS, reason=f"it takes {_FEWEST_UNITS} labelled rows or groups to confirm one"
        )
    finding, confirming = (rows[half] for half in split(len(rows), unit[rows], 0.5, seed))
    # Rows of a group are not independent, so one drawn from each takes the test.
    testing = confirming[one_of_each(unit[confirming], seed)]

    classes = list(_classes(truth, scored_heads(model, truth, head)))
    ways = [*classes, *_slices(predictions, finding), *_clusters(predictions, finding, seed)]
    nominated = _nominated(ways, finding, ~right)
    p_values = holm(np.array([_p_values(way, testing, ~right)[n] for way, n in nominated]))
    spots = {
        (way.kind, way.names[n]): _spot(way.part == n, confirming, ~right, p, classes)
        for (way, n), p in zip(nominated, p_values.tolist(), strict=True)
        if p <= delta
    }
    excess = {key: s.rows * (s.error_rate - s.error_rate_elsewhere) for key, s in spots.items()}
    order = sorted((key for key in spots if excess[key] > 0), key=lambda key: -excess[key])
    return Table(_KEYS, {key: spots[key] for key in order})


def _classes(truth: Truth, heads: list[str]) -> Iterator[_Parts]:
    for name in heads:
        if (codes := truth.codes[name]).ndim == 1 and not truth.heads[name].is_text:
            prefix = f"{name} = " if len(heads) > 1 else ""
            names = [f"{prefix}{each}" for each in truth.heads[name].classes]
            yield _Parts("class", np.where(codes < 0, len(names), codes), [*names, None])


def _slices(predictions: Predictions, finding: Array) -> Iterator[_Parts]:
    most_values = max(len(finding) // _ROWS_FOR_A_VALUE, 12)
    for name, values in {**predictions.given, **predictions.context}.items():
        if not (isinstance(values, np.ndarray) and values.ndim == 1):
            continue
        cells = values[finding].tolist()
        if not all(np.isscalar(cell) or is_missing(cell) for cell in cells):
            continue
        if len(seen := {cell for cell in cells if not is_missing(cell)}) <= most_values:
            found = {v: rows for v, rows in members(values).items() if v in seen or v is None}
            part = np.full(len(values), len(found))
            for number, rows in enumerate(found.values()):
                part[rows] = number
            names = [f"{name} is missing" if v is None else f"{name} = {v}" for v in found]
            yield _Parts("slice", part, [*names, None])
        elif values.dtype.kind in "iuf":
            numbers = np.ma.filled(values.astype(float), np.nan)
            low, high = np.nanquantile(numbers[finding], [0.25, 0.75], method="lower")
            part = np.select([numbers <= low, numbers > high], [0, 1], 2)
            yield _Parts("slice", part, [f"{name} ≤ {low:.6g}", f"{name} > {high:.6g}", None])


def _clusters(predictions: Predictions, finding: Array, seed: int) -> Iterator[_Parts]:
    points = predictions.embeddings
    if not isinstance(points, np.ndarray) or not points.shape[1]:
        return
    from sklearn.cluster import KMeans

    sample = np.random.default_rng(seed).permutation(finding)[:_CLUSTERED_ROWS]
    distinct = np.unique(points[sample].astype(np.float64), axis=0)
    count = min(max(len(sample) // _ROWS_FOR_A_CLUSTER, 4), _MOST_CLUSTERS, len(distinct))
    means = KMeans(count, n_init=1, max_iter=30, random_state=seed).fit(distinct)
    some = chunks(len(points), points.shape[1])
    part = np.concatenate([means.predict(points[rows].astype(np.float64)) for rows in some])
    yield _Parts("cluster", part, [str(number + 1) for number in range(count)])


def _nominated(ways: list[_Parts], rows: Array, wrong: Array) -> list[tuple[_Parts, int]]:
    """Of each kind, the few parts that look the worst on these rows."""
    by_kind: dict[str, list[tuple[float, _Parts, int]]] = {}
    for way in ways:
        p_values = _p_values(way, rows, wrong)
        suspects = (n for n in np.flatnonzero(p_values < _WORTH_A_TEST).tolist() if way.names[n])
        by_kind.setdefault(way.kind, []).extend((p_values[n], way, n) for n in suspects)
    ranked = (sorted(found, key=lambda each: each[0]) for found in by_kind.values())
    return [(way, n) for found in ranked for _, way, n in found[:_NOMINATED]]


def _p_values(way: _Parts, rows: Array, wrong: Array) -> Array:
    """For each part, against its being wrong no more often than the other rows."""
    from scipy.stats import hypergeom

    sizes, errors = (
        np.bincount(way.part[r], None, len(way.names)) for r in (rows, rows[wrong[rows]])
    )
    return np.asarray(hypergeom.sf(errors - 1, len(rows), errors.sum(), sizes))


def _spot(
    inside: Array, rows: Array, wrong: Array, p_value: float, classes: list[_Parts]
) -> WeakSpot:
    own, others = rows[inside[rows]], rows[~inside[rows]]
    errors = own[wrong[own]]
    commonest: list[Any] = []
    for way in classes[:1]:
        counts = np.bincount(way.part[errors])
        order = np.argsort(-counts, kind="stable")[:_CLASSES_NAMED]
        commonest = [way.names[n] for n in order.tolist() if counts[n] and way.names[n]]
    return WeakSpot(
        len(own),
        len(errors) / len(own),
        float(wrong[others].mean()),
        len(errors) / int(wrong[rows].sum()),
        p_value,
        tuple(commonest),
        tuple(errors[:: max(1, len(errors) // _EXAMPLES)][:_EXAMPLES].tolist()),
    )

"""Finding groups of inputs on which a cue fires more often than its false alarms allow."""

import copy
import warnings
from typing import Any

import numpy as np

from neurometa.core.contracts import checked_score, offers
from neurometa.core.predictions import Predictions
from neurometa.errors import NeurometaWarning
from neurometa.support.arrays import Array
from neurometa.thresholds import FalseAlarms

_SIGNIFICANCE = 0.01
# A group is kept if false alarms account for less than this share of it.
_MOST_FALSE = 1 / 3


def novel_groups(
    cue: Any,
    familiar: tuple[Predictions, Array],
    held_out: Predictions,
    stream: Predictions,
    rate: float,
    clusters: int,
    seed: int,
) -> list[Array]:
    """The rows of `stream` in each group. There are none unless the alarms are too many.

    The cue is fitted on `familiar`, and its threshold is set on `held_out`, whose alarms also show
    where in the embedding false ones fall.
    """
    from scipy.stats import fisher_exact
    from sklearn.cluster import KMeans

    if offers(cue, "fit"):
        cue = copy.deepcopy(cue)
        cue.fit(*familiar)
    usual = checked_score(cue, held_out)
    threshold = FalseAlarms(rate).of(usual)
    false = np.flatnonzero(usual > threshold)
    alarms = np.flatnonzero(checked_score(cue, stream) > threshold)
    counts = [[len(alarms), len(stream) - len(alarms)], [len(false), len(held_out) - len(false)]]
    if len(alarms) < clusters or fisher_exact(counts, alternative="greater")[1] > _SIGNIFICANCE:
        return []

    points = np.vstack([stream.embeddings[alarms], held_out.embeddings[false]])
    means = KMeans(clusters, n_init=3, random_state=seed).fit(points[: len(alarms)])
    group, false_group = np.split(means.predict(points), [len(alarms)])
    # One more than were seen, since seeing none is little evidence of there being none.
    expected = (np.bincount(false_group, minlength=clusters) + 1) * len(stream) / len(held_out)
    is_novel = expected < _MOST_FALSE * np.bincount(group, minlength=clusters)
    if not is_novel.any():
        warnings.warn(
            f"{len(alarms):,} of {len(stream):,} inputs are unfamiliar, which is too many, but no "
            "group of them stands clear of the false alarms. Pass more `held_out`, or another cue.",
            NeurometaWarning,
            stacklevel=4,
        )
    return [alarms[group == each] for each in np.flatnonzero(is_novel)]

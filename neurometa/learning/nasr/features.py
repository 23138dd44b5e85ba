"""What NASR's networks read besides the scores: embeddings and columns of the context."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from neurometa.core.predictions import Predictions
from neurometa.errors import InputError, LimitError
from neurometa.support.arrays import Array, flat

MAX_CONTEXT_INPUTS = 1024
# In standard deviations. One wild value must not drown out the scores.
_REACH = 8.0
# Added to each variance in whitening, so that rounding noise is not blown up.
_SHRINKAGE = 1e-3


@dataclass(frozen=True, eq=False)
class Feature:
    """One array that a network reads, and how it was scaled in training."""

    source: str
    """Either "embeddings" or "context.NAME"."""
    head: str | None
    """The head whose slots each have their own values. None if they are the whole row's."""
    categories: Array | None
    """The values of a column of text. Each gets an input, and one that is new gets none."""
    mean: Array
    scale: Array
    """A factor for all the numbers, or a matrix that whitens them."""

    @classmethod
    def fitted(cls, predictions: Predictions, source: str, head: str | None) -> "Feature":
        raw = _raw(predictions, source, head)
        categories = np.unique(raw) if raw.dtype.kind == "U" else None
        size = raw[0].size * (1 if categories is None else len(categories))
        if source != "embeddings" and size > MAX_CONTEXT_INPUTS:
            raise LimitError(
                f"{source} has {size:,} numbers a row or different texts, over the limit of "
                f"{MAX_CONTEXT_INPUTS:,}. Pass it as embeddings."
            )
        feature = cls(source, head, categories, np.zeros(size), np.array(1.0))
        if categories is not None:
            return feature
        numbers = np.concatenate(list(feature._numbers(predictions).swapaxes(0, 1)))
        mean = numbers.mean(axis=0)
        if source != "embeddings":
            return replace(feature, mean=mean, scale=_whitening(numbers - mean))
        # An embedding's axes share a unit, so one that hardly varies stays small.
        return replace(feature, mean=mean, scale=np.array(1 / ((numbers - mean).std() or 1)))

    def of(self, predictions: Predictions) -> Array:
        """(rows, slots, inputs), with one slot if the values are the row's."""
        numbers = self._numbers(predictions)
        if numbers.shape[-1] != len(self.mean):
            raise InputError(
                f"The network was fitted on {len(self.mean):,} numbers from {self.source}, and "
                f"these predictions have {numbers.shape[-1]:,}."
            )
        centred = numbers - self.mean
        scaled = centred @ self.scale if self.scale.ndim else centred * self.scale
        return np.asarray(scaled.clip(-_REACH, _REACH), np.float32)

    def _numbers(self, predictions: Predictions) -> Array:
        raw = _raw(predictions, self.source, self.head)
        if (raw.dtype.kind == "U") != (self.categories is not None):
            was = "numbers" if self.categories is None else "text"
            raise InputError(f"The network was fitted on {was} in {self.source}, unlike this.")
        if self.categories is not None:
            return flat(raw[..., None] == self.categories)[:, None]
        for row in np.flatnonzero(~flat(np.isfinite(raw)).all(axis=1)):
            raise InputError(f"Found NaN or infinity in {self.source}, row {row}.")
        if self.head is None:
            return flat(raw)[:, None].astype(np.float64)
        return raw.reshape(len(raw), predictions.head(self.head).size, raw.shape[-1]).astype(float)


def fitted_features(predictions: Predictions, sources: Iterable[str]) -> tuple[Feature, ...]:
    """A feature for each column of the context, and for each kind of embedding that there is."""
    heads = [name for name in predictions.heads if predictions.slot_embeddings(name) is not None]
    embedded = [None, *heads] if isinstance(predictions.embeddings, np.ndarray) else heads
    return tuple(
        Feature.fitted(predictions, source, head)
        for source in sorted(sources)
        for head in (embedded if source == "embeddings" else [None])
    )


def _whitening(centred: Array) -> Array:
    """So that a small difference of large numbers, such as a box's width, stands out too."""
    spread = centred.std(axis=0)
    spread[spread == 0] = 1
    standard = centred / spread
    variances, axes = np.linalg.eigh(standard.T @ standard / len(standard))
    return np.asarray(axes / np.sqrt(variances + _SHRINKAGE) @ axes.T / spread[:, None])


def _raw(predictions: Predictions, source: str, head: str | None) -> Array:
    if source == "embeddings":
        found = predictions.embeddings if head is None else predictions.slot_embeddings(head)
        if not isinstance(found, np.ndarray):
            whose = "each row" if head is None else f"each slot of head {head!r}"
            raise InputError(f"The network was fitted on embeddings of {whose}: pass those.")
        return found
    found = predictions.context[source.removeprefix("context.")]
    if isinstance(found, np.ndarray) and found.dtype == object:
        found = np.array(found.tolist()) if len(set(map(type, found.flat))) == 1 else found
    if not isinstance(found, np.ndarray) or found.dtype.kind not in "biufU":
        raise InputError(f"A network reads numbers or text, with none missing, unlike {source}.")
    for row in np.flatnonzero(flat(np.ma.getmaskarray(found)).any(axis=1)):
        raise InputError(f"A value is missing in {source}, row {row}.")
    return np.asarray(found)

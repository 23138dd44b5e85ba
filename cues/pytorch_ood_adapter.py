"""Any pytorch-ood detector as a cue."""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from neurometa.core.contracts import require_needs
from neurometa.core.predictions import Predictions
from neurometa.cues.shared.points import ROWS, PointCue, View
from neurometa.cues.shared.slot_cue import chosen_heads, slot_logits
from neurometa.errors import InputError, NotFittedError
from neurometa.support.arrays import Array, chunks, to_numpy
from neurometa.support.options import require_count

# Logits or embeddings handed to the detector at once.
_CELLS = 1 << 20


@dataclass
class PytorchOOD(PointCue[Any]):
    """A `detector` from pytorch-ood (Kirchheim et al. 2022), in which higher is more suspect.

    One that works on logits or on features reads them from the predictions, and needs no model:
    `PytorchOOD(EnergyBased(None))`. It scores each slot, and a row scores as its worst. Any other,
    such as ODIN, runs its own model on the context named by `inputs`, `batch_size` rows at a time.

    `fit` fits copies of the detector. Without `fit` it is used as it is. One that lets the other
    rows of a batch sway a score, as OpenMax does, is called a row at a time.
    """

    detector: Any
    head: str | None = None
    _: KW_ONLY
    inputs: str | None = None
    batch_size: int = 256

    @property
    def needs(self) -> frozenset[str]:
        needs = {"logits": "logits", "features": "embeddings", "inputs": f"context.{self.inputs}"}
        return frozenset({needs[self._source]})

    def fit(self, predictions: Predictions, labels: Any = None) -> Self:
        slots = sum(predictions.head(name).size for name in chosen_heads(predictions, self.head))
        if self._source == "inputs" and self._uses_classes and slots > 1:
            raise InputError(
                f"{type(self.detector).__name__} is fitted on one class for each input: name a "
                "`head` with one slot, or fit the detector yourself and wrap this cue in `Frozen`."
            )
        return super().fit(predictions, labels)

    def score_slots(self, predictions: Predictions) -> dict[str, Array]:
        if self.models_ is not None:
            return super().score_slots(predictions)
        require_needs(self, predictions)
        from pytorch_ood.api import RequiresFittingException

        try:
            return self._by_slot(predictions, lambda view: self._run(self.detector, view.points))
        except RequiresFittingException as error:
            raise NotFittedError("PytorchOOD must be fitted before it is used.") from error

    @property
    def _source(self) -> str:
        if isinstance(self.detector, type) or not hasattr(self.detector, "requires_fit"):
            raise InputError(f"Expected a pytorch-ood detector, not {self.detector!r}.")
        if self.inputs is not None:
            return "inputs"
        for source in ("logits", "features"):
            if hasattr(self.detector, f"predict_{source}"):
                return source
        raise InputError(
            f"{type(self.detector).__name__} runs a model on its inputs. Put those in the "
            "context, and pass its name as `inputs`."
        )

    @property
    def _uses_classes(self) -> bool:
        return bool(self.detector.requires_fit)

    def _views(self, predictions: Predictions) -> Iterator[View]:
        if self._source == "features":
            yield from super()._views(predictions)
            return
        for name in chosen_heads(predictions, self.head):
            scores = predictions.scores(name)
            if self.inputs is not None:
                yield View(ROWS, name, slice(None), predictions.context[self.inputs])
                continue
            if self.models_ is not None and self._uses_classes and not scores.head.attributes:
                scores = scores.conformed(self.heads_[name])
            yield View(name, name, slice(None), slot_logits(scores))

    def _fit(self, points: Any, codes: Array) -> Any:
        import torch
        from pytorch_ood.detector import Mahalanobis

        if not self.detector.requires_fit:
            return self.detector
        detector = copy.deepcopy(self.detector)
        if isinstance(detector, Mahalanobis):
            # It cannot skip a class, and does not care which is which.
            codes = np.unique(codes, return_inverse=True)[1]
        classes = torch.tensor(codes, dtype=torch.long)
        try:
            if self.inputs is None:
                getattr(detector, f"fit_{self._source}")(_tensor(points), classes)
            else:
                detector.fit(_loader(points, classes, self.batch_size))
        except (AssertionError, ValueError) as error:
            raise InputError(
                f"{type(detector).__name__} cannot be fitted on these {len(points):,} points of "
                f"{len(np.unique(codes))} classes: {str(error) or 'it may need every class'}."
            ) from error
        return detector

    def _score(self, model: Any, points: Any, codes: Array) -> Array:
        return self._run(model, points)

    def _run(self, detector: Any, points: Any) -> Array:
        if self.inputs is None:
            predict = getattr(detector, f"predict_{self._source}")
            parts = chunks(len(points), points.shape[1], _CELLS)
            return np.concatenate([_as_if_alone(predict, points[rows]) for rows in parts])
        batches = _loader(points, np.zeros(len(points)), self.batch_size)
        return _joined(detector.predict(batch) for batch, _ in batches)


def _as_if_alone(predict: Callable[[Any], Any], points: Array) -> Array:
    """The rows' scores together or, if a few score otherwise on their own, one at a time."""

    def alone(rows: Iterable[int]) -> Array:
        return _joined(predict(_tensor(points[[row]])) for row in rows)

    together = _joined([predict(_tensor(points))])
    if len(points) == 1:
        return together
    probes = np.argsort(together)[[0, len(points) // 2, -1]]
    slack = 1e-5 * np.abs(together[probes]).max()
    if np.allclose(alone(probes), together[probes], rtol=1e-4, atol=slack, equal_nan=True):
        return together
    return alone(range(len(points)))


def _joined(scores: Iterable[Any]) -> Array:
    return np.concatenate([to_numpy(each, "the detector's scores").ravel() for each in scores])


def _tensor(values: Array) -> Any:
    """A copy in the precision that detectors are written for."""
    import torch

    return torch.from_numpy(np.array(values, dtype=np.float32))


def _loader(inputs: Any, classes: Any, batch_size: int) -> Any:
    """Batches of (inputs, classes). A dataset's (input, label) pairs give up their input."""
    import torch
    from torch.utils.data import DataLoader

    require_count("batch_size", batch_size)

    def batch(rows: list[int]) -> tuple[Any, Any]:
        items = [inputs[row] for row in rows]
        items = [item[0] if isinstance(item, tuple) else item for item in items]
        tensors = [item if torch.is_tensor(item) else torch.tensor(item) for item in items]
        return torch.stack(tensors), classes[rows]

    positions: Any = range(len(inputs))
    return DataLoader(positions, batch_size, collate_fn=batch)

"""Mode: one way of answering a row, and what that costs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from neurometa.core.contracts import Cue, Reasoner, checked_repair, checked_score, offers
from neurometa.core.outcome import REPAIRED, Outcome
from neurometa.core.predictions import Predictions
from neurometa.correction.schema import Schema
from neurometa.errors import InputError, suggest
from neurometa.support.arrays import Array
from neurometa.support.options import require_amount
from neurometa.support.rows import LazyRows

INPUTS = "inputs"
"""The context in which reasoners find the rows' inputs."""


@dataclass(frozen=True)
class Mode:
    """A model, a service, a person or a reasoner. It is a reasoner itself, so a Corrector takes it.

    Args:
        run: A function from some rows of the inputs to their Predictions, or a reasoner.
        cost: What one row costs, in a unit that all the modes share. None measures seconds.
        reads: For a reasoner, the mode whose predictions it repairs. By default, the first model.
        cues: Scored on the predictions, to help the controller judge this mode's answers.

    Examples:
        >>> large = nm.control.Mode(lambda rows: predictions[rows], cost=10)
    """

    run: Callable[[Any], Predictions] | Reasoner
    cost: float | None = None
    _: KW_ONLY
    reads: str | None = None
    cues: Sequence[Cue] = ()

    def __post_init__(self) -> None:
        if isinstance(self.run, type) or not (self.is_reasoner or callable(self.run)):
            raise InputError(f"A mode runs a function or a reasoner, not {self.run!r}.")
        require_cues(self.cues)
        if self.cost is not None:
            require_amount("A mode's cost", self.cost)
        if self.reads is not None and not self.is_reasoner:
            raise InputError("Only a reasoner `reads` another mode. A model reads the inputs.")

    @property
    def is_reasoner(self) -> bool:
        return offers(self.run, "repair")

    def predict(self, inputs: Any, name: str | None = None) -> Predictions:
        """Run the model, and check what it returns. An error calls the mode by `name`."""
        assert callable(self.run)
        result: object = self.run(inputs)
        source = "A mode" if name is None else f"Mode {name!r}"
        if not isinstance(result, Predictions):
            raise InputError(
                f"{source} returned {type(result).__name__}, not Predictions: wrap it with "
                "`Predictions.from_logits`, `from_probs` or `from_labels`."
            )
        if len(result) != len(inputs):
            raise InputError(f"{source} answered {len(result):,} of {len(inputs):,} rows.")
        return result

    def repair(
        self, predictions: Predictions, suspect: Mapping[str, Array] | None = None
    ) -> Outcome:
        """This mode's labels for the rows. A model reads `predictions.context["inputs"]`."""
        if isinstance(self.run, Reasoner):
            return checked_repair(self.run, predictions, suspect)
        if INPUTS not in predictions.context:
            raise InputError(f"A model needs the rows' inputs: pass `context={{{INPUTS!r}: ...}}`.")
        if not len(predictions):
            return Outcome.unchanged(predictions)
        inputs = take(predictions.context[INPUTS], np.arange(len(predictions)))
        own = Schema(predictions.heads, predictions.knowledge, None).conform(self.predict(inputs))
        return Outcome.from_labels(predictions, own.labels, own.confidence())


def checked_modes(modes: Mapping[str, Mode]) -> dict[str, Mode]:
    """The modes, models first, with the model that each reasoner reads filled in."""
    if not isinstance(modes, Mapping) or not all(isinstance(m, Mode) for m in modes.values()):
        raise InputError("`modes` must map names to `Mode(run, cost)` objects.")
    checked = {name: mode for name, mode in modes.items() if not mode.is_reasoner}
    models = list(checked)
    if not models:
        raise InputError("At least one mode must be a model: a function of the inputs.")
    for name, mode in modes.items():
        if mode.is_reasoner:
            reads = mode.reads or models[0]
            if reads not in models:
                raise InputError(
                    f"Mode {name!r} reads {reads!r}, which is no model. {suggest(reads, models)}"
                )
            checked[name] = replace(mode, reads=reads)
    return checked


def require_cues(cues: object) -> None:
    if not isinstance(cues, Sequence):
        raise InputError(f"`cues` must be a list of cues, not {cues!r}.")


def take(inputs: Any, rows: Array) -> Any:
    """Some rows of an array, a tensor, a DataFrame or Predictions; of anything else, as a list."""
    if isinstance(inputs, Mapping):
        raise InputError(
            "The inputs must be rows, not a dict: pass an array, a DataFrame or a list of rows."
        )
    if isinstance(inputs, LazyRows):
        return take(inputs.source, inputs.positions[rows])
    if hasattr(inputs, "iloc"):
        return inputs.iloc[rows]
    if hasattr(inputs, "shape") or isinstance(inputs, Predictions):
        return inputs[rows]
    return [inputs[row] for row in rows.tolist()]


def signals_of(outcome: Outcome, cue_scores: Sequence[Array]) -> Array:
    """(rows, signals): the confidence (−1 if there is none), the status, and the cues' scores."""
    status = np.minimum(outcome.status_codes, REPAIRED) + ~outcome.accepted
    return np.column_stack([np.nan_to_num(outcome.confidence, nan=-1), status, *cue_scores])


def cue_scores(mode: Mode, predictions: Predictions) -> list[Array]:
    return [checked_score(cue, predictions) for cue in mode.cues]

"""What a corrector was fitted on, so that it can refuse anything else."""

from collections.abc import Mapping
from dataclasses import dataclass

from neurometa.core.predictions import Predictions, require_predictions
from neurometa.errors import InputError
from neurometa.knowledge import Head, Knowledge


@dataclass(frozen=True)
class Schema:
    heads: Mapping[str, Head]
    knowledge: Knowledge | None
    model_id: str | None

    @classmethod
    def of(cls, predictions: Predictions) -> "Schema":
        heads = {name: head.without_strings for name, head in predictions.heads.items()}
        return cls(heads, predictions.knowledge, predictions.model_id)

    def conform(self, predictions: Predictions) -> Predictions:
        """The predictions with their classes in the fitted order, or an error if they differ."""
        require_predictions(predictions, "A corrector")
        if self.model_id and predictions.model_id and self.model_id != predictions.model_id:
            raise InputError(
                f"This corrector was fitted for the model_id {self.model_id!r}, not "
                f"{predictions.model_id!r}. Its verdict does not carry over: audit or fit it again."
            )
        predictions = predictions.with_knowledge(self.knowledge)
        if predictions.heads.items() == self.heads.items():
            return predictions
        if predictions.heads.keys() != self.heads.keys():
            raise InputError(
                f"This corrector was fitted on the heads {list(self.heads)}, "
                f"not {list(predictions.heads)}."
            )
        differing = {
            name: _expected(head, predictions)
            for name, head in self.heads.items()
            if head != predictions.heads[name]
        }
        return predictions.with_heads(differing)


def _expected(fitted: Head, predictions: Predictions) -> Head:
    own = predictions.heads[fitted.name]
    if fitted.is_text and not own.is_text:
        raise InputError(
            f"This corrector was fitted on text for head {own.name!r}: use `Predictions.from_ctc` "
            "or `from_candidates`."
        )
    if own.is_text and fitted.is_text:
        return own
    if not own.inferred:
        return fitted
    if predictions.scores(own.name).has_open_classes:
        # Classes that were only collected from labels may grow as new labels come.
        return fitted.including(own.classes) if fitted.inferred else fitted
    if len(own.classes) == len(fitted.classes) and own.classes != fitted.classes:
        raise InputError(
            f"This corrector was fitted on named classes for head {own.name!r} "
            f"({fitted.classes[0]!r}, …), and these scores name none: pass `classes=`."
        )
    return fitted

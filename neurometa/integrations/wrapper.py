"""A module that runs a model and then its corrector."""

from typing import Any

from torch import nn

from neurometa.core.contracts import joint_needs
from neurometa.core.outcome import Outcome
from neurometa.correction.corrector import Corrector
from neurometa.integrations.batch_columns import columns_of, predictions_of
from neurometa.integrations.detectors import is_detection
from neurometa.integrations.embeddings import Layer
from neurometa.integrations.running import evaluating, signature_of, tapped
from neurometa.integrations.unpacking import Batch, Forms, HeadNames, Layout


class CorrectedModel(nn.Module):
    """Takes what the model takes, and returns the fitted corrector's Outcome.

    The model always runs in evaluation mode and without gradients, as it did under `collect`.
    Give `form`, `heads`, `classes` and `embeddings` as they were given there. By default the
    outputs are logits, in the order of the corrector's classes, and embeddings are read only if
    one of its parts needs them. A `model_id` is checked against the corrector's. CTC frames need
    `classes`, and take `blank`, `probs` and `time_major` too.
    """

    def __init__(
        self,
        model: nn.Module,
        corrector: Corrector,
        *,
        form: Forms = None,
        heads: HeadNames = None,
        classes: Any = None,
        embeddings: Layer = None,
        model_id: str | None = None,
        **ctc: Any,
    ) -> None:
        super().__init__()
        self.model, self.corrector, self.training = model, corrector, model.training
        fitted = corrector.fitted.schema.heads
        if heads is None and len(fitted) > 1 and corrector.knowledge is None:
            heads = list(fitted)
        if classes is None:
            classes = {name: head.classes for name, head in fitted.items() if not head.inferred}
        self._layout = Layout(form, heads, None, corrector.knowledge, ctc | {"classes": classes})
        self._layer = _needs_embeddings(corrector) if embeddings is None else embeddings
        self._options = {"classes": classes, "model_id": model_id}

    def forward(
        self,
        *args: Any,
        given: Any = None,
        context: Any = None,
        **kwargs: Any,
    ) -> Outcome:
        """`given` and `context` go to the predictions, and all else to the model.

        A model may have a parameter of either name, which gets any value but a mapping. Under rules
        across rows, `scenes` and `order` go to the predictions too.
        """
        options = {**self._options, "given": given, "context": context}
        for name in ("given", "context"):
            value = options[name]
            if value is not None and not hasattr(value, "items") and self._takes(name):
                kwargs[name] = options.pop(name)
        if self.corrector.knowledge and self.corrector.knowledge.scene_rules:
            options |= {name: kwargs.pop(name) for name in ("scenes", "order") if name in kwargs}
        model, tap = tapped(self.model, self._layer)
        with evaluating(model), tap.listening():
            output = model(*args, **kwargs)
        batch = (
            Batch((args, kwargs), None, kwargs) if is_detection(output, self._layout) else Batch(())
        )
        columns = tap.added_to(columns_of(self._layout, batch, output, model), tap.take())
        return self.corrector(predictions_of(self._layout, columns, options))

    def _takes(self, name: str) -> bool:
        parameters = signature_of(self.model).parameters.values()
        return any(each.name == name or each.kind is each.VAR_KEYWORD for each in parameters)


def _needs_embeddings(corrector: Corrector) -> bool:
    return "embeddings" in joint_needs(corrector.fitted.policy.parts)

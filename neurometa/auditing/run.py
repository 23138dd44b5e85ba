"""`neurometa.audit`: the way in."""

from dataclasses import replace
from typing import Any

from neurometa.auditing.audit import Audit
from neurometa.auditing.choice import Choice, held_out_share
from neurometa.auditing.report.thumbnails import images_by_row
from neurometa.core.contracts import knowledge_of
from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions, labelled, require_predictions
from neurometa.correction.corrector import Corrector
from neurometa.errors import InputError
from neurometa.knowledge import Knowledge
from neurometa.proof.certificate import Targets
from neurometa.proof.metrics import Metric, parse_metric
from neurometa.proof.sign_test import Per
from neurometa.proof.trial import Terms


def audit(
    predictions: Predictions,
    labels: Any,
    outcome: Outcome | Corrector | None = None,
    *,
    metric: str | Metric | None = None,
    delta: float | None = None,
    knowledge: Knowledge | None = None,
    min_precision: Targets | None = None,
    seed: int = 0,
    images: Any = None,
    per: Per | None = None,
) -> Audit:
    """Test whether a correction helps, against the model's own labels, and find out why.

    Args:
        outcome: What to judge. An outcome, or a fitted corrector, is judged on all the rows, which
            must be new to it. An unfitted corrector is copied and fitted, and with None a cue and
            a reasoner are chosen too: then the figures are of the rows held out from that.
        metric: What must improve. By default "exact", or that of a corrector.
        delta: The chance of error for each side of the interval: 0.05, or that of a corrector.
        knowledge: Rules and heads, if the predictions do not carry them.
        min_precision: A precision to certify for the accepted rows, or one for each class.
        seed: Decides which rows are held out, unless an unfitted corrector does so with its own.
        images: For thumbnails, one for each row: arrays, tensors, PIL images, files or a dataset.
            With boxes, there may instead be one for each scene, looked up by its id.
        per: "group" makes the claim about the typical group. By default "row", or a corrector's.
    """
    _check(predictions, outcome)
    images = images_by_row(images, predictions)
    defaults = outcome if isinstance(outcome, Corrector) else Corrector()
    metric = parse_metric(defaults.metric if metric is None else metric)
    delta = defaults.delta if delta is None else delta
    per = defaults.per if per is None else per
    Terms(metric, delta, min_precision, per=per)  # which checks them
    selection = None
    if isinstance(outcome, Corrector) and outcome.fit_ is not None:
        # An audit is how a corrector is checked on another model, which its calls refuse.
        outcome = outcome(replace(predictions.with_knowledge(knowledge), model_id=None))
    elif not isinstance(outcome, Outcome):
        min_precision = min_precision or defaults.min_precision
        template = replace(
            defaults, metric=metric, delta=delta, min_precision=min_precision, per=per
        )
        knowledge = knowledge or knowledge_of(template.reasoner, template.cue)
        predictions, truth = labelled(predictions.with_knowledge(knowledge), labels)
        if outcome is None:
            template = replace(template, held_out=held_out_share(predictions, truth), seed=seed)
        choice = Choice(predictions, truth, template)
        outcome, selection = (
            choice.without_leaks().automatic() if outcome is None else choice.as_stated()
        )
        predictions, labels = outcome.predictions, truth[selection.held_out]
    return Audit.of(
        predictions,
        labels,
        outcome,
        metric,
        delta,
        knowledge=knowledge,
        selection=selection,
        min_precision=min_precision,
        seed=seed,
        images=images,
        per=per,
    )


def _check(predictions: Any, outcome: Any) -> None:
    require_predictions(predictions, "An audit")
    if not isinstance(outcome, Outcome | Corrector | None):
        raise InputError(
            f"`outcome` must be an Outcome or a Corrector, not {type(outcome).__name__}. "
            "Wrap labels with `Outcome.from_labels(predictions, labels)`."
        )

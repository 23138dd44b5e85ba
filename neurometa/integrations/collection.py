"""`neurometa.collect`: Predictions and true labels from a model and its batches."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from inspect import Signature
from typing import Any

import numpy as np

from neurometa.core.keywords import sole_head
from neurometa.core.predictions import Predictions
from neurometa.errors import InputError, NotFittedError
from neurometa.integrations.arguments import Arguments
from neurometa.integrations.batch_columns import (
    Columns,
    by_head,
    columns_of,
    joined,
    labelled_predictions,
    predictions_of,
    stated_classes,
)
from neurometa.integrations.datasets import (
    PER_ROW_OPTIONS,
    require_same_order,
    warn_of_dropped_rows,
    warn_of_repeats,
    with_dataset_classes,
)
from neurometa.integrations.decisions import as_decided, decisions
from neurometa.integrations.unpacking import CTC_KEYWORDS, Forms, HeadNames, Layout, Unpacker
from neurometa.knowledge import Knowledge
from neurometa.knowledge.heads import distinct_values
from neurometa.support.arrays import Array, to_numpy


def collect(
    model: Any,
    loader: Any,
    *,
    knowledge: Knowledge | None = None,
    form: Forms = None,
    heads: HeadNames = None,
    unpack: Unpacker = None,
    embeddings: str | bool | None = None,
    device: Any = None,
    progress: bool | None = None,
    **options: Any,
) -> tuple[Predictions, dict[str, Array] | None]:
    """Run a model over its batches. The labels are None if the batches hold none.

    The model's mode, hooks and device are left as they were. A torchvision or Hugging Face
    detector gives a row for each box, as in `Predictions.from_detections`.

    Args:
        model: An `nn.Module`, a LightningModule or a fitted scikit-learn classifier.
        loader: A DataLoader or any iterable of batches. An array or a tuple is one batch.
        knowledge: Declares the heads.
        form: "logits" (the default for torch), "probs" or "labels", or one of them for each head.
            For text, "ctc" takes frames or (frames, lengths), and "candidates" (strings, logprobs).
        heads: Names for the parts of a tuple output, with None for those to skip; the keys to take
            from a dict output; or a mapping from head name to key or position.
        unpack: Turns a batch of another layout into (inputs, labels), or into a dict with `inputs`.
        embeddings: The layer whose output to keep, or True for the input of the last linear layer.
            That is the default for torchvision and timm networks; False turns it off. For
            scikit-learn, True keeps the features.
        device: Where to run a torch model. By default, where it is.
        progress: Whether to show a progress bar. By default, only on a terminal or in a notebook.
        options: `classes`, `given`, `groups`, `scenes`, `order`, `ids`, `model_id` and `context`,
            as for Predictions. For "ctc", also `blank`, `lengths`, `probs` and `time_major`.
    """
    from tqdm.auto import tqdm

    ctc = {key: options.pop(key) for key in CTC_KEYWORDS if key in options}
    layout = Layout(form, heads, unpack, knowledge, ctc | {"classes": options.get("classes")})
    require_same_order(loader, options)
    warn_of_repeats(loader)
    warn_of_dropped_rows(loader)
    hidden = None if progress is None else not progress
    with tqdm(_batches(loader), "Collecting", unit="batch", leave=False, disable=hidden) as batches:
        if hasattr(model, "named_modules"):
            from neurometa.integrations.running import run

            check = partial(_check_first_batch, model, loader, layout, options)
            parts = run(model, batches, layout, embeddings, device, check)
        else:
            if isinstance(embeddings, str) or device or form:
                raise InputError("`form`, `device` and layer names are only for torch models.")
            layout, parts = _run_estimator(model, batches, layout, bool(embeddings))
            if parts:
                options = {**options, "classes": _estimator_classes(model, parts[0], options)}
    if not parts:
        parts = [_no_rows(layout, options.get("classes"))]
    layout, columns = as_decided(layout, joined(parts), options)
    return labelled_predictions(layout, *with_dataset_classes(loader, layout, columns, options))


def _batches(loader: Any) -> Iterable[Any]:
    if isinstance(loader, tuple | Mapping) or hasattr(loader, "shape"):
        return [loader]
    is_dataset = {"Dataset", "IterableDataset"} & {kind.__name__ for kind in type(loader).__mro__}
    if is_dataset == {"Dataset"} or not isinstance(loader, Iterable):
        raise InputError(
            f"Expected batches, but got {type(loader).__name__}. Wrap a data set in a DataLoader."
        )
    return loader


def _check_first_batch(
    model: Any, loader: Any, layout: Layout, options: Mapping[str, Any], first: Columns
) -> None:
    """Find a mistake in the heads or classes now, and not after the whole data set has run."""
    from neurometa.integrations.running import refuse_class_channels

    if not (by_head(first, "labels") or layout.knowledge) and options.get("classes") is None:
        refuse_class_channels(model, first)
    # The knowledge cannot do without given values, and those are for all the rows.
    if not options.get("given"):
        shared = {key: value for key, value in options.items() if key not in PER_ROW_OPTIONS}
        predictions_of(layout, *with_dataset_classes(loader, layout, first, shared))


def _run_estimator(
    model: Any, batches: Iterable[Any], layout: Layout, keep_inputs: bool
) -> tuple[Layout, list[Columns]]:
    if not hasattr(model, "predict"):
        raise InputError(
            f"Expected an nn.Module or a scikit-learn classifier, not {type(model).__name__}."
        )
    if not hasattr(model, "classes_"):
        raise NotFittedError(f"{type(model).__name__} is not fitted, or is not a classifier.")
    # A decision function gives margins, which are not logits.
    has_probs = hasattr(model, "predict_proba")
    layout, parts = replace(layout, form="probs" if has_probs else "labels"), list[Any]()
    for raw in batches:
        batch = layout.batch(raw, Signature())
        inputs = batch.inputs.first if isinstance(batch.inputs, Arguments) else batch.inputs
        if hasattr(inputs, "detach"):
            inputs = to_numpy(inputs, "the inputs")
        try:
            output = model.predict_proba(inputs) if has_probs else model.predict(inputs)
        except ValueError as error:
            name = type(model).__name__
            raise InputError(f"{name} cannot read batch {len(parts)}: {error}") from error
        parts.append(columns_of(layout, batch, output))
        if has_probs:
            parts[-1] |= decisions(model, inputs, parts[-1])
        if keep_inputs:
            parts[-1]["embeddings", None] = to_numpy(inputs, "the inputs").copy()
    return layout, parts


def _estimator_classes(model: Any, columns: Columns, options: Mapping[str, Any]) -> Any:
    """scikit-learn lists one array of classes for each output if it has several."""
    heads = list(by_head(columns, "scores"))
    per_output = model.classes_ if isinstance(model.classes_, list) else [model.classes_]
    if len(heads) != len(per_output):
        raise InputError(f"Name each of the classifier's {len(per_output)} outputs with `heads=`.")
    own = {
        head: [value for each in classes for value in distinct_values(np.array([each]))]
        for head, classes in zip(heads, per_output, strict=True)
    }
    if options.get("classes") is None:
        return own
    for head, classes in own.items():
        stated = stated_classes(options, head)
        if stated is not None and list(stated) != classes and set(stated) == set(classes):
            raise InputError(
                f"`classes` must be in the order of the classifier's outputs, which is {classes}."
            )
    return options["classes"]


def _no_rows(layout: Layout, classes: Any) -> Columns:
    """Empty columns, which can only be laid out if the heads are stated."""
    knowledge = layout.knowledge
    names = layout.declared("scored") or [sole_head(knowledge)]
    if classes is None and not (knowledge and all(knowledge.heads[n].classes for n in names)):
        raise InputError("The loader gave no batches, so the model's classes are not known.")
    return {
        **{(role, name): np.empty(0) for name in names for role in ("scores", "labels")},
        **{("given", name): np.empty(0) for name in layout.declared("given")},
    }

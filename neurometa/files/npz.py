"""Predictions from named arrays: `.npz`, `.npy` and saved tensors."""

import json
import os
import warnings
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from neurometa.core.detections import OpenProbs
from neurometa.core.keywords import Options, sole_head
from neurometa.core.predictions import Predictions, assemble, labelled
from neurometa.core.scores.candidates import Candidates
from neurometa.core.scores.ctc import Ctc
from neurometa.core.scores.kinds import Form
from neurometa.core.storage import MODEL_SEPARATOR, PICKED
from neurometa.core.truth import positions_named
from neurometa.errors import FormatError, InputError, NeurometaWarning, suggest
from neurometa.files.options import ReadOptions, one_model_id
from neurometa.files.tensors import load_tensors
from neurometa.knowledge import Head, Knowledge
from neurometa.knowledge.heads import DEFAULT_HEAD, class_values
from neurometa.support import zipped_arrays
from neurometa.support.arrays import Array, to_numpy
from neurometa.support.atomic import PathLike
from neurometa.support.containers import Kind, decompressed, kind_of

_FORMS: dict[str, Form] = {"logits": "logits", "probs": "probs", "pred": "labels"}
# Each form of a text head, and the array that goes with it.
_TEXT_FORMS = {"ctc": "lengths", "candidates": "logprobs"}
_SCORED = (*_FORMS, *_TEXT_FORMS)
_DECLARING = ("classes", "open_classes", "spec")
_HEAD_FIELDS = (*_FORMS, "confidence", "labels", *_DECLARING, "embeddings", "values")
_ROW_FIELDS = ("embeddings", "groups", "scenes", "ids", "model_id", "format", PICKED)
_SCENE_FIELDS = ("order", "boxes")
_CONTEXT = "context."


def load_arrays(path: PathLike, kind: Kind, options: ReadOptions) -> dict[str, Array]:
    """A file's arrays. One bare array, and its labels, get the names of an `.npz` file."""
    array = _contents(path, kind)
    if isinstance(array, dict):
        for key in ("form", "labels"):
            if options.get(key) is not None:
                raise InputError(f"`{key}` does not apply, since the file names its tensors.")
        return array
    form = options.get("form") or ("pred" if array.dtype.kind != "f" else None)
    if form not in (*_FORMS, "ctc"):
        raise InputError(
            f"{path} does not say what its numbers are, and that is never guessed. "
            "Pass `form` as 'logits', 'probs', 'pred' or 'ctc'."
        )
    arrays = {str(form): array}
    if (labels := options.get("labels")) is not None:
        is_file = isinstance(labels, str | os.PathLike)
        arrays["labels"] = _bare_array(labels) if is_file else to_numpy(labels, "the labels")
    return arrays


def from_arrays(
    arrays: Mapping[str, Array], knowledge: Knowledge | None, options: ReadOptions
) -> tuple[Predictions, dict[str, Array] | None]:
    """The predictions in the arrays of a file, and its true labels, or None if it has none."""
    if {"status", "accepted"} <= arrays.keys():
        raise InputError("It holds an outcome. Pass the predictions that it was made from.")
    stated = {key: _plain(key, array) for key, array in arrays.items()}
    own_ids = stated["model_id"].flat if "model_id" in stated else ()
    if model_id := one_model_id([options.get("model_id"), *own_ids]):
        stated["model_id"] = np.array(model_id)
    predictions, labels = _from_arrays(stated, knowledge, options.get("classes"))
    if not labels:
        return predictions, None
    predictions, truth = labelled(predictions, labels)
    return predictions, replace(truth, is_random=not np.any(arrays.get(PICKED))).labels


def _bare_array(path: PathLike) -> Array:
    with decompressed(path) as plain:
        array = _contents(plain, kind_of(plain))
    if isinstance(array, dict):
        raise InputError(f"{path} holds {list(array)}, and not one bare array of labels.")
    return array


def _contents(path: PathLike, kind: Kind) -> Array | dict[str, Array]:
    if kind in (".npz", "torch"):
        return zipped_arrays.load(path) if kind == ".npz" else load_tensors(path)
    with Path(path).open("rb") as file:
        return zipped_arrays.read_array(file, Path(path).stat().st_size, str(path))


def _plain(key: str, array: Array) -> Array:
    """The array with text in place of bytes, which is how HDF5 and C code export it."""
    if array.dtype.kind == "V":
        raise InputError(f"{key!r} holds records, not numbers or text.")
    if array.dtype.kind != "S":
        return array
    try:
        return np.char.decode(array, "utf-8")
    except UnicodeDecodeError:
        raise InputError(f"{key!r} holds bytes that are not UTF-8 text.") from None


def _from_arrays(
    arrays: Mapping[str, Array], knowledge: Knowledge | None, stated_classes: Any = None
) -> tuple[Predictions, dict[str, Array]]:
    fields = _head_fields(arrays)
    _name_the_unnamed(fields, knowledge)
    heads = {name: _declared(name, spec) for name, spec in fields["spec"].items()}
    classes: dict[str, Any] = {name: head.classes for name, head in heads.items()}
    classes |= fields["classes"]
    outputs = _outputs(fields)
    if stated_classes is not None:
        is_by_head = isinstance(stated_classes, Mapping)
        named = stated_classes if is_by_head else dict.fromkeys(outputs, stated_classes)
        for name in named.keys() & classes.keys() - fields["ctc"].keys():
            if class_values(name, named[name]) != class_values(name, classes[name]):
                raise InputError(
                    f"The file names other classes for head {name!r}: leave out `classes`."
                )
        classes |= named
    for name in fields["open_classes"].keys() & fields["probs"].keys() & classes.keys():
        seen = Head(name, classes=class_values(name, classes[name]), inferred=True)
        outputs[name] = OpenProbs.of(seen, fields["probs"][name])
    for name, frames in fields["ctc"].items():
        alphabet, lengths = classes.pop(name, None), fields["lengths"].get(name)
        outputs[name] = Ctc.of(Head(name), frames, classes=alphabet, lengths=lengths)
    for name, strings in fields["candidates"].items():
        outputs[name] = Candidates.of(Head(name), strings, fields["logprobs"].get(name))
    embeddings: dict[str | None, Array] = {**fields["embeddings"]}  # type: ignore[dict-item]
    if "embeddings" in arrays:
        is_per_slot = arrays["embeddings"].ndim > 2 and len(outputs) == 1
        embeddings[next(iter(outputs)) if is_per_slot else None] = arrays["embeddings"]
    hidden = {name: head.to_spec() for name, head in heads.items() if head.kind == "hidden"}
    options = Options(
        knowledge=knowledge or (Knowledge(hidden) if hidden else None),
        classes={name: values for name, values in classes.items() if name not in hidden},
        given=fields["values"],
        embeddings=embeddings,
        groups=arrays.get("groups"),
        scenes=arrays.get("scenes"),
        order=arrays.get("order") if "scenes" in arrays else None,
        ids=arrays.get("ids"),
        model_id=str(arrays["model_id"]) if "model_id" in arrays else None,
        context=_context(arrays),
    )
    predictions = assemble(outputs, options, heads)
    labels = {
        name: positions_named(name, classes.get(name), values) if name in outputs else values
        for name, values in fields["labels"].items()
    }
    if DEFAULT_HEAD in labels and DEFAULT_HEAD not in predictions.heads:
        labels[predictions.head().name] = labels.pop(DEFAULT_HEAD)
    return _with_undeclared_truth(predictions, labels), labels


def _head_fields(arrays: Mapping[str, Array]) -> dict[str, dict[str, Array]]:
    """The arrays that belong to heads, by field and then by head."""
    fields: dict[str, dict[str, Array]] = defaultdict(dict)
    for key, array in arrays.items():
        head, _, field = key.rpartition(".")
        if key.startswith(_CONTEXT) or key in _ROW_FIELDS:
            continue
        if key in _SCENE_FIELDS and "scenes" in arrays:
            continue
        if field in _HEAD_FIELDS or field in _text_fields(arrays, key.removesuffix(field)):
            fields[field][head] = array
        else:
            hint = suggest(field, _HEAD_FIELDS + _ROW_FIELDS)
            message = f"Ignoring the unknown array {key!r}. {hint}"
            warnings.warn(message, NeurometaWarning, stacklevel=2)
    return fields


def _text_fields(arrays: Mapping[str, Array], prefix: str) -> tuple[str, ...]:
    """The two that count for a text head. Beside scores for slots, such names mean nothing."""
    form = next((form for form in _SCORED if prefix + form in arrays), None)
    return (form, _TEXT_FORMS[form]) if form in _TEXT_FORMS else ()


def _context(arrays: Mapping[str, Array]) -> dict[str, Any]:
    context: dict[str, Any] = {
        key.removeprefix(_CONTEXT): a for key, a in arrays.items() if key.startswith(_CONTEXT)
    }
    if {"scenes", "boxes"} <= arrays.keys():
        context["boxes"] = arrays["boxes"]
    keys = (key.partition(MODEL_SEPARATOR) for key in list(context))
    models = [name for name, _, inner in keys if inner.rpartition(".")[2] in _SCORED]
    for name in dict.fromkeys(models):
        prefix = name + MODEL_SEPARATOR
        own = [key for key in context if key.startswith(prefix)]
        parts = {key.removeprefix(prefix): context.pop(key) for key in own}
        context[name] = _from_arrays(parts, None)[0]
    return context


def _name_the_unnamed(fields: Mapping[str, dict[str, Array]], knowledge: Knowledge | None) -> None:
    """Arrays with no prefix belong to the file's only head."""
    scored = {name for field in _SCORED for name in fields.get(field, ())}
    is_text = any("" in fields.get(form, ()) for form in _TEXT_FORMS)
    for field, by_head in fields.items():
        if "" in by_head and "" not in scored and len(scored) > 1:
            raise InputError(f"`{field}` must name one of the heads {sorted(scored)}.")
        if "" in by_head:
            name = sole_head(knowledge, is_text) if "" in scored or not scored else min(scored)
            by_head[name] = by_head.pop("")


def _outputs(fields: Mapping[str, Mapping[str, Array]]) -> dict[str, Any]:
    """Each head's form, array and confidence. A text head only has its place kept."""
    outputs: dict[str, Any] = {name: None for form in _TEXT_FORMS for name in fields[form]}
    for field, form in _FORMS.items():
        for name, array in fields[field].items():
            if name in outputs:
                raise InputError(f"Head {name!r} has more than one of logits, probs and pred.")
            outputs[name] = (form, array, fields["confidence"].get(name))
    if not outputs:
        raise InputError(
            "There are no predictions: expected HEAD.logits, HEAD.probs or HEAD.pred, or for text "
            "HEAD.ctc or HEAD.candidates."
        )
    return outputs


def _with_undeclared_truth(predictions: Predictions, labels: dict[str, Array]) -> Predictions:
    """Without knowledge, truth for a head that has no scores can only be a hidden head's."""
    extra = labels.keys() - predictions.all_heads.keys()
    if predictions.knowledge is None and extra:
        message = f"The true labels of {sorted(extra)} have no head, and are kept as context."
        warnings.warn(message, NeurometaWarning, stacklevel=4)
        return predictions.with_context(**{f"{name}.labels": labels.pop(name) for name in extra})
    return predictions


def _declared(name: str, spec: Array) -> Head:
    try:
        return Head.from_spec(name, json.loads(str(spec)))
    except json.JSONDecodeError as error:
        raise FormatError(f"The spec of head {name!r} is not JSON: {error}.") from error

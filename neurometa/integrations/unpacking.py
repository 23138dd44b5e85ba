"""Where the heads are in a model's output, and where the labels are in a batch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, get_args

from neurometa.core.predictions import sole_head
from neurometa.core.scores.kinds import Form
from neurometa.errors import InputError, suggest
from neurometa.knowledge import Knowledge

Forms: TypeAlias = Form | Mapping[str, Form] | None
HeadNames: TypeAlias = Sequence[str | None] | Mapping[str, str | int] | None
Unpacker: TypeAlias = Callable[[Any], Any] | None

_LABEL_KEYS = ("labels", "label", "targets", "target", "y")
_UNPACK = "Pass `unpack=`, a function from a batch to (inputs, labels)."


@dataclass(frozen=True)
class Batch:
    inputs: Any
    labels: Any = None
    entries: Mapping[str, Any] = field(default_factory=dict)
    """All of a dict batch, which may also hold labels by head, given values, ids and groups."""


@dataclass(frozen=True)
class Layout:
    """What the user said about the shape of outputs and batches. See `collect`."""

    form: Forms = None
    heads: HeadNames = None
    unpack: Unpacker = None
    knowledge: Knowledge | None = None

    def declared(self, *kinds: str) -> list[str]:
        """The names of the knowledge's heads of some kinds."""
        heads = self.knowledge.heads.values() if self.knowledge else ()
        return [head.name for head in heads if head.kind in kinds]

    def form_of(self, head: str) -> Form:
        if isinstance(self.form, Mapping) and head not in self.form:
            raise InputError(f"`form` does not say what head {head!r} gives.")
        form = self.form[head] if isinstance(self.form, Mapping) else self.form or "logits"
        if form not in get_args(Form):
            raise InputError(f"Unknown form {form!r}. {suggest(form, get_args(Form))}")
        return form

    def outputs(self, output: Any) -> dict[str, Any]:
        """The part of a model's output that belongs to each head."""
        entries = _entries(output)
        for head, key in (places := self._places(entries)).items():
            if key not in entries:
                hint = suggest(key, entries)
                raise InputError(f"The model's output has no {key!r} for head {head!r}. {hint}")
        return {head: entries[key] for head, key in places.items()}

    def batch(self, batch: Any, parameters: Sequence[str]) -> Batch:
        """Split a batch, for a model whose call takes `parameters`."""
        if self.unpack:
            batch = self.unpack(batch)
        if hasattr(batch, "_asdict"):
            batch = batch._asdict()
        if isinstance(batch, Mapping):
            return self._dict_batch(batch, parameters)
        if isinstance(batch, list | tuple):
            inputs, *labels = batch
            return Batch(inputs, labels[0] if len(labels) == 1 else tuple(labels) or None)
        return Batch(batch)

    def labels(self, batch: Batch, heads: Sequence[str]) -> dict[str, Any]:
        """A batch's true labels, by head."""
        labels = batch.labels
        if labels is None:
            names = [*heads, *self.declared("hidden")]
            return {name: batch.entries[name] for name in names if name in batch.entries}
        if isinstance(labels, Mapping):
            return dict(labels)
        is_several = isinstance(labels, list | tuple) and all(_is_column(each) for each in labels)
        columns = labels if is_several and labels else [labels]
        if len(columns) != len(heads):
            raise InputError(
                f"A batch has {len(columns)} parts after its inputs, which cannot be the labels of "
                f"the heads {list(heads)}. {_UNPACK} The labels may be a dict by head."
            )
        return dict(zip(heads, columns, strict=True))

    def _places(self, entries: Mapping[Any, Any]) -> Mapping[str, Any]:
        """Each head's key or position."""
        if isinstance(self.heads, Mapping):
            return self.heads
        is_named = all(isinstance(key, str) for key in entries)
        if self.heads is not None:
            names = [self.heads] if isinstance(self.heads, str) else self.heads
            return {name: name if is_named else i for i, name in enumerate(names) if name}
        declared = self.declared("scored")
        if is_named:
            if "logits" in entries and len(declared) < 2:
                return {sole_head(self.knowledge): "logits"}
            return {name: name for name in declared or entries}
        if len(entries) == 1:
            return {sole_head(self.knowledge): 0}
        if len(entries) != len(declared):
            raise InputError(
                f"The model returns {len(entries)} things. Name them in order, as in "
                "`heads=['fine', 'coarse']`, with None for any that is not a head."
            )
        return {name: i for i, name in enumerate(declared)}

    def _dict_batch(self, batch: Mapping[str, Any], parameters: Sequence[str]) -> Batch:
        label_keys = [key for key in _LABEL_KEYS if key in batch]
        if len(label_keys) > 1:
            raise InputError(f"Any of {label_keys} could be a batch's labels. {_UNPACK}")
        labels = batch[label_keys[0]] if label_keys else None
        if "inputs" in batch:
            return Batch(batch["inputs"], labels, batch)
        if named := {key: batch[key] for key in parameters if key in batch.keys() - label_keys}:
            return Batch(Keywords(named), labels, batch)
        known = {*label_keys, "ids", "groups", *self.declared("scored", "given", "hidden")}
        rest = [
            key for key in batch.keys() - known - set(self.heads or ()) if _is_array(batch[key])
        ]
        if len(rest) != 1:
            raise InputError(f"Cannot tell which of {list(batch)} the model takes. {_UNPACK}")
        return Batch(batch[rest[0]], labels, batch)


class Keywords(dict[str, Any]):
    """Inputs that are named after the model's parameters."""


def _entries(output: Any) -> Mapping[Any, Any]:
    if hasattr(output, "_asdict"):
        output = output._asdict()
    if isinstance(output, Mapping):
        return {key: value for key, value in output.items() if value is not None}
    if isinstance(output, list | tuple):
        return dict(enumerate(output))
    if _is_array(output):
        return {0: output}
    if hasattr(output, "__dict__"):
        return _entries(vars(output))
    raise InputError(f"The model returned {type(output).__name__}, not a tensor, tuple or dict.")


def _is_array(value: Any) -> bool:
    return bool(getattr(value, "ndim", 0))


def _is_column(value: Any) -> bool:
    return _is_array(value) or isinstance(value, list | tuple)

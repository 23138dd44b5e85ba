"""Where the heads are in a model's output, and where the labels are in a batch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import Signature
from typing import Any, Literal, TypeAlias, get_args

from neurometa.core.keywords import sole_head
from neurometa.core.scores.kinds import Form
from neurometa.errors import InputError, suggest
from neurometa.integrations.arguments import TARGETS, UNPACK, arguments_in, is_array
from neurometa.knowledge import Knowledge
from neurometa.knowledge.base import require_knowledge

TextForm: TypeAlias = Literal["ctc", "candidates"]
Forms: TypeAlias = Form | TextForm | Mapping[str, Form | TextForm] | None
HeadNames: TypeAlias = Sequence[str | None] | Mapping[str, str | int] | None
Unpacker: TypeAlias = Callable[[Any], Any] | None

LABEL_KEYS = (*TARGETS, "y")
CTC_KEYWORDS = ("blank", "probs", "time_major")

_FORMS = (*get_args(Form), *get_args(TextForm))
# The two parts of a text head, where a model names them.
_TEXT_KEYS = {"ctc": ("logits", "lengths"), "candidates": ("candidates", "logprobs")}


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
    ctc: Mapping[str, Any] = field(default_factory=dict)
    """The `classes` of CTC frames, and any of `CTC_KEYWORDS`."""

    def __post_init__(self) -> None:
        require_knowledge(self.knowledge)
        forms = self.form.values() if isinstance(self.form, Mapping) else [self.form]
        for key in self.ctc.keys() - {"classes"}:
            if key not in CTC_KEYWORDS:
                raise TypeError(f"Unknown keyword {key!r}. {suggest(key, CTC_KEYWORDS)}")
            if "ctc" not in forms:
                raise InputError(f"`{key}` is for CTC frames: pass `form='ctc'`.")

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Modules stored in format 1 have no `ctc`.
        vars(self).update({"ctc": {}} | state)

    def declared(self, *kinds: str) -> list[str]:
        """The names of the knowledge's heads of some kinds."""
        heads = self.knowledge.heads.values() if self.knowledge else ()
        names = [head.name for head in heads if head.kind in kinds]
        if "scored" in kinds and self._is_one_text:
            return list(dict.fromkeys([sole_head(self.knowledge, is_text=True), *names]))
        return names

    def is_text(self, head: str) -> bool:
        return self.form_of(head) in _TEXT_KEYS

    def form_of(self, head: str) -> Any:
        if isinstance(self.form, Mapping) and head not in self.form:
            raise InputError(f"`form` does not say what head {head!r} gives.")
        form = self.form[head] if isinstance(self.form, Mapping) else self.form or "logits"
        if form not in _FORMS:
            raise InputError(f"Unknown form {form!r}. {suggest(form, _FORMS)}")
        return form

    def outputs(self, output: Any) -> dict[str, Any]:
        """The part of a model's output that belongs to each head."""
        entries = _entries(output)
        if self._is_one_text:
            [head], (first, second) = self.declared("scored"), _TEXT_KEYS[str(self.form)]
            if first in entries:
                return {
                    head: (entries[first], entries[second]) if second in entries else entries[first]
                }
            if head not in entries and entries.keys() <= {0, 1}:
                return {head: tuple(entries.values()) if len(entries) > 1 else entries[0]}
        for head, key in (places := self._places(entries)).items():
            if key not in entries:
                hint = suggest(key, entries)
                raise InputError(f"The model's output has no {key!r} for head {head!r}. {hint}")
        return {head: entries[key] for head, key in places.items()}

    def batch(self, batch: Any, signature: Signature) -> Batch:
        """Split a batch, for a model whose call has this signature."""
        if self.unpack:
            batch = self.unpack(batch)
        if hasattr(batch, "_asdict"):
            batch = batch._asdict()
        if isinstance(batch, Mapping):
            return self._dict_batch(batch, signature)
        if isinstance(batch, list | tuple):
            if not batch:
                raise InputError("A batch is empty: it holds no inputs.")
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
                f"the heads {list(heads)}. {UNPACK} The labels may be a dict by head."
            )
        return dict(zip(heads, columns, strict=True))

    @property
    def _is_one_text(self) -> bool:
        """Whether all that the model returns is one text head's."""
        heads = self.knowledge.heads.values() if self.knowledge else ()
        is_one = self.heads is None and sum(head.kind == "scored" for head in heads) < 2
        return is_one and self.form in get_args(TextForm)

    def roles(self, entries: Mapping[str, Any]) -> list[str]:
        """The entries of a dict batch that identify and place its rows.

        `scenes` and `order` may instead be a user's own name for a head or for the inputs.
        """
        heads = [*self.declared("scored", "hidden", "given"), *(self.heads or ())]
        placing = (name for name in ("scenes", "order") if name in entries and name not in heads)
        flat = (name for name in placing if getattr(entries[name], "ndim", 1) == 1)
        return [*(name for name in ("ids", "groups") if name in entries), *flat]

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

    def _dict_batch(self, batch: Mapping[str, Any], signature: Signature) -> Batch:
        label_keys = [key for key in LABEL_KEYS if key in batch]
        if len(label_keys) > 1:
            raise InputError(f"Any of {label_keys} could be a batch's labels. {UNPACK}")
        labels = batch[label_keys[0]] if label_keys else None
        heads = [*self.declared("scored", "hidden"), *(self.heads or ())]
        entries = {key: value for key, value in batch.items() if key not in label_keys}
        if not label_keys:
            # The truth must not reach a model that takes it for teacher forcing.
            parameters = signature.parameters.values()
            optional = {each.name for each in parameters if each.default is not each.empty}
            entries = {k: v for k, v in entries.items() if k not in optional or k not in heads}
        given = [name for name in self.declared("given") if name not in signature.parameters]
        inputs = arguments_in(entries, signature, {*self.roles(entries), *heads, *given})
        if inputs is None:
            raise InputError(f"Cannot tell which of {list(batch)} the model takes. {UNPACK}")
        return Batch(inputs, labels, batch)


def _entries(output: Any) -> Mapping[Any, Any]:
    if hasattr(output, "_asdict"):
        output = output._asdict()
    if isinstance(output, Mapping):
        return {key: value for key, value in output.items() if value is not None}
    if isinstance(output, list | tuple):
        if output and all(isinstance(each, Mapping) for each in output):
            raise InputError(
                "The model returns a dict for each row, with the keys "
                f"{list(output[0])}. Have it return one tensor of scores for each head or, if it "
                "is a detector, `boxes`, `labels` and `scores`."
            )
        return dict(enumerate(output))
    if is_array(output):
        return {0: output}
    if hasattr(output, "__dict__"):
        return _entries(vars(output))
    raise InputError(f"The model returned {type(output).__name__}, not a tensor, tuple or dict.")


def _is_column(value: Any) -> bool:
    return is_array(value) or isinstance(value, list | tuple)

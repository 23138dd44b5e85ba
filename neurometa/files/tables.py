"""Predictions from a table, one block of rows at a time."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from neurometa.core.keywords import Options
from neurometa.core.predictions import Predictions, assemble, labelled
from neurometa.core.scenes import COLUMN_NAMES
from neurometa.errors import InputError, NeurometaWarning, suggest
from neurometa.files.arrow_types import is_list
from neurometa.files.blocks import Block
from neurometa.files.column_names import FORMS, TEXT_FORMS, Layout, Naming
from neurometa.files.head_columns import HeadColumns
from neurometa.files.options import one_model_id
from neurometa.files.scene_columns import SceneColumns, group_ids, is_scene_role
from neurometa.files.sources import Source
from neurometa.files.text_columns import TextColumns
from neurometa.files.vocabulary import Vocabulary
from neurometa.knowledge import Head, Knowledge
from neurometa.knowledge.heads import DEFAULT_HEAD, class_values
from neurometa.support.arrays import Array
from neurometa.support.spelling import loose

_MAYBE_CONFIDENCE = ("score", "prob", "proba", "probability")


@dataclass(frozen=True)
class TableReader:
    """`expected` are the heads that a corrector was fitted on. They guide how text is read."""

    knowledge: Knowledge | None
    expected: Mapping[str, Head]
    columns: Mapping[str, str]
    classes: Any
    model_id: str | None

    @cached_property
    def naming(self) -> Naming:
        declared = {**(self.knowledge.heads if self.knowledge else {}), **self.expected}
        scored = [name for name, head in declared.items() if head.kind == "scored"]
        sole = None if len(scored) > 1 else scored[0] if scored else DEFAULT_HEAD
        renames = {usual: own for usual, own in self.columns.items() if not is_scene_role(usual)}
        spared = [loose(own) for usual, own in self.columns.items() if is_scene_role(usual)]
        if self.knowledge and self.knowledge.scene_rules:
            spared += [name for names in COLUMN_NAMES.values() for name in names]
        return Naming(declared, sole, renames, spared)

    def read(
        self, source: Source, with_truth: bool
    ) -> Iterator[tuple[Predictions, dict[str, Array] | None]]:
        """The predictions and true labels in each block, all with the same classes."""
        lists = [column for column, kind in enumerate(source.schema.types) if is_list(kind)]
        layout = self.naming.layout(source.schema.names, lists, source.index)
        heads = _settled(self._heads(layout), source)
        _warn_of_unread_confidence(layout)
        scenes = SceneColumns.of(source.schema.names, layout.context, self.columns, self.knowledge)
        for block in scenes.blocks(source):
            with block.placing_errors():
                predictions = self._predictions(block, layout, heads, scenes)
                result = _with_truth(predictions, block, heads if with_truth else {})
            yield result

    def _heads(self, layout: Layout) -> dict[str, HeadColumns]:
        stated = {} if self.classes is None else self.classes
        if not isinstance(stated, Mapping):
            stated = {name: stated for name, own in layout.heads.items() if own.keys() & FORMS}
        for name in stated.keys() - layout.heads.keys():
            raise InputError(f"`classes` names no head: {name!r}. {suggest(name, layout.heads)}")
        for name, head in self.naming.declared.items():
            if head.kind == "given" and name not in layout.heads:
                raise InputError(f"There is no column for the given head {name!r}.")
        hierarchy = self.knowledge.hierarchy if self.knowledge else None
        # A hierarchy file holds only text, so it can lend spellings but not types.
        nodes = [n for n in hierarchy.graph if not str(n).isdecimal()] if hierarchy else []
        heads: dict[str, HeadColumns] = {}
        for name, fields in layout.heads.items():
            if fields.keys() & TEXT_FORMS:
                heads[name] = TextColumns(
                    Head(name), fields, False, Vocabulary(()), stated.get(name)
                )
                continue
            likely = replace(self.naming.declared.get(name, Head(name)), is_text=False)
            if self.knowledge and name in self.knowledge.heads:
                head = self.knowledge.heads[name]
            else:
                head = likely if likely.attributes else replace(likely, classes=(), inferred=False)
            if name in stated:
                head = replace(head, classes=class_values(name, stated[name]))
            vocabulary = Vocabulary(head.classes or likely.classes or nodes)
            heads[name] = HeadColumns(head, fields, name in layout.restyled, vocabulary)
        return heads

    def _predictions(
        self, block: Block, layout: Layout, heads: Mapping[str, HeadColumns], scenes: SceneColumns
    ) -> Predictions:
        outputs: dict[str, Any] = {}
        declared = {}
        for name, own in heads.items():
            if isinstance(own, TextColumns):
                outputs[name] = own.scores(block)
                continue
            if own.form == "logits":
                outputs[name] = ("logits", own.numbers(block, "logits"), None)
            elif own.form == "probs":
                has_rules = bool(self.knowledge and self.knowledge.rules)
                outputs[name] = ("probs", own.probabilities(block, has_rules), None)
            elif own.form == "pred":
                outputs[name] = ("labels", own.values(block, "pred"), own.confidence(block))
            declared[name] = own.head
            if name in outputs and name not in self.naming.declared:
                form, array, _ = outputs[name]
                shape = array.shape[1:] if form == "labels" else array.shape[1:-1]
                declared[name] = replace(own.head, shape=shape)
        per_row = {field: block.keys(column) for field, column in layout.row_fields.items()}
        if "groups" in per_row:
            per_row["groups"] = group_ids(block, layout.row_fields["groups"])
        per_row |= scenes.read(block)
        options = Options(
            given={
                name: h.values(block, "values") for name, h in heads.items() if h.form == "values"
            },
            embeddings={
                name or None: own.numbers(block, "embeddings")
                for name, own in heads.items()
                if "embeddings" in own.fields
            },
            ids=per_row.get("ids"),
            groups=per_row.get("groups"),
            scenes=per_row["scenes"],
            order=per_row["order"],
            model_id=one_model_id([self.model_id, *per_row.get("model_id", [])]),
            context={name: block.plain(column) for name, column in layout.context.items()},
        )
        return assemble(outputs, options, declared).with_knowledge(self.knowledge)


def _warn_of_unread_confidence(layout: Layout) -> None:
    """Such a column is as often the positive class's probability, so it is never assumed."""
    is_bare = any("pred" in own and "confidence" not in own for own in layout.heads.values())
    if is_bare and "confidence" not in layout.context:
        for name in (name for name in layout.context if loose(name) in _MAYBE_CONFIDENCE):
            warnings.warn(
                f"Column {name!r} is not read. If it is the probability of the predicted label, "
                "name it `confidence`, in the table or with `columns`.",
                NeurometaWarning,
                stacklevel=2,
            )


def _settled(heads: Mapping[str, HeadColumns], source: Source) -> dict[str, HeadColumns]:
    """Where the classes depend on the values, a first pass over the table collects those."""
    columns = [column for head in heads.values() for column in head.columns_to_survey()]
    seen: dict[int, set[Any]] = defaultdict(set)
    is_text = False
    for block in source.blocks() if columns else ():
        is_text = block.is_text
        with block.placing_errors():
            for column in columns:
                seen[column].update(block.distinct(column))
    return {name: head.settled(seen, is_text) for name, head in heads.items()}


def _with_truth(
    predictions: Predictions, block: Block, heads: Mapping[str, HeadColumns]
) -> tuple[Predictions, dict[str, Array] | None]:
    labels = {name: h.labels(block) for name, h in heads.items() if "labels" in h.fields}
    is_blank = all(cell is None for values in labels.values() for cell in values.flat)
    if not labels or (is_blank and len(block)):
        return predictions, None
    if DEFAULT_HEAD in labels and DEFAULT_HEAD not in predictions.heads:
        labels[predictions.head().name] = labels.pop(DEFAULT_HEAD)
    predictions, truth = labelled(predictions, labels)
    return predictions, truth.labels

"""Reading one head from the columns that belong to it."""

import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from neurometa.core.truth import positions_named
from neurometa.core.unlabelled import is_mark
from neurometa.errors import InputError, NeurometaWarning, suggest
from neurometa.files.blocks import Block
from neurometa.files.column_names import Grid
from neurometa.files.vocabulary import Vocabulary, typed
from neurometa.knowledge import Head
from neurometa.knowledge.heads import class_values, distinct_values
from neurometa.support.arrays import Array
from neurometa.support.spelling import whole

_MOST_DECIMALS = 6
_FRACTION = re.compile(r"0[.,]0*[1-9][0-9]*")
_NUMBERED = re.compile(r"(.*[^\W\d][\W_]*)([0-9]{1,9})")
_VALUE_FIELDS = ("pred", "values", "labels")


@dataclass(frozen=True)
class HeadColumns:
    """`head` is as much as is declared. `settled` learns the rest, before any row is read."""

    head: Head
    fields: Mapping[str, Grid]
    is_restyled: bool
    vocabulary: Vocabulary

    @property
    def form(self) -> str | None:
        """The field that holds the head's own values. A hidden head has none."""
        return next((f for f in ("logits", "probs", "pred", "values") if f in self.fields), None)

    def columns_to_survey(self) -> list[int]:
        """The columns whose values, over the whole table, decide the classes."""
        if self.form in ("logits", "probs"):
            numbers = _numbers(_items(self.fields[self.form]))
            may_need_labels = self.is_restyled and not self.head.classes
            if not may_need_labels and numbers == [*range(len(numbers))]:
                return []
        elif self.head.classes:
            return []
        return [column for field in _VALUE_FIELDS for column in self.fields.get(field, {}).values()]

    def settled(self, seen: Mapping[int, Collection[Any]], is_text: bool) -> "HeadColumns":
        """With the classes that the column names, and the values `seen`, stand for."""
        if self.head.attributes or not self.head.name:
            return self
        cells = {field: self._cells(field, seen) for field in _VALUE_FIELDS}
        cells["labels"] = {c for c in cells["labels"] if whole(c) is None or not is_mark(c)}
        everything = set().union(*cells.values())
        if self.form in ("logits", "probs"):
            return self._with_named_classes(self.form, everything)
        place = f"the columns of head {self.head.name!r}"
        vocabulary = self.vocabulary.extended(everything, is_text, place)
        head = self.head
        if cells["pred"]:
            gaps = vocabulary.aliases.keys()
            self._refuse_unlikely_classes(cells["pred"] - gaps, cells["labels"] - gaps)
            predicted = np.array([*map(vocabulary, cells["pred"]), head.pad], dtype=object)
            classes = class_values(head.name, distinct_values(predicted))
            head = replace(head, classes=classes, inferred=True)
        return replace(self, head=head, vocabulary=vocabulary)

    def numbers(self, block: Block, field: str) -> Array | None:
        return self._gathered(field, block.numbers) if field in self.fields else None

    def values(self, block: Block, field: str) -> Array:
        """Class values. One cell may spell out all the slots, as a card number does."""
        if self._is_spelt(field):
            column = self.fields[field][(), ""]
            if (words := block.values(column, str)).ndim == 1:
                letters = self.head.shaped(words, f"column {block.name(column)!r}")
                return np.asarray(np.frompyfunc(cache(self.vocabulary), 1, 1)(letters))
        return self._gathered(field, lambda column: block.values(column, self.vocabulary))

    def labels(self, block: Block) -> Array:
        head = self.head
        stated = None if head.inferred else head.classes or None
        return positions_named(head.name, stated, self.values(block, "labels"))

    def confidence(self, block: Block) -> Array | None:
        """One confidence for a whole word is shared out, so that the row's is the one stated."""
        values = self.numbers(block, "confidence")
        if values is None or values.ndim > 1 or not self.head.shape:
            return values
        shares = np.sign(values) * np.abs(values) ** (1 / self.head.size)
        return np.repeat(shares, self.head.size).reshape(len(values), *self.head.shape)

    def probabilities(self, block: Block, has_rules: bool) -> Array:
        """Rows whose sum is off by no more than rounding explains are scaled back to 1."""
        probs = self._gathered("probs", block.numbers)
        if self.head.attributes or (decimals := _decimals(probs)) is None:
            return probs
        if has_rules and not probs.all():
            warnings.warn(
                f"The probabilities of head {self.head.name!r} seem rounded, and no repair picks a "
                "class whose probability is 0. If you can, export more digits, or logits.",
                NeurometaWarning,
                stacklevel=2,
            )
        sums = probs.sum(axis=-1, keepdims=True)
        slack = min(probs.shape[-1] * 10.0**-decimals / 2 + 1e-6, 0.5)
        is_rounded = (np.abs(sums - 1) <= slack) & ~np.isclose(sums, 1, rtol=1e-6, atol=0)
        return np.asarray(probs / np.where(is_rounded, sums, 1))

    def _is_spelt(self, field: str) -> bool:
        is_sequence = len(self.head.shape) == 1 and not self.head.attributes
        return is_sequence and list(self.fields[field]) == [((), "")]

    def _cells(self, field: str, seen: Mapping[int, Collection[Any]]) -> set[Any]:
        cells = {cell for c in self.fields.get(field, {}).values() for cell in seen.get(c, ())}
        is_words = cells and self._is_spelt(field) and all(isinstance(c, str) for c in cells)
        return set().union(*cells) if is_words else cells

    def _refuse_unlikely_classes(self, predicted: set[Any], true: set[Any]) -> None:
        """Any text could be a class, so a `pred` column of something else would pass unseen."""
        name = self.head.name
        if any(_FRACTION.fullmatch(str(cell)) for cell in predicted):
            raise InputError(
                f"The predictions of head {name!r} look like probabilities. Give a prob_CLASS "
                "column for each class or, if they are classes, declare those."
            )
        are_numbers = [
            {whole(str(cell)) is not None for cell in cells} for cells in (predicted, true)
        ]
        if are_numbers in ([{True}, {False}], [{False}, {True}]):
            raise InputError(
                f"Head {name!r} has its predictions and true labels one as numbers, the other as "
                "names. Pass `classes` to say which number is which."
            )

    def _with_named_classes(self, form: str, cells: set[Any]) -> "HeadColumns":
        grid, name = self.fields[form], self.head.name
        if (items := _items(grid)) == [""]:
            return self
        known = [self.vocabulary.find(item) for item in items]
        is_numbered = set(items) == set(map(str, range(len(items))))
        if is_numbered and (None in known or (not self.head.classes and known == typed(items))):
            # Numbered columns are positions, whatever the classes are called.
            return replace(self, fields={**self.fields, form: _by_number(grid)})
        fresh = typed(self._as_labels_spell(items, cells))
        named = [new if old is None else old for new, old in zip(fresh, known, strict=True)]
        is_numeric = all(isinstance(value, int) for value in named)
        classes = self.head.classes or class_values(name, sorted(named) if is_numeric else named)
        if unknown := [value for value in named if value not in classes]:
            hint = suggest(unknown[0], classes)
            raise InputError(f"A column of head {name!r} is for the class {unknown[0]!r}. {hint}")
        if absent := [value for value in classes if value not in named]:
            raise InputError(f"The {form} of head {name!r} lack a column: {absent[0]!r}.")
        order = {value: str(position) for position, value in enumerate(classes)}
        position = dict(zip(items, map(order.__getitem__, class_values(name, named)), strict=True))
        grid = {(slot, position[item]): column for (slot, item), column in grid.items()}
        # If the columns are in another order than the classes, a position could mean either.
        vocabulary = Vocabulary(
            classes,
            takes_positions=is_numeric or tuple(named) == classes,
            aliases=self._by_own_number(dict(zip(_numbers(items), named, strict=False)), cells),
        )
        head, fields = replace(self.head, classes=classes), {**self.fields, form: _by_number(grid)}
        return HeadColumns(head, fields, self.is_restyled, vocabulary)

    def _by_own_number(self, classes: dict[int, Any], cells: set[Any]) -> dict[int, Any]:
        """The label 2 is `class_2`, unless the labels can only be positions, counted from 0."""
        used, positions = set(map(whole, cells)) - {None}, set(range(len(classes)))
        if not used <= classes.keys():
            return {}
        if used and used <= positions != classes.keys():
            raise InputError(
                f"The true labels of head {self.head.name!r} may be positions from 0, or the "
                f"numbers in names such as {classes[max(classes)]!r}. Write the names instead."
            )
        return classes

    def _as_labels_spell(self, items: list[str], cells: set[Any]) -> list[str]:
        """Under the header PROB_CAT, only the true labels can say that the class is "cat"."""
        labels = Vocabulary([cell for cell in cells if isinstance(cell, str)])
        found = [labels.find(item) for item in items]
        are_lower = any(found) and all(label.islower() for label in found if label)
        return [
            label or (item.lower() if are_lower else item)
            for item, label in zip(items, found, strict=True)
        ]

    def _gathered(self, field: str, read: Callable[[int], Array]) -> Array:
        """A field's columns as one (rows, *shape, items) array."""
        grid, head = self.fields[field], self.head
        if list(grid) == [((), "")]:
            return read(grid[(), ""])
        if head.attributes:
            attributes = Vocabulary(head.attributes)
            grid = {(slot, attributes.find(item) or item): c for (slot, item), c in grid.items()}
        elif field == "embeddings":
            grid = _by_number(grid)
        slots = {slot for slot, _ in grid}
        if len({len(slot) for slot in slots}) > 1:
            raise InputError(f"The {field} of head {head.name!r} do not all name their slot alike.")
        # Slots may be counted from 1, as in digit_1 to digit_16.
        firsts = [min(1, *axis) for axis in zip(*slots, strict=True)]
        lasts = [max(axis) for axis in zip(*slots, strict=True)]
        shape = tuple(last + 1 - first for first, last in zip(firsts, lasts, strict=True))
        items: Sequence[str] = head.attributes or list(dict.fromkeys(item for _, item in grid))
        for _, item in grid:
            if head.attributes and item not in items:
                raise InputError(f"Head {head.name!r} has no {item!r}. {suggest(item, items)}")
        columns = []
        for position in np.ndindex(*(min(length, len(grid) + 1) for length in shape)):
            slot = tuple(map(sum, zip(position, firsts, strict=True)))
            for item in items:
                if (slot, item) not in grid:
                    lacking = f"slot {list(slot)}" if slot else repr(item)
                    raise InputError(f"The {field} of head {head.name!r} lack a column: {lacking}.")
                columns.append(read(grid[slot, item]))
        stacked = np.moveaxis(np.array(columns), 0, 1)
        tail = stacked.shape[2:] if items == [""] else (len(items),)
        return stacked.reshape(len(stacked), *shape, *tail)


def _items(grid: Grid) -> list[str]:
    """In the columns' order, but `class_10` after `class_2` however those were sorted."""
    items = list(dict.fromkeys(item for _, item in grid))
    numbers = _numbers(items)
    return [item for _, item in sorted(zip(numbers, items, strict=True))] if numbers else items


def _numbers(items: list[str]) -> list[int]:
    """The numbers in names that are otherwise all the same, such as `class_0`. Else none."""
    parts = [_NUMBERED.fullmatch(item) for item in items]
    numbers = [int(part[2]) for part in parts if part]
    is_series = len({part and part[1] for part in parts}) == 1 and len(set(numbers)) == len(items)
    return numbers if is_series else []


def _by_number(grid: Grid) -> Grid:
    return dict(sorted(grid.items(), key=lambda entry: int(entry[0][1] or 0)))


def _decimals(values: Array) -> int | None:
    """To how many decimals the values were rounded, if they were."""
    for decimals in range(1, _MOST_DECIMALS + 1):
        samples = (values[:8], values)
        if all(np.allclose(np.round(each, decimals), each, rtol=2e-7, atol=0) for each in samples):
            return decimals
    return None

"""A head: a named output with its own classes and a fixed shape."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from neurometa.errors import InputError, LimitError, suggest
from neurometa.support.arrays import Array, is_missing, read_only, to_numpy
from neurometa.support.spelling import BOOLEANS, NOT_A_VALUE, plain_value, whole

ClassValue: TypeAlias = int | str | bool

DEFAULT_HEAD = "label"
"""The name of a model's one head, if nothing names it."""
MISSING = -1
"""The code of a value that is masked, None or NaN."""
UNDECLARED = -2
"""The code of a value that is not one of the head's classes."""
MAX_SLOTS = 100_000

_KEYS = ("shape", "classes", "pad", "given", "hidden", "unique", "multilabel", "thresholds")


@dataclass(frozen=True)
class Head:
    """One output. A *code* is the position of a class in `classes`.

    `classes` is empty while they are left to the predictions. They are `inferred` when nobody
    stated them, so that they were counted off the scores or collected from the values seen.
    A multi-label head has one boolean slot for each of its `attributes`. A text head has one slot,
    whose classes are the strings met so far.
    """

    name: str
    shape: tuple[int, ...] = ()
    classes: tuple[ClassValue, ...] = ()
    kind: Literal["scored", "given", "hidden"] = "scored"
    pad: ClassValue | None = None
    unique: bool = False
    attributes: tuple[str, ...] = ()
    thresholds: tuple[float, ...] = ()
    inferred: bool = False
    is_text: bool = False

    def __post_init__(self) -> None:
        if self.pad is not None and self.classes and self.pad not in self.classes:
            raise InputError(
                f"The pad {self.pad!r} of head {self.name!r} is not among its classes."
            )

    @classmethod
    def from_spec(cls, name: str, spec: Mapping[str, Any]) -> "Head":
        """A head from its entry under `[heads]`."""
        if not isinstance(spec, Mapping):
            raise InputError(f"Head {name!r} must be a table, such as {{ classes = [0, 1] }}.")
        for key in spec:
            if key not in _KEYS:
                raise InputError(
                    f"Head {name!r} has the unknown key {key!r}. {suggest(key, _KEYS)}"
                )
        given, hidden, unique = (_flag(name, spec, key) for key in ("given", "hidden", "unique"))
        if given and hidden:
            raise InputError(f"Head {name!r} cannot be both given and hidden.")
        if unique and not hidden:
            raise InputError(f"Head {name!r} can only be unique if it is hidden.")
        kind: Any = "given" if given else "hidden" if hidden else "scored"
        if "multilabel" in spec:
            attributes, thresholds = _multilabel(name, spec)
            return cls(
                name, (len(attributes),), (False, True), kind, None, unique, attributes, thresholds
            )
        if "thresholds" in spec:
            raise InputError(f"Head {name!r} has thresholds, but is not multilabel.")
        if hidden and "classes" not in spec:
            raise InputError(f"The hidden head {name!r} must declare its classes.")
        shape = _shape(name, spec.get("shape", ()))
        if "pad" in spec and len(shape) != 1:
            raise InputError(f"Head {name!r} has a pad, so its shape must be one length.")
        classes = class_values(name, spec["classes"]) if "classes" in spec else ()
        return cls(name, shape, classes, kind, spec.get("pad"), unique)

    def to_spec(self) -> dict[str, Any]:
        """The entry under `[heads]` that declares this head."""
        spec: dict[str, Any] = {}
        if self.attributes:
            spec["multilabel"] = list(self.attributes)
            if self.thresholds:
                spec["thresholds"] = list(self.thresholds)
        else:
            if self.shape:
                spec["shape"] = list(self.shape)
            if self.classes:
                spec["classes"] = list(self.classes)
        if self.pad is not None:
            spec["pad"] = self.pad
        if self.kind != "scored":
            spec[self.kind] = True
        if self.unique:
            spec["unique"] = True
        return spec

    @cached_property
    def size(self) -> int:
        """The number of slots."""
        return math.prod(self.shape)

    @cached_property
    def values(self) -> Array:
        """The classes as an array, so that `values[codes]` decodes."""
        if self.is_text:
            return read_only(np.array(self.classes, dtype=str))
        is_mixed = len({type(value) for value in self.classes}) > 1
        return read_only(np.array(self.classes, dtype=object if is_mixed else None))

    @property
    def without_strings(self) -> "Head":
        """The head as a fitted part keeps it: the strings of a text head are the user's data."""
        return replace(self, classes=()) if self.is_text else self

    @cached_property
    def code_type(self) -> type[np.signedinteger[Any]]:
        """The narrowest integer type that holds this head's codes."""
        return np.int16 if len(self.classes) < 2**15 and not self.is_text else np.int32

    @cached_property
    def pad_code(self) -> int | None:
        return None if self.pad is None else self.classes.index(self.pad)

    def slot_name(self, slot: int) -> str:
        """A slot as a rule would write it, from its position in the flattened head."""
        if self.attributes:
            return f"{self.name}[{self.attributes[slot]!r}]"
        if not self.shape:
            return self.name
        return f"{self.name}[{', '.join(map(str, np.unravel_index(slot, self.shape)))}]"

    def code(self, value: Any) -> int:
        """The code of one value, or MISSING, or UNDECLARED.

        An integer against named classes is a position, and "7" or "7.0" stands for the class 7.
        A given head whose classes are numerals takes 7 for "7". "nan" is missing, unless a class.
        """
        if is_missing(value):
            return MISSING
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        if value in self._codes:
            return self._codes[value]
        if self.is_text:
            return UNDECLARED
        if isinstance(value, str):
            number = BOOLEANS.get(value.casefold(), whole(value))
            return MISSING if value in NOT_A_VALUE else self._codes.get(number, UNDECLARED)
        is_whole = isinstance(value, int | float | np.number) and float(value).is_integer()
        if not is_whole or self.values.dtype.kind != "U":
            return UNDECLARED
        if self.kind == "given" and np.char.isdecimal(self.values).any():
            return self._codes.get(str(int(value)), UNDECLARED)
        return int(value) if 0 <= value < len(self.classes) else UNDECLARED

    def including(self, values: Iterable[ClassValue]) -> "Head":
        """This head with any of the values that it lacks as further classes."""
        unseen = [value for value in values if value not in self._codes]
        return replace(self, classes=(*self.classes, *unseen))

    def absent_from(self, codes: Array) -> list[ClassValue]:
        """The classes, or attributes, that no row of these codes has."""
        names = self.attributes or self.without_strings.classes
        seen = np.flatnonzero((codes == 1).any(axis=0)) if self.attributes else codes
        return [names[code] for code in np.setdiff1d(range(len(names)), seen)]

    def by_column_names(self, frame: Any, array: Array) -> Array:
        """A frame's array in the order of the classes or attributes that its columns name."""
        if array.ndim != 2 or not hasattr(frame, "columns"):
            return array
        names, positions = list(map(str, frame.columns)), list(map(str, range(array.shape[1])))
        wanted = list(map(str, self.attributes or self.classes or positions))
        # pandas numbers unnamed columns from 0, and those say nothing of the classes.
        if names == positions or sorted(names) != sorted(wanted):
            return array
        places = {name: place for place, name in enumerate(names)}
        return array[:, [places[name] for name in wanted]]

    def shaped(self, data: Any, what: str, rows: int | None = None) -> Array:
        """`data` as a (rows, *shape) array. Words are spelt out over the slots, and padded."""
        array = to_numpy(data, what)
        if self.attributes:
            array = self.by_column_names(data, array)
        if self.is_text:
            array = _strings(array, what)
        if array.ndim == 1 and len(self.shape) == 1 and _holds_words(array):
            array = self._spelt(array, what)
        if array.shape == (0,):
            array = array.reshape(0, *self.shape)
        elif not self.shape and array.shape[1:] == (1,):
            array = array[:, 0]
        expected = (len(array) if rows is None and array.ndim else rows, *self.shape)
        if array.shape != expected:
            raise InputError(f"Expected shape {expected} for {what}, but got {array.shape}.")
        return array

    def lookup(self, array: Array) -> Array:
        """The code of each value in an array."""
        if type(array) is np.ndarray and array.dtype.kind in "iu" and self._classes_are_codes:
            codes = array.astype(self.code_type)
            if not np.count_nonzero((array < 0) | (array >= len(self.classes))):
                return codes
        data = np.ma.getdata(array)
        if data.dtype == object:
            codes = np.array([self.code(value) for value in data.flat], dtype=self.code_type)
        else:
            distinct, inverse = np.unique(data, return_inverse=True)
            codes = np.array([self.code(v) for v in distinct.tolist()], self.code_type)[inverse]
        codes = codes.reshape(data.shape)
        if np.ma.is_masked(array):
            codes[np.ma.getmaskarray(array)] = MISSING
        return codes

    def encode(self, data: Any, what: str, rows: int | None = None) -> Array:
        """The codes of values that must all be present and declared."""
        array = self.shaped(data, what, rows)
        codes = self.lookup(array)
        self.refuse(array, codes < 0, what)
        return codes

    def refuse(self, array: Array, bad: Array, what: str) -> None:
        """Raise for the first value of `array` that `bad` marks, if there is one."""
        if not bad.any():
            return
        row, slot = divmod(int(np.argmax(bad)), self.size)
        value = array.reshape(-1)[row * self.size + slot :][:1].tolist()[0]
        place = f"{what}, row {row}, {self.slot_name(slot)}"
        if is_missing(value) or value in NOT_A_VALUE:
            raise InputError(f"A value is missing in {place}.")
        raise InputError(f"Unknown class {value!r} in {place}. {suggest(value, self.classes)}")

    def decode(self, codes: Array) -> Array:
        """Class values, masked wherever a code is negative."""
        values = self.values[np.maximum(codes, 0)] if self.classes else np.zeros(codes.shape)
        return np.ma.MaskedArray(values, mask=codes < 0)

    @cached_property
    def _classes_are_codes(self) -> bool:
        return self.classes == tuple(range(len(self.classes)))

    @cached_property
    def _codes(self) -> dict[Any, int]:
        as_text = {str(value): code for code, value in enumerate(self.classes)}
        return as_text | {value: code for code, value in enumerate(self.classes)}

    def _spelt(self, words: Array, what: str) -> Array:
        letters = np.full((len(words), self.size), None, dtype=object)
        for row, word in enumerate(words.tolist()):
            if is_missing(word):
                continue
            spare = self.size - len(word)
            if spare < 0 or (spare and self.pad is None):
                raise InputError(f"{word!r} in {what}, row {row}, does not fill {self.size} slots.")
            letters[row] = [*word, *[self.pad] * spare]
        return letters


def class_values(head: str, classes: Any) -> tuple[ClassValue, ...]:
    """Stated classes as plain, distinct values. A string stands for its characters."""
    if hasattr(classes, "tolist"):
        classes = classes.tolist()
    if not isinstance(classes, Iterable) or isinstance(classes, Mapping | set | frozenset):
        raise InputError(f"The classes of head {head!r} must be a list, in the scores' order.")
    values = tuple(map(plain_value, classes))
    if not values:
        raise InputError(f"Head {head!r} has no classes.")
    for value in values:
        if not isinstance(value, int | str):
            raise InputError(
                f"Class {value!r} of head {head!r} is not an integer, text or boolean."
            )
    if len(set(values)) < len(values):
        repeated = Counter(values).most_common(1)[0][0]
        raise InputError(f"Head {head!r} lists the class {repeated!r} twice.")
    return values


def distinct_values(array: Array) -> list[Any]:
    """The values present in an array, in order, with whole floats as integers."""
    data = np.ma.asarray(array).compressed()
    seen = set(data.tolist() if data.dtype == object else np.unique(data).tolist())
    plain = {plain_value(value) for value in seen if not is_missing(value)}
    try:
        return sorted(plain, key=lambda value: (isinstance(value, str), value))
    except TypeError:  # such values are no classes, which the caller reports with their place
        return sorted(plain, key=repr)


def _strings(array: Array, what: str) -> Array:
    array = np.char.decode(array, errors="replace") if array.dtype.kind == "S" else array
    for at, cell in enumerate(() if array.dtype.kind == "U" else array.ravel().tolist()):
        if not (isinstance(cell, str) or is_missing(cell)):
            raise InputError(
                f"Expected one string for each row, but found {cell!r} in {what}, row "
                f"{at * len(array) // array.size}. A number has lost its zeros: keep it as text. "
                "If these are class numbers, as for a CTC loss, spell them out."
            )
    return array


def _holds_words(array: Array) -> bool:
    cells = array.tolist() if array.dtype.kind in "UO" else []
    return bool(cells) and all(isinstance(cell, str) or is_missing(cell) for cell in cells)


def _flag(name: str, spec: Mapping[str, Any], key: str) -> bool:
    value = spec.get(key, False)
    if not isinstance(value, bool):
        raise InputError(f"`{key}` of head {name!r} must be true or false, not {value!r}.")
    return value


def _shape(name: str, shape: Any) -> tuple[int, ...]:
    lengths = tuple(shape) if isinstance(shape, list | tuple) else (shape,)
    if not all(isinstance(length, int | np.integer) and length > 0 for length in lengths):
        raise InputError(f"The shape of head {name!r} must list positive integers, not {shape!r}.")
    if math.prod(lengths) > MAX_SLOTS:
        raise LimitError(f"Head {name!r} has more than the limit of {MAX_SLOTS:,} slots.")
    return tuple(map(int, lengths))


def _multilabel(name: str, spec: Mapping[str, Any]) -> tuple[tuple[str, ...], tuple[float, ...]]:
    if extra := {"shape", "classes", "pad"} & set(spec):
        raise InputError(f"The multilabel head {name!r} takes no `{min(extra)}`.")
    if isinstance(spec["multilabel"], str | bool):
        raise InputError(f"`multilabel` of head {name!r} must list the names of its attributes.")
    attributes = tuple(map(str, class_values(name, spec["multilabel"])))
    thresholds = spec.get("thresholds")
    if thresholds is None:
        return attributes, ()
    if isinstance(thresholds, Mapping):
        for key in thresholds.keys() - set(attributes):
            raise InputError(f"Head {name!r} has no attribute {key!r}. {suggest(key, attributes)}")
        thresholds = [thresholds.get(attribute, 0.5) for attribute in attributes]
    cuts = np.asarray(thresholds)
    is_usable = cuts.dtype.kind == "f" and cuts.shape in ((), (len(attributes),))
    if not is_usable or not ((cuts > 0) & (cuts < 1)).all():
        raise InputError(f"Head {name!r} needs a threshold between 0 and 1 for each attribute.")
    return attributes, tuple(np.broadcast_to(cuts, len(attributes)).tolist())

"""From the text of cells and column names to class values."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from neurometa.support.spelling import (
    BOOLEANS,
    MAYBE_NOT_A_VALUE,
    NOT_A_VALUE,
    composed,
    loose,
    require_one_spelling,
    whole,
)

_GAPS = NOT_A_VALUE | MAYBE_NOT_A_VALUE


class Vocabulary:
    """Finds the class that a cell means: by its exact text, or else by a loose match with one."""

    def __init__(
        self,
        classes: Sequence[Any],
        *,
        takes_positions: bool = True,
        aliases: Mapping[Any, Any] | None = None,
    ) -> None:
        self.aliases = aliases or {}
        self.takes_positions = takes_positions
        self.classes = tuple(classes)
        keys = [loose(value) for value in self.classes]
        counts = Counter(keys)
        self._exact = {str(value): value for value in self.classes}
        self._loose = {k: v for k, v in zip(keys, self.classes, strict=True) if counts[k] == 1}
        # Among classes such as "007", a cell 7 is more likely a mangled name than a position.
        self._has_numerals = any(isinstance(v, str) and v.isdecimal() for v in self.classes)

    def find(self, text: str) -> Any:
        """The class that the text names, or None."""
        number = whole(text)
        found = self._exact.get(text, None if number is None else self._exact.get(str(number)))
        return self._loose.get(loose(text)) if found is None else found

    def __call__(self, cell: Any) -> Any:
        """The cell's class, or its position among them. Anything else is left to be refused."""
        if self.aliases and (key := cell if cell in self.aliases else whole(cell)) in self.aliases:
            return self.aliases[key]
        if not isinstance(cell, str):
            return cell if self.takes_positions or cell is None else str(cell)
        if (found := self.find(cell)) is not None:
            return found
        number = whole(cell) if self.takes_positions and not self._has_numerals else None
        return composed(cell) if number is None else number

    def extended(self, cells: Iterable[Any], is_text: bool, place: str) -> "Vocabulary":
        """These classes, and those among the cells that are new."""
        new = [
            composed(cell) if isinstance(cell, str) else cell
            for cell in cells
            if not isinstance(cell, str) or self.find(cell) is None
        ]
        texts = sorted({cell for cell in new if isinstance(cell, str)} - _GAPS)
        # Among numbers, "nan" and "NA" are gaps. Among names, they may be names.
        others = [*self.classes, *typed(texts), *(c for c in new if not isinstance(c, str))]
        is_numeric = others and not any(isinstance(value, str) for value in others)
        gaps = dict.fromkeys(_GAPS.intersection(new) if is_numeric else ())
        new = [cell for cell in new if cell not in gaps]
        texts = sorted({cell for cell in new if isinstance(cell, str)})
        values = typed(texts) if is_text and not self._has_numerals else texts
        words = (value for value in values if isinstance(value, str))
        require_one_spelling(words, place, "declare the classes")
        classes = dict.fromkeys([*self.classes, *values, *set(new) - set(texts)])
        return Vocabulary(list(classes), aliases=gaps)


def typed(texts: Sequence[str]) -> Sequence[Any]:
    """Integers or booleans if every text is one, and otherwise the texts."""
    for values in ([whole(t) for t in texts], [BOOLEANS.get(t.casefold()) for t in texts]):
        if None not in values:
            return values
    return texts

"""Ready-made rules. Each function returns text in the rule language, for a `rules` entry.

Arguments name slots as a rule would: "code", or "line[:8]". Digits may be integers or characters.
"""

import string
from collections.abc import Iterable, Mapping, Sequence

from neurometa.errors import InputError

__all__ = [
    "column_sum",
    "date",
    "ean",
    "iban",
    "isbn10",
    "isbn13",
    "iso6346",
    "line_total",
    "relation_types",
]

_ALPHABET = string.digits + string.ascii_uppercase


def ean(digits: str, length: int = 13) -> str:
    """The check digit of an EAN-8, UPC-A (12), EAN-13 or GTIN-14.

    Examples:
        >>> barcode = {"digit": {"shape": [8], "classes": range(10)}}
        >>> knowledge = nm.Knowledge(barcode, {"check": nm.rules.ean("digit", 8)})
    """
    weights = [3 if (length - at) % 2 == 0 else 1 for at in range(length)]
    return f"{_weighted(digits, weights)} % 10 == 0 and length({digits}) == {length}"


def isbn13(digits: str) -> str:
    """An EAN-13 that starts with 978 or 979.

    Examples:
        >>> rule = nm.rules.isbn13("book")
    """
    return f"matches({digits}[:3], '97[89]') and {ean(digits)}"


def isbn10(characters: str) -> str:
    """An ISBN-10: nine digits and a check character, in which "X" is ten.

    Examples:
        >>> rule = nm.rules.isbn10("book")
    """
    last = f"{characters}[9]"
    check = f"(10 if matches({last}, 'X') else number({last}))"
    total = f"{_weighted(characters, range(10, 1, -1))} + {check}"
    return f"length({characters}) == 10 and ({total}) % 11 == 0"


def iso6346(characters: str) -> str:
    """A shipping container's number: an owner, a category, six digits and a check digit.

    Examples:
        >>> rule = nm.rules.iso6346("container")
    """
    letters = (value for value in range(10, 39) if value % 11)
    values = dict(zip(string.ascii_uppercase, letters, strict=True))
    owner = " + ".join(f"{2**at} * {_looked_up(f'{characters}[{at}]', values)}" for at in range(4))
    serial = _weighted(f"{characters}[4:]", [2**at for at in range(4, 10)])
    return (
        f"matches({characters}, '[A-Z]{{3}}[UJZ][0-9]{{7}}')"
        f" and ({owner} + {serial}) % 11 % 10 == number({characters}[10])"
    )


def iban(characters: str, length: int) -> str:
    """An IBAN of `length` characters, as for one country: its form, and its remainder by 97.

    Examples:
        >>> rule = nm.rules.iban("account", length=22)
    """
    if not 5 <= length <= 34:
        raise InputError(f"An IBAN has 5 to 34 characters, not {length}.")
    remainder = "0"
    for at in [*range(4, length), *range(4)]:
        slot = f"{characters}[{at}]"
        # A letter stands for two digits.
        shift = f"(10 if matches({slot}, '[0-9]') else 100)"
        value = _looked_up(slot, {character: value for value, character in enumerate(_ALPHABET)})
        remainder = f"({remainder} * {shift} + {value}) % 97"
    # Check digits run from 02 to 98, though 00, 01 and 99 leave the same remainders as some.
    form = f"[A-Z]{{2}}(0[2-9]|[1-8][0-9]|9[0-8])[A-Z0-9]{{{length - 4}}}"
    return f"{remainder} == 1 and matches({characters}, '{form}')"


def date(digits: str, layout: str = "YYYYMMDD") -> str:
    """A day of the Gregorian calendar. Other characters of `layout` mark slots to pass over.

    Years of two digits are taken to be from 2000 on.

    Examples:
        >>> rule = nm.rules.date("day", "YYYY-MM-DD")
    """
    fields = {}
    for letter, lengths in [("Y", (2, 4)), ("M", (2,)), ("D", (2,))]:
        start, count = layout.find(letter), layout.count(letter)
        if count not in lengths or layout[start : start + count] != letter * count:
            raise InputError(f"The layout {layout!r} needs YY or YYYY, MM and DD, once each.")
        fields[letter] = (start, start + count)
    year, month, day = (f"number({digits}[{start}:{stop}])" for start, stop in fields.values())
    is_leap = f"{year} % 4 == 0 and ({year} % 100 != 0 or {year} % 400 == 0)"
    last = (
        f"((29 if {is_leap} else 28) if {month} == 2 else 30 if {month} in (4, 6, 9, 11) else 31)"
    )
    first_year = 1 if "YYYY" in layout else 0
    return f"{year} >= {first_year} and 1 <= {month} <= 12 and 1 <= {day} <= {last}"


def column_sum(addends: Sequence[str], total: str) -> str:
    """Numbers, each a row of digits, that add up to a total.

    Examples:
        >>> rule = nm.rules.column_sum(["first", "second"], "total")
    """
    if isinstance(addends, str) or not addends:
        raise InputError("`addends` must list the numbers, as in ['a', 'b'].")
    return f"{' + '.join(f'number({each})' for each in addends)} == number({total})"


def line_total(quantity: str, price: str, total: str) -> str:
    """Quantity times price, each a row of digits, with price and total in the same unit.

    Examples:
        >>> rule = nm.rules.line_total("quantity", "price", "total")
    """
    return f"number({quantity}) * number({price}) == number({total})"


def relation_types(
    subject: str,
    relation: str,
    object_: str,
    types: Mapping[str, tuple[Iterable[str], Iterable[str]]],
) -> str:
    """For each relation listed, the classes that its subject and its object may have.

    Examples:
        >>> types = {"rides": (["person"], ["horse", "bike"])}
        >>> rule = nm.rules.relation_types("subject", "verb", "object", types)
    """
    if any(isinstance(side, str) for sides in types.values() for side in sides):
        raise InputError("Each relation needs two lists of classes: its subjects and its objects.")
    clauses = [
        f"implies({relation} == {name!r}, "
        f"{subject} in {_listed(subjects)} and {object_} in {_listed(objects)})"
        for name, (subjects, objects) in types.items()
    ]
    return f"all([{', '.join(clauses)}])"


def _weighted(digits: str, weights: Iterable[int]) -> str:
    listed = list(weights)
    return f"sum({listed}[_i] * number({digits}[_i]) for _i in range({len(listed)}))"


def _looked_up(slot: str, values: Mapping[str, int]) -> str:
    """A character's value, whatever classes the slot has. Any other character counts 0."""
    return f"sum(_v for _c, _v in {list(values.items())} if matches({slot}, _c))"


def _listed(classes: Iterable[str]) -> list[object]:
    return sorted(value.item() if hasattr(value, "item") else value for value in classes)

"""Ready-made rules. Each function returns text in the rule language, for a `rules` entry.

Arguments name slots as a rule would: "code", or "line[:8]". Digits may be integers or characters.
"""

import re
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence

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
    "printed_date",
    "relation_types",
]

_ALPHABET = string.digits + string.ascii_uppercase
_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July", "August"),
    *("September", "October", "November", "December"),
)
_LEAP = "(0[48]|[2468][048]|[13579][26])"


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

    Years of two digits are taken to be from 2000 on. A text head must be as long as the layout.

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
    is_day = f"{year} >= {first_year} and 1 <= {month} <= 12 and 1 <= {day} <= {last}"
    return f"fills({digits}, {len(layout)}) and {is_day}"


def printed_date(
    text: str,
    order: str | Sequence[str] = "DMY",
    *,
    separators: Iterable[str] = ("-", "/", ".", " "),
    months: Sequence[str | Sequence[str]] = _MONTHS,
    before: str = "",
    after: str = "",
) -> str:
    """A day of the calendar as it is printed: 5/3/18, 05-03-2018, 5 Mar 2018 or March 5, 2018.

    A year has two digits, or is from 1900 to 2099. Between numbers the same separator stands both
    times. With a month's name it may be any, a comma, or none.

    Args:
        text: A text head, or a head of characters with a pad.
        order: "DMY", "MDY" or "YMD", or a list of those.
        separators: What may stand between the parts. With "", numbers keep their leading zeros.
        months: Twelve names, each of which may be cut to three letters. Or twelve lists of all
            the spellings. Letter case does not matter.
        before: A pattern for what comes first, such as "(DATE:)?".
        after: A pattern for what follows, such as a time.

    Examples:
        >>> rule = nm.rules.printed_date("text", ["DMY", "YMD"], before="(DATE:)?")
    """
    orders, marks = [order] if isinstance(order, str) else order, list(map(re.escape, separators))
    if not orders or not {*orders} <= {"DMY", "MDY", "YMD"}:
        raise InputError(f"`order` must be 'DMY', 'MDY' or 'YMD', or a list of those: {order!r}.")
    if len(months) != 12 or not all(months) or not marks:
        raise InputError("A printed date needs twelve `months`, and at least one of `separators`.")
    spellings = [[each, each[:3]] if isinstance(each, str) else each for each in months]
    if months is _MONTHS:
        spellings[8] = [*spellings[8], "Sept"]
    names = [_either(map(_any_case, each)) for each in spellings]
    loose = _either([*marks, ", ?", r"\. ", ""])
    forms = [
        *(form for mark in marks for form in _dates(orders, mark, None)),
        *_dates(orders, loose, names),
    ]
    return f"matches({text}, {f'({before}){_either(forms)}({after})'!r})"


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


def _dates(orders: Sequence[str], gap: str, names: Sequence[str] | None) -> Iterator[str]:
    """Patterns for the days that every month has, and for each of those that some lack."""
    zero = "0?" if gap else "0"
    months = names or [f"{zero}{month}" if month < 10 else str(month) for month in range(1, 13)]
    any_year = "(19|20)?[0-9]{2}"
    for day, numbers, year in [
        (f"({zero}[1-9]|1[0-9]|2[0-8])", range(1, 13), any_year),
        ("(29|30)", (1, *range(3, 13)), any_year),
        ("31", (1, 3, 5, 7, 8, 10, 12), any_year),
        ("29", (2,), f"((19|20)?{_LEAP}|(20)?00)"),
    ]:
        parts = {"D": day, "M": _either(months[number - 1] for number in numbers), "Y": year}
        yield from (gap.join(parts[letter] for letter in order) for order in orders)


def _either(patterns: Iterable[str]) -> str:
    return f"({'|'.join(dict.fromkeys(patterns))})"


def _any_case(word: str) -> str:
    cases = (sorted({c, *(e for e in (c.upper(), c.lower()) if len(e) == 1)}) for c in word)
    return "".join(f"[{re.escape(''.join(each))}]" for each in cases)


def _weighted(digits: str, weights: Iterable[int]) -> str:
    listed = list(weights)
    return f"sum({listed}[_i] * number({digits}[_i]) for _i in range({len(listed)}))"


def _looked_up(slot: str, values: Mapping[str, int]) -> str:
    """A character's value, whatever classes the slot has. Any other character counts 0."""
    return f"sum(_v for _c, _v in {list(values.items())} if matches({slot}, _c))"


def _listed(classes: Iterable[str]) -> list[object]:
    return sorted(value.item() if hasattr(value, "item") else value for value in classes)

"""The form of a head that spells text: a pattern, a check digit, or a list of words."""

import re
import string
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from operator import contains

import numpy as np

from neurometa import rules
from neurometa.knowledge.heads import Head
from neurometa.suggestion.evidence import ALWAYS, Draft, Evidence, Examples, Proposal
from neurometa.support.arrays import Array

_KINDS = {"[0-9]": string.digits, "[A-Z]": string.ascii_uppercase, "[a-z]": string.ascii_lowercase}
_KIND_OF = {character: kind for kind, characters in _KINDS.items() for character in characters}
# A pattern has this many branches at most, each for at least this share of the rows, and two.
_MOST_FORMS, _LEAST_SHARE = 8, 0.01
# So many rows must agree before a run of letters or digits is taken to be a fixed word.
_FIXED_ROWS = 20
_MOST_CASES = 5
_RANDOM_STRINGS = 500
_TRIED = 10

Test = Callable[[str], object]


def proposals(examples: Examples) -> Iterator[Proposal]:
    for head in examples.heads.values():
        if head.kind == "scored" and (spelt := _spelt(examples, head)):
            yield from spelt.patterns()
            yield from filter(None, [spelt.check_digit() or spelt.words()])


def pattern_of(texts: Sequence[str]) -> str:
    """A regular expression for the commonest forms: runs of digits, of letters and of marks."""
    forms: dict[tuple[str, ...], list[list[str]]] = defaultdict(list)
    for text in texts:
        runs = [(kind, "".join(run)) for kind, run in groupby(text, _kind)]
        forms[tuple(kind for kind, _ in runs)].append([run for _, run in runs])
    common = sorted(forms, key=lambda form: (-len(forms[form]), form))[:_MOST_FORMS]
    return "|".join(
        "".join(map(_run, form, zip(*forms[form], strict=True)))
        for form in common
        if len(forms[form]) >= max(2, _LEAST_SHARE * len(texts))
    )


def _kind(character: str) -> str:
    is_special = character in r"\.^$*+?{}[]|()"
    return _KIND_OF.get(character) or "\\" * is_special + character


def _run(kind: str, runs: Sequence[str]) -> str:
    """One run of a form. Lengths at either end that only a stray row has are left out."""
    word, count = Counter(runs).most_common(1)[0]
    if kind in _KINDS and count >= max(_FIXED_ROWS, 0.98 * len(runs)):
        return word
    lengths, strays = sorted(map(len, runs)), len(runs) // 100
    least, most = lengths[strays], lengths[-1 - strays]
    return kind + ("" if most == 1 else f"{{{most}}}" if least == most else f"{{{least},{most}}}")


@dataclass(frozen=True, eq=False)
class _Spelt:
    """The true strings of some rows, and the characters that the head could have had instead."""

    examples: Examples
    head: Head
    rows: Array
    texts: Array
    alphabet: Sequence[str]

    def patterns(self) -> Iterator[Proposal]:
        """One pattern, or one for each value of a given head that tells the forms apart."""
        name = f"{self.head.name}_format"
        for given in self.examples.choices:
            if given.kind != "given" or not 1 < len(given.classes) <= _MOST_CASES:
                continue
            codes = self.examples.codes(given)[self.rows]
            cases = {value: codes == code for code, value in enumerate(given.classes)}
            if any(self._sets_apart(mask) for mask in cases.values()):
                for value, mask in cases.items():
                    label = re.sub(r"\W+", "_", f"{name}_{value}")
                    yield from self._among(mask)._pattern(label, f"{given.name} == {value!r}")
                return
        yield from self._pattern(name, None)

    def check_digit(self) -> Proposal | None:
        name, length = self.head.name, Counter(map(len, self.texts)).most_common(1)[0][0]
        checks: dict[str, Test] = {f"luhn({name})": _passes_luhn} if length > 3 else {}
        if length in (8, 12, 13, 14):
            checks[rules.ean(name, length)] = partial(_passes_ean, length)
        for text, test in checks.items():
            evidence = Evidence(self.examples, self.rows, *self._judged(test, slice(None)))
            if evidence.convinces(_TRIED):
                return Proposal.of(f"{name}_check", Draft(text), evidence)
        return None

    def words(self) -> Proposal | None:
        evidence = self._tested(lambda texts: partial(contains, set(texts)))
        # Where nearly every possible string was seen, as with small numbers, a list says nothing.
        if not evidence.convinces(_TRIED) or not self._is_sparse:
            return None
        table = self.examples.new_name(f"{self.head.name}_words")

        def draft(mask: Array) -> Draft:
            words = [[word] for word in sorted(set(self.texts[mask[self.rows]]) - {""})]
            tables = {table: {"columns": ["word"], "rows": words}}
            return Draft(f"table({self.head.name}, {table})", tables=tables) if words else ALWAYS

        every = np.ones(len(self.examples.predictions), dtype=bool)
        return Proposal.of(f"known_{self.head.name}", draft(every), evidence, draft)

    def _pattern(self, name: str, premise: str | None) -> Iterator[Proposal]:
        evidence = self._tested(lambda texts: re.compile(pattern_of(texts)).fullmatch)

        def draft(mask: Array) -> Draft:
            if not (pattern := pattern_of(self.texts[mask[self.rows]].tolist())):
                return ALWAYS
            text = f"matches({self.head.name}, {pattern!r})"
            return Draft(f"implies({premise}, {text})" if premise else text)

        if evidence.convinces(_TRIED):
            every = np.ones(len(self.examples.predictions), dtype=bool)
            yield Proposal.of(name, draft(every), evidence, draft)

    def _sets_apart(self, mask: Array) -> bool:
        """Whether these rows' pattern fits them, and few of the others."""
        fits = re.compile(pattern_of(self.texts[mask].tolist())).fullmatch
        passes = np.array([bool(fits(text)) for text in self.texts])
        is_enough = min(mask.sum(), (~mask).sum()) >= _FIXED_ROWS
        return bool(is_enough and passes[~mask].mean() < passes[mask].mean() / 2)

    def _among(self, mask: Array) -> "_Spelt":
        return _Spelt(self.examples, self.head, self.rows[mask], self.texts[mask], self.alphabet)

    def _tested(self, learn: Callable[[list[str]], Test]) -> Evidence:
        return self.examples.tested(
            self.rows, lambda old, new: self._judged(learn(self.texts[old].tolist()), new)
        )

    def _judged(self, test: Test, among: Array | slice) -> tuple[Array, Array]:
        broken = np.array([not test(text) for text in self.texts[among]], dtype=bool)
        return broken, np.full(len(broken), np.mean([not test(text) for text in self._random]))

    @cached_property
    def _random(self) -> list[str]:
        """Strings of the true lengths, whose characters are drawn independently."""
        rng = np.random.default_rng(self.examples.seed)
        pool = np.array(self.alphabet, dtype=object)
        lengths = map(len, rng.choice(self.texts, _RANDOM_STRINGS))
        return ["".join(rng.choice(pool, length)) for length in lengths]

    @property
    def _is_sparse(self) -> bool:
        """Whether most words turn into no other when crossed with one, character by character."""
        rng, words = np.random.default_rng(self.examples.seed), set(self.texts)
        mixed = (
            "".join(b[at] if at < len(b) and rng.random() < 0.5 else c for at, c in enumerate(a))
            for a, b in rng.choice(self.texts, (_RANDOM_STRINGS, 2))
        )
        return bool(np.mean([each in words for each in mixed]) < 0.7)


def _spelt(examples: Examples, head: Head) -> _Spelt | None:
    """None unless the head spells text, and some row has all of it."""
    codes, pieces = examples.codes(head), np.array(list(map(str, head.classes)), dtype=object)
    if head.is_text:
        rows = np.flatnonzero(codes >= 0)
        alphabet = sorted({*string.ascii_letters, *string.digits, *"".join(pieces[codes[rows]])})
        return _Spelt(examples, head, rows, pieces[codes[rows]], alphabet) if len(rows) else None
    if len(head.shape) != 1 or head.attributes:
        return None
    alphabet = [piece for code, piece in enumerate(pieces) if code != head.pad_code]
    if set(map(len, alphabet)) != {1}:
        return None
    if head.pad_code is not None:
        pieces[head.pad_code] = ""
    rows = np.flatnonzero((codes >= 0).all(axis=1))
    texts = pieces[codes[rows]].sum(axis=1)
    return _Spelt(examples, head, rows, texts, alphabet) if len(rows) else None


def _passes_luhn(text: str) -> bool:
    if not (text.isascii() and text.isdigit()):
        return False
    digits = [int(character) for character in reversed(text)]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _passes_ean(length: int, text: str) -> bool:
    if not (text.isascii() and text.isdigit() and len(text) == length):
        return False
    digits = [int(character) for character in reversed(text)]
    return (sum(digits[::2]) + 3 * sum(digits[1::2])) % 10 == 0

"""Conditions compiled for an alphabet, and the faults that this shows."""

import string
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from neurometa.errors import ContradictionError, RuleError
from neurometa.knowledge.syntax.declarations import Declarations
from neurometa.knowledge.text.alphabet import Alphabet, Trellis, alphabet_of
from neurometa.knowledge.text.conditions import ALWAYS, AllOf, Condition

_LENGTH_STEP = 8


class Compiled(NamedTuple):
    """The trellis of all that fits the budget, and what strings must be tested for besides."""

    trellis: Trellis
    left_out: Condition

    @property
    def is_whole(self) -> bool:
        return self.left_out == ALWAYS


def compiled(condition: Condition, alphabet: Alphabet, frames: int) -> Compiled:
    """For the strings that so many frames can spell."""
    longest = -(-frames * alphabet.longest // _LENGTH_STEP) * _LENGTH_STEP
    return _compiled(condition, alphabet, longest if condition.effort else 0)


def require_spellable(
    knowledge: Declarations, rules: list[str], condition: Condition, alphabet: Alphabet, frames: int
) -> None:
    """Refuse rules that no string in this alphabet obeys."""
    if compiled(condition, alphabet, frames).trellis.accepts.any():
        return
    named = f"Rule {rules[0]!r}" if len(rules) == 1 else f"The rules {rules} together"
    mentioned = {*string.printable, *str(knowledge.to_dict()), *alphabet.characters}
    wider = alphabet_of(("", *sorted(mentioned)))
    used = np.unique(compiled(condition, wider, frames * alphabet.longest).trellis.edge_class)
    if len(used):
        absent = [wider.pieces[at] for at in used if wider.pieces[at] not in alphabet.pieces]
        shown = ", ".join(map(repr, absent[:8])) + (", …" if len(absent) > 8 else "")
        raise RuleError(
            f"{named} cannot be spelt in the model's alphabet, which has no class for {shown}. "
            "Change the rule, or rename the classes, as with `[c.upper() for c in classes]`."
        )
    # Any other might hold of a longer string than these frames can spell.
    if not condition.effort and all(knowledge.rules[name].is_hard for name in rules):
        raise ContradictionError(f"{named} can never hold: no string fits.")


@lru_cache(maxsize=512)
def _compiled(condition: Condition, alphabet: Alphabet, longest: int) -> Compiled:
    whole = condition if isinstance(condition, AllOf) else AllOf((condition,))
    automaton, left_out = whole.relaxed(alphabet.characters, range(longest + 1))
    return Compiled(alphabet.trellis(automaton), AllOf.of(left_out))

"""Parting the rules into those of each text head, and those that the other engines take."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from neurometa.core.predictions import Predictions
from neurometa.core.scores.text import Text
from neurometa.errors import InputError, RuleError
from neurometa.knowledge import Knowledge
from neurometa.knowledge.syntax import foreign
from neurometa.knowledge.syntax.lowering import names_head
from neurometa.knowledge.syntax.parsing import parse


@dataclass(frozen=True, eq=False)
class Tie:
    """A text head, and all the rules and other heads that must be solved together with it."""

    knowledge: Knowledge
    text: str
    others: tuple[str, ...]
    rules: dict[str, tuple[str, ...]]
    """The other heads that each rule names."""

    @property
    def hard(self) -> tuple[str, ...]:
        return tuple(name for name in self.rules if self.knowledge.rules[name].is_hard)

    @property
    def soft(self) -> tuple[str, ...]:
        return tuple(name for name in self.rules if self.knowledge.rules[name].weight is not None)

    @property
    def prices(self) -> dict[str, float]:
        """The declared weights of the soft rules."""
        return {name: self.knowledge.rules[name].weight or 0 for name in self.soft}

    @property
    def flags(self) -> tuple[str, ...]:
        return tuple(name for name in self.rules if self.knowledge.rules[name].action == "flag")


def ties_of(predictions: Predictions) -> tuple[Tie, ...]:
    return _parted(*_key(predictions))[0]


def untied(predictions: Predictions) -> Predictions | None:
    """The scored heads that no rule ties to a text, if any, under their own rules."""
    _, heads, knowledge = _parted(*_key(predictions))
    return predictions.only(heads, knowledge) if heads else None


def text_spans(predictions: Predictions) -> list[slice]:
    """Chunks of rows that are small enough for every text head."""
    return max((text_scores(predictions, n).spans() for n in predictions.text_heads), key=len)


def text_chunks(predictions: Predictions) -> Iterator[tuple[slice, Predictions]]:
    """Those rows, each at a cost that does not grow with the strings of the others."""
    bare = predictions.bare()
    for rows in text_spans(predictions):
        some = bare[rows]
        yield rows, some.with_scores({n: text_scores(some, n).compact() for n in some.text_heads})


def text_scores(predictions: Predictions, head: str) -> Text:
    scores = predictions.scores(head)
    assert isinstance(scores, Text)
    return scores


def _key(predictions: Predictions) -> tuple[Knowledge, tuple[tuple[str, str], ...]]:
    if predictions.knowledge is None:
        raise InputError("These predictions have no knowledge: pass `knowledge=` when making them.")
    heads = predictions.all_heads.items()
    return predictions.knowledge, tuple((n, "text" if h.is_text else h.kind) for n, h in heads)


@lru_cache(maxsize=64)
def _parted(
    knowledge: Knowledge, heads: tuple[tuple[str, str], ...]
) -> tuple[tuple[Tie, ...], tuple[str, ...], Knowledge | None]:
    kinds = dict(heads)
    texts = [name for name, kind in heads if kind == "text"]
    named = {rule: _heads_named(knowledge, rule, kinds) for rule in knowledge.rules}
    # A given head has one value in a row, so it ties nothing together.
    links = {rule: {n for n in names if kinds[n] != "given"} for rule, names in named.items()}
    groups = [{name} for name, kind in heads if kind != "given"]
    for linked in filter(None, links.values()):
        joined = set().union(*(group for group in groups if group & linked))
        groups = [joined, *(group for group in groups if not group & linked)]
    tied = [group for group in groups if group & {*texts}]
    rest = tuple(n for n, kind in heads if kind == "scored" and not any(n in g for g in tied))
    if not rest:
        tied[0] = tied[0].union(*(group for group in groups if group not in tied))

    ties = []
    for group in tied:
        takes_loose = not rest and group is tied[0]
        rules = [r for r, names in links.items() if names & group or (takes_loose and not names)]
        for rule in (rule for rule in rules if rule in knowledge.scene_rules):
            text = min(group & {*texts})
            raise RuleError(
                f"Rule {rule!r} works across rows, which the text head {text!r} cannot."
            )
        # The last that is named is the total of a sum, which the others determine.
        mentions = [
            *(name for name in texts if name in group),
            *(n for r in rules for n in named[r]),
        ]
        text = [name for name in mentions if name in texts][-1]
        others = {rule: tuple(name for name in named[rule] if name != text) for rule in rules}
        every = dict.fromkeys(name for names in others.values() for name in names)
        ties.append(Tie(knowledge, text, tuple(every), others))
    if not rest:
        return tuple(ties), (), None
    document = knowledge.to_dict()
    taken = {rule for tie in ties for rule in tie.rules}
    document["rules"] = {n: rule for n, rule in document["rules"].items() if n not in taken}
    document["heads"] = {n: h for n, h in document["heads"].items() if n not in set().union(*tied)}
    return tuple(ties), rest, Knowledge(**document)


def _heads_named(knowledge: Knowledge, name: str, kinds: dict[str, str]) -> list[str]:
    rule = knowledge.rules[name]
    if callable(rule.source):
        return foreign.known_predicate_heads(name, rule.source, kinds)
    if rule.is_smt:
        return [head for head in kinds if names_head(rule, head)]
    source = parse(name, rule.source)
    source.require_known([*kinds, *knowledge.constants, *knowledge.tables])
    return list(dict.fromkeys(node.id for node in source.free_names() if node.id in kinds))

"""What each column of a table of predictions holds, going by its name: HEAD[SLOT]_FIELD_ITEM."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from neurometa.errors import InputError, suggest
from neurometa.knowledge import Head
from neurometa.support.spelling import composed, loose

Slot: TypeAlias = tuple[int, ...]
Grid: TypeAlias = dict[tuple[Slot, str], int]
"""The column for each slot and item. The item is a class, an attribute, a dimension or ""."""

TEXT_FORMS = ("ctc", "candidates")
FORMS = (*TEXT_FORMS, "logits", "probs", "pred")
INDEX = "__index__"
"""What an index that has no name is called."""

# In each row field, earlier names win over later ones.
_ROW_FIELDS = {
    "ids": ("id", "ids", "image id", "sample id", "row id", "filename", "file", "path", "image"),
    "groups": ("group", "groups", "group id"),
    "model_id": ("model id",),
}
_GAP = r"[\s_.:-]"
_WORDS = {
    "logits": "(pred(icted)?_)?(logits?|log_?probs?)",
    "probs": "(pred(icted)?_)?prob(s|a|ability|abilities)?",
    "pred": "y_pred|pred(icted)?_(label|class)|pred(s|icted|ictions?)?",
    "labels": "y_true|true_(label|class)|ground_truth|truth|target|labels?",
    "confidence": "(pred(icted|iction)?_)?conf(idence)?",
    "embeddings": "emb(eddings?)?",
}
_PATTERNS = {
    field: re.compile(
        rf"((?P<head>.+?){_GAP}+)??(?P<word>{words.replace('_', _GAP)})({_GAP}(?P<item>.+))?",
        re.IGNORECASE,
    )
    for field, words in _WORDS.items()
}
_TEXT = re.compile(
    rf"((?P<head>.+?){_GAP}+)??"
    rf"(?P<word>ctc|lengths|classes|candidates?|log{_GAP}?probs?)({_GAP}?(?P<item>[0-9]+))?",
    re.IGNORECASE,
)
_BRACKETS = re.compile(r"(.*?)\s*\[([\d,\s]+)\]")
_TWO_LETTERS = re.compile(r"[^\W\d]{2}")
_LONGEST_NAME = 500


class Role(NamedTuple):
    field: str
    head: str = ""
    slot: Slot = ()
    item: str = ""
    is_restyled: bool = False
    """Whether the name is in capitals or in words, so that the item's spelling may be too."""


@dataclass(frozen=True)
class Layout:
    heads: Mapping[str, Mapping[str, Grid]]
    """By head and field. Per-row embeddings are under the head ""."""
    row_fields: Mapping[str, int]
    context: Mapping[str, int]
    restyled: Collection[str]
    """The heads whose score columns have restyled names."""


@dataclass(frozen=True)
class Naming:
    """`renames` maps the usual name to the table's own, with `*` for a part that they share."""

    declared: Mapping[str, Head]
    sole_head: str | None
    renames: Mapping[str, str]
    spared: Collection[str] = ()
    """The loose names of columns that have another role, so that a bare `*` passes them over."""

    def recognised(self, names: Sequence[str]) -> int:
        """How much a row looks like the header."""
        patterns = [(usual, own) for usual, own in self.renames.items() if own.strip("*")]
        words = (name for name in names if _TWO_LETTERS.search(name))
        return sum(self._role(_renamed(name, patterns), False) is not None for name in words)

    def layout(self, names: Sequence[str], lists: Collection[int], index: str | None) -> Layout:
        """`lists` are the columns whose cells hold whole arrays."""
        usual = self._usual_names(names)
        roles = {column: self._role(name, column in lists) for column, name in usual.items()}
        found = {column: role for column, role in roles.items() if role}
        found |= self._text_roles(usual, lists)
        scored = list(dict.fromkeys(role.head for role in found.values() if role.field in FORMS))
        if not scored:
            raise InputError(
                f"There are no predictions among the columns {_listed(names)}. Expected prob_CLASS "
                "or logit_CLASS for each class, pred, or for text candidate_N with logprob_N. "
                "Name other columns with `columns`."
            )
        unnamed = self._unnamed_head(scored)
        if "" in scored:
            # Beside predictions with no prefix, `old_pred` is a remark and not a second head.
            scored = []
        heads: dict[str, dict[str, Grid]] = defaultdict(lambda: defaultdict(dict))
        for column, role in found.items():
            if (head := self._owner(role, scored, unnamed, names[column])) is not None:
                grid = heads[head][role.field]
                if (other := grid.setdefault((role.slot, role.item), column)) != column:
                    raise InputError(
                        f"The columns {names[other]!r} and {names[column]!r} seem to hold the same "
                        "thing. Remove one, or name the right one with `columns`."
                    )
        for fields in heads.values():
            _keep_one_form(fields)
        row_fields = _row_fields(usual)
        used = {c for fields in heads.values() for grid in fields.values() for c in grid.values()}
        if index in names and names.index(index) not in {*used, *row_fields.values()}:
            row_fields.setdefault("ids", names.index(index))
        used |= set(row_fields.values())
        context = {name: c for c, name in enumerate(names) if c not in used and name}
        restyled = {role.head or unnamed or "" for role in found.values() if role.is_restyled}
        return Layout({name: dict(f) for name, f in heads.items()}, row_fields, context, restyled)

    def _text_roles(self, names: Mapping[int, str], lists: Collection[int]) -> dict[int, Role]:
        """These words are common, so they only count where together they make up a text head."""
        by_head: dict[str, dict[int, Role]] = defaultdict(dict)
        for column, name in names.items():
            if len(name) <= _LONGEST_NAME and (match := _TEXT.fullmatch(composed(name).strip())):
                word, prefix = re.sub(_GAP, "", match["word"]).lower(), match["head"] or ""
                head = self._head_and_slot(prefix if match["word"].islower() else prefix.lower())[0]
                field = word if word == "ctc" else word.removesuffix("s") + "s"
                by_head[head][column] = Role(field, head, (), match["item"] or "")
        found: dict[int, Role] = {}
        for roles in by_head.values():
            strings, logs = (
                {role.item for role in roles.values() if role.field == field}
                for field in ("candidates", "logprobs")
            )
            if any(
                role.field == "ctc" and not role.item and c in lists for c, role in roles.items()
            ):
                found |= {
                    c: r for c, r in roles.items() if r.field in ("ctc", "lengths", "classes")
                }
            elif strings and strings == logs:
                found |= {c: r for c, r in roles.items() if r.field in ("candidates", "logprobs")}
            elif logs and logs < strings:
                bare = next(c for c, role in roles.items() if role.item not in logs)
                raise InputError(f"Column {names[bare]!r} has no column of log-probabilities.")
        return found

    def _usual_names(self, names: Sequence[str]) -> dict[int, str]:
        """The name that each column is read by. One that a rename displaces is left out."""
        chosen: dict[int, str] = {}
        for usual, own in sorted(self.renames.items(), key=lambda pair: pair[1] == "*"):
            sample = usual.replace("*", "0")
            if ("*" in usual) != ("*" in own) or not (
                self._role(sample, True) or _TEXT.fullmatch(sample)
            ):
                raise InputError(
                    f"`columns` cannot read {own!r} as {usual!r}. Map a usual name to the table's "
                    "own, as in {'label': 'answer', 'id': 'photo', 'prob_*': 'score_*'}."
                )
            matches = {
                column: new
                for column, name in enumerate(names)
                if name and column not in chosen and (new := _filled_in(usual, own, name))
                if own != "*" or not (self._role(name, True) or loose(name) in self.spared)
            }
            if not matches:
                raise InputError(f"There is no column {own!r}. {suggest(own, names)}")
            chosen |= matches
        taken = {role[:2] for name in chosen.values() if (role := self._role(name, True))}
        free = {
            column: name
            for column, name in enumerate(names)
            if (self._role(name, True) or Role(""))[:2] not in taken
        }
        return dict(sorted((free | chosen).items()))

    def _role(self, name: str, is_list: bool) -> Role | None:
        if len(name) > _LONGEST_NAME:
            return None
        name = composed(name).strip()
        head, slot = self._head_and_slot(name)
        if head in self.declared and self.declared[head].kind == "given":
            return Role("values", head, slot)
        for field, aliases in _ROW_FIELDS.items():
            if loose(name) in aliases:
                return Role(field)
        for field, pattern in _PATTERNS.items():
            if not (match := pattern.fullmatch(name)):
                continue
            is_restyled = not match["word"].islower()
            prefix, item = match["head"] or "", (match["item"] or "").strip()
            head, slot = self._head_and_slot(prefix.lower() if is_restyled else prefix)
            is_restyled |= name[match.end("word") :].startswith(" ")
            if self._takes(field, head, item, is_list):
                return Role(field, head, slot, item, is_restyled and field in ("logits", "probs"))
        return None

    def _takes(self, field: str, head: str, item: str, is_list: bool) -> bool:
        if field in ("logits", "probs"):
            return bool(item) or is_list
        if field == "embeddings":
            return item.isdecimal() if item else is_list
        declared = self.declared.get(head or self.sole_head or "")
        return not item or loose(item) in map(loose, declared.attributes if declared else ())

    def _head_and_slot(self, prefix: str) -> tuple[str, Slot]:
        """`digit[3]` is always a slot. `digit_3` is one only if `digit` is declared with slots."""
        slot = ""
        if brackets := _BRACKETS.fullmatch(prefix):
            prefix, slot = brackets.groups()
        names = {loose(name): name for name in self.declared}
        name = prefix if prefix in self.declared else names.get(loose(prefix))
        for key, candidate in names.items() if name is None and not slot else ():
            numbered = re.fullmatch(rf"{re.escape(key)}[ .]?(\d+([ .]\d+)*)", loose(prefix))
            if numbered and self.declared[candidate].shape:
                name, slot = candidate, numbered[1]
        return name or "_".join(prefix.split()), tuple(map(int, re.findall(r"\d+", slot)))

    def _unnamed_head(self, scored: list[str]) -> str | None:
        """The head of the columns that name none."""
        if "" not in scored:
            return scored[0] if len(scored) == 1 else None
        if self.sole_head is None:
            raise InputError(
                "The knowledge has several heads, so each column of predictions must start with "
                "the name of one, as in HEAD_prob_CLASS."
            )
        return self.sole_head

    def _owner(self, role: Role, scored: list[str], unnamed: str | None, name: str) -> str | None:
        """The head that a column belongs to, if any."""
        if role.field in _ROW_FIELDS:
            return None
        if role.head:
            return role.head if role.head in (*scored, *self.declared, unnamed) else None
        if role.field == "embeddings" and not role.slot:
            return ""
        if unnamed is None and role.field == "labels":
            raise InputError(
                f"Column {name!r} does not say which of the heads {scored} it belongs to. "
                f"Call it, for example, {scored[0]}_label."
            )
        return unnamed


def _keep_one_form(fields: dict[str, Grid]) -> None:
    """Tables often repeat themselves. The richest form is read, and the rest becomes context."""
    forms = [form for form in FORMS if form in fields]
    for field in [*forms[1:], *(["confidence"] if forms[:1] != ["pred"] else [])]:
        fields.pop(field, None)


def _row_fields(names: Mapping[int, str]) -> dict[str, int]:
    columns = {loose(name): column for column, name in reversed(list(names.items()))}
    found = {f: [columns[a] for a in aliases if a in columns] for f, aliases in _ROW_FIELDS.items()}
    return {field: candidates[0] for field, candidates in found.items() if candidates}


def _filled_in(usual: str, own: str, name: str) -> str | None:
    """The usual name for a column, if its name fits the pattern `own`."""
    if "*" not in own:
        return usual if loose(own) == loose(name) else None
    match = re.fullmatch(re.escape(own).replace(r"\*", "(.+)"), name, re.IGNORECASE)
    return match and usual.replace("*", match[1])


def _renamed(name: str, renames: Sequence[tuple[str, str]]) -> str:
    return next((new for usual, own in renames if (new := _filled_in(usual, own, name))), name)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:12])) + (", …" if len(names) > 12 else "")

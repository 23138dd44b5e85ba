"""The fewest insertions, deletions and replacements that turn one string into another."""

from typing import NamedTuple


class Edit(NamedTuple):
    """`old` becomes `new`, at a position of the first string. Either may be ''."""

    at: int
    old: str
    new: str

    def __str__(self) -> str:
        if self.old and self.new:
            return f"replaced {self.old!r} with {self.new!r} at {self.at}"
        return f"{'dropped' if self.old else 'inserted'} {self.old or self.new!r} at {self.at}"


def edit_distance(before: str, after: str) -> int:
    from rapidfuzz.distance import Levenshtein

    return Levenshtein.distance(before, after)


def edits(before: str, after: str) -> tuple[Edit, ...]:
    """Single characters, from left to right."""
    from rapidfuzz.distance import Levenshtein

    return tuple(
        Edit(
            step.src_pos,
            "" if step.tag == "insert" else before[step.src_pos],
            "" if step.tag == "delete" else after[step.dest_pos],
        )
        for step in Levenshtein.editops(before, after)
    )

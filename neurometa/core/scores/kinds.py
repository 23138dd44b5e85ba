"""The kinds of scores, by name."""

from abc import ABC
from typing import Any, Literal, TypeAlias

from neurometa.core.scores.base import Scores
from neurometa.core.scores.labels import Labels
from neurometa.core.scores.slots import Logits, Probs
from neurometa.knowledge.heads import Head

Form: TypeAlias = Literal["logits", "probs", "labels"]

KINDS: dict[str, type[Scores]] = {kind.form: kind for kind in (Logits, Probs, Labels)}


class ScoresByForm(ABC):  # noqa: B024
    """What the old path `neurometa.scores.Scores` stands for: it builds the kind that is named.

    It has the same base as `Scores`, or Python would not let an unpickled one change its class.
    """

    from_labels = Labels.of

    def __new__(cls, head: Any = None, form: str = "", *arrays: Any, **named: Any) -> Any:
        return KINDS[form](head, *arrays, **named) if form else super().__new__(cls)

    def __setstate__(self, state: dict[str, Any]) -> None:
        object.__setattr__(self, "__class__", KINDS[state.pop("form")])
        vars(self).update(state)

    @staticmethod
    def from_numbers(head: Head, form: Form, data: Any) -> Scores:
        return KINDS[form].of(head, data)

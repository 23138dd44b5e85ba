"""The Part contract, for parts that are made of other parts: all that those offer is handed on."""

import copy
from collections.abc import Callable, Iterable, Iterator
from types import MethodType
from typing import Any, ClassVar, TypeVar

from neurometa.core.contracts import (
    Frozen,
    Part,
    head_of,
    joint_needs,
    knowledge_of,
    lacks_metric,
    listed,
    name_of,
)
from neurometa.core.fingerprint import Fingerprint
from neurometa.knowledge import Knowledge

Function = TypeVar("Function", bound=Callable[..., Any])


class Wrapper:
    """A part that holds others, in the fields that `_HOLDS` names.

    Where `fit` keeps fitted copies under the same name and an underscore, those then speak.
    """

    _HOLDS: ClassVar[tuple[str, ...]]

    @property
    def knowledge(self) -> Knowledge | None:
        """The knowledge of the first member that has any."""
        return knowledge_of(*self._members)

    @property
    def needs(self) -> frozenset[str]:
        """All that the members read."""
        return joint_needs(self._members, head_of(self))

    @property
    def _members(self) -> list[Any]:
        held = (getattr(self, f"{name}_", None) or getattr(self, name) for name in self._HOLDS)
        return [member for each in held for member in listed(each)]


class Relay(Wrapper):
    """A wrapper that works on whichever head its members work on."""

    @property
    def head(self) -> str | None:
        """The one head that all the members name, if they do."""
        heads = set(map(head_of, self._members))
        return heads.pop() if len(heads) == 1 else None


def offered_if(condition: Callable[[Any], bool]) -> Callable[[Function], Function]:
    """Make a method exist only on the wrappers that meet the condition."""

    class Offer:
        def __init__(self, method: Callable[..., Any]) -> None:
            self.method = method

        def __get__(self, wrapper: object, kind: type) -> Callable[..., Any]:
            if wrapper is None:
                return self.method
            if not condition(wrapper):
                name = self.method.__name__
                raise AttributeError(f"This {name_of(wrapper)} holds no part that has `{name}`.")
            return MethodType(self.method, wrapper)

    return Offer  # type: ignore[return-value]


def aimed(part: Part, metric: object) -> Part:
    """The part, with the metric given to whatever in it learns towards one and names none."""
    if isinstance(part, Wrapper):
        return _with_members(part, lambda member: aimed(member, metric))
    if not lacks_metric(part):
        return part
    changed: Any = copy.copy(part)
    changed.metric = metric
    return changed  # type: ignore[no-any-return]


def frozen_rows(parts: Iterable[object]) -> Iterator[Fingerprint]:
    """The rows that any frozen parts among these, or within them, are known to have seen."""
    for part in parts:
        if isinstance(part, Frozen):
            yield from filter(None, [getattr(part.part, "seen_", part.seen_)])
            yield from frozen_rows([part.part])
        elif isinstance(part, Wrapper):
            yield from frozen_rows(part._members)


def snapshot(part: Part) -> Part:
    """A built-in part as it is now, whatever is done to it later. It shares the arrays.

    A user's own part may hold anything, such as a model or a connection, so it is left as it is.
    """
    copied: Any = part
    if isinstance(part, Frozen):
        copied = copy.copy(part)
        copied.part = snapshot(part.part)
    elif isinstance(part, Wrapper):
        copied = _with_members(part, snapshot)
    elif type(part).__module__.startswith("neurometa."):
        copied = copy.copy(part)
    return copied  # type: ignore[no-any-return]


def _with_members(wrapper: Part, change: Callable[[Any], Any]) -> Part:
    changed: Any = copy.copy(wrapper)
    for name in changed._HOLDS:
        held = getattr(changed, name)
        is_many = isinstance(held, list | tuple)
        setattr(changed, name, type(held)(map(change, held)) if is_many else change(held))
    return changed  # type: ignore[no-any-return]

"""The keywords that build Predictions, and which head or column each of their values is for."""

from collections.abc import Mapping
from typing import Any, TypedDict

from neurometa.errors import InputError, suggest
from neurometa.knowledge import Knowledge
from neurometa.knowledge.base import require_knowledge
from neurometa.knowledge.heads import DEFAULT_HEAD


class Options(TypedDict, total=False):
    """The keywords that the `from_` methods share."""

    knowledge: Knowledge | None
    classes: Any
    """Class values in the scores' order: a list for one head, or a mapping from head name."""
    given: Mapping[str, Any] | None
    """Known facts, by head name. None, NaN and masked entries are missing."""
    embeddings: Any
    """(rows, d), or a mapping from head name to (rows, *shape, d). The key None is per row."""
    groups: Any
    """One value per row. Rows that share it are not independent."""
    scenes: Any
    """One id per row. Rules may tie rows that share it. Without `groups`, each is a group."""
    order: Any
    """One number per row: its place in its scene. Ties, and no order, go by position."""
    ids: Any
    model_id: str | None
    context: Mapping[str, Any] | None
    """Per-row arrays, lazy sequences or other Predictions: sliced along, and never scored."""


def sole_head(knowledge: Knowledge | None, is_text: bool = False) -> str:
    """The name of the head that a bare array stands for. Text needs no declaration to have one."""
    require_knowledge(knowledge)
    declared = knowledge.heads.values() if knowledge else ()
    names = [head.name for head in declared if head.kind == "scored"]
    if len(names) > 1:
        raise InputError(f"The knowledge has the heads {names}: pass a mapping from name to array.")
    if is_text and knowledge and not names and len(knowledge.undeclared) == 1:
        return knowledge.undeclared[0]
    return names[0] if names else DEFAULT_HEAD


def named_by_head(data: Any, options: Options, is_text: bool = False) -> Mapping[str, Any]:
    if isinstance(data, Mapping):
        return data
    return {sole_head(options.get("knowledge"), is_text): data}


def keyword_by_head(
    value: Any, scored: list[str], what: str, known: list[str]
) -> Mapping[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        if len(scored) > 1:
            raise InputError(f"With several heads, `{what}` must be a mapping from head name.")
        return {scored[0]: value}
    for name in value:
        if name not in known:
            raise InputError(f"`{what}` names the unknown head {name!r}. {suggest(name, known)}")
    return value


def keyword_columns(options: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """An option that holds values by name: a mapping, or a frame."""
    value = options.get(key)
    if value is None or isinstance(value, Mapping):
        return value or {}
    if not hasattr(value, "columns"):
        raise InputError(f"`{key}` must map names to values, as in `{key}={{'region': regions}}`.")
    return {str(name): value[name] for name in value.columns}

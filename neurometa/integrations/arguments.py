"""Handing a batch's inputs to the parameters of a model's `forward`, with none lost."""

import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from inspect import Parameter, Signature
from typing import Any

from neurometa.errors import InputError, NeurometaWarning

UNPACK = "Pass `unpack=`, a function from a batch to (inputs, labels)."
TARGETS = ("labels", "label", "targets", "target")

_STARRED = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


@dataclass(frozen=True)
class Arguments:
    """The inputs in a dict batch: `first` goes by position, if there is one, and `named` by name.

    `spare` holds the entries that `forward` does not name, and which may yet be inputs.
    """

    first: Any = None
    named: Mapping[str, Any] = field(default_factory=dict)
    spare: Mapping[str, Any] = field(default_factory=dict)


def arguments_in(
    entries: Mapping[str, Any], signature: Signature, others: Collection[str]
) -> Arguments | None:
    """The inputs among a batch's entries, or None if they cannot be told.

    `others` are the entries with a role of their own, such as ids.
    """
    names = [each.name for each in signature.parameters.values() if each.kind not in _STARRED]
    rest = {k: v for k, v in entries.items() if k not in others and not _is_text(v)}
    if "inputs" in entries:
        named = {n: entries[n] for n in names[1:] if n in entries.keys() - {"inputs", *others}}
        return Arguments(entries["inputs"], named, _without(rest, ["inputs", *named]))
    if named := {name: entries[name] for name in names if name in entries}:
        return Arguments(None, named, _without(rest, named))
    arrays = [key for key, value in rest.items() if is_array(value)]
    kinds = {each.kind for each in signature.parameters.values()}
    if len(arrays) == 1 and kinds != {Parameter.VAR_KEYWORD}:
        return Arguments(rest[arrays[0]], {}, _without(rest, arrays))
    return Arguments(None, {}, rest) if arrays and not names and _takes_any(signature) else None


def call(model: Callable[..., Any], signature: Signature, inputs: Any) -> Any:
    """Call a model. Several inputs are spread over its arguments, unless it has only one."""
    given = inputs if isinstance(inputs, Arguments) else Arguments(inputs)
    args, kwargs = _spread(given.first, signature)
    kwargs |= given.named
    spare = dict(given.spare) if _takes_any(signature) else {}
    try:
        bound = signature.bind(*args, **(spare | kwargs))
    except TypeError as error:
        raise InputError(
            f"A batch does not fit the model's `forward{signature}`: {error}. {UNPACK}"
        ) from None
    if not spare:
        _warn_if_left_out(given.spare, signature, bound.arguments)
    while True:
        try:
            return model(*args, **(spare | kwargs))
        except TypeError as error:
            # Behind `**kwargs`, only the call can tell an input from a column such as `index`.
            refused = [key for key in spare if f"unexpected keyword argument {key!r}" in str(error)]
            if not refused:
                raise
            del spare[refused[0]]


def mapped(change: Callable[[Any], Any], inputs: Any) -> Any:
    """The inputs in the same nesting, with each leaf changed."""
    if isinstance(inputs, Arguments):
        return Arguments(*(mapped(change, part) for part in vars(inputs).values()))
    if isinstance(inputs, Mapping):
        return {key: mapped(change, item) for key, item in inputs.items()}
    if type(inputs) in (list, tuple):
        return type(inputs)(mapped(change, item) for item in inputs)
    return change(inputs)


def arrays_in(inputs: Any) -> Iterator[Any]:
    """The arrays among the inputs, however they are nested."""
    leaves: list[Any] = []
    mapped(leaves.append, inputs)
    return filter(is_array, leaves)


def is_array(value: Any) -> bool:
    return bool(getattr(value, "ndim", 0))


def _spread(inputs: Any, signature: Signature) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if inputs is None:
        return (), {}
    places = [each for each in signature.parameters.values() if not _is_optional_target(each)]
    if len(places) > 1 or any(each.kind in _STARRED for each in places):
        if isinstance(inputs, Mapping):
            return (), dict(inputs)
        has_room = any(each.kind is each.VAR_POSITIONAL for each in places) or any(
            each.kind < each.VAR_POSITIONAL for each in places[1:]
        )
        if isinstance(inputs, list | tuple) and (has_room or len(inputs) == 1):
            return tuple(inputs), {}
    return (inputs,), {}


def _warn_if_left_out(
    spare: Mapping[str, Any], signature: Signature, filled: Collection[str]
) -> None:
    """An array with no parameter, beside a parameter with no value, may be one input misnamed."""
    left = [key for key, value in spare.items() if is_array(value)]
    unfilled = [
        name
        for name, each in signature.parameters.items()
        if each.default is None and name not in (*filled, *TARGETS)
    ]
    if left and unfilled:
        warnings.warn(
            f"The model is not given the batch's {left}, and its `forward` gets nothing for "
            f"{unfilled}. If one is meant for the other, rename it with `unpack=`.",
            NeurometaWarning,
            stacklevel=5,
        )


def _takes_any(signature: Signature) -> bool:
    return any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())


def _is_optional_target(parameter: Parameter) -> bool:
    """As in a detector's `forward(images, targets=None)`, whose one input is a list."""
    return parameter.name in TARGETS and parameter.default is not parameter.empty


def _is_text(value: Any) -> bool:
    is_list = isinstance(value, list | tuple)
    return all(isinstance(item, str) for item in (value if is_list else [value]))


def _without(entries: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in entries.items() if key not in keys}

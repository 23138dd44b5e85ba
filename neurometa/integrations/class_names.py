"""Matching the labels of a data set to a model's classes, by name wherever there are names."""

import re
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any, TypeGuard

from neurometa.errors import InputError, NeurometaWarning, suggest
from neurometa.integrations.unpacking import LABEL_KEYS

_RESPELT_AT_MOST = 20
"""How many unknown names are compared with every class, which is slow for thousands."""

_POSITIONS = "If its labels are the model's positions, pass `unpack=lambda batch: batch`."


def names_of(dataset: Any) -> dict[int, str]:
    """The name of each label of a data set such as ImageFolder, or of a Subset of one."""
    dataset = _whole(dataset)
    names = getattr(dataset, "classes", None)
    if not _are_names(names) or getattr(dataset, "target_transform", None):
        return {}
    labels = getattr(dataset, "class_to_idx", None)
    if not isinstance(labels, Mapping) or labels.keys() != set(names):
        return dict(enumerate(names))
    # Folders that share a label are one class, which has the name of neither.
    by_label = {label: name for name, label in labels.items()}
    return dict(sorted(by_label.items())) if len(by_label) == len(names) else {}


def inner_names_of(dataset: Any) -> dict[int, str]:
    """The same for the parts of a ConcatDataset, or for a Hugging Face data set's `ClassLabel`."""
    dataset = _whole(dataset)
    features = getattr(dataset, "features", None)
    if isinstance(features, Mapping):
        columns = (getattr(features.get(key), "names", None) for key in LABEL_KEYS)
        return dict(enumerate(next((each for each in columns if _are_names(each)), ())))
    parts = getattr(dataset, "datasets", None)
    if not isinstance(parts, list):
        return {}
    named = [names_of(part) or inner_names_of(part) for part in parts]
    merged: dict[int, str] = {}
    for label, name in (item for names in named for item in names.items()):
        if merged.setdefault(label, name) != name:
            raise InputError(
                f"Label {label} is {merged[label]!r} in one part of the data set and {name!r} in "
                f"another. Collect each part alone. {_POSITIONS}"
            )
    return merged if all(named) else {}


def matched(names: Mapping[int, str], own: Sequence[str]) -> dict[int, str] | None:
    """The model's class for each label, or None if the labels are positions among its classes.

    Case, punctuation and leading zeros do not tell names apart, unless nothing else does.
    """
    known = _by_spelling(own, names) | {name: name for name in own}
    found = {label: known.get(name, known.get(_plain(name))) or "" for label, name in names.items()}
    unknown = [label for label, name in found.items() if not name]
    if not unknown:
        return found
    is_numbered = list(own) == [str(number) for number in range(len(own))]
    if list(names) != list(range(len(names))):
        return None  # The data set chose its labels, so they are not an accident of sorting.
    if is_numbered and len(names) >= len(own):
        if len(unknown) < len(names):
            _warn_of_positions(names, own, unknown[0])
        return None
    is_in_place = len(names) == len(own) and all(
        name == own[label] for label, name in found.items() if name
    )
    if not is_in_place or _is_respelt_elsewhere(names, own, unknown):
        name = names[unknown[0]]
        raise InputError(
            f"The data set's class {name!r} is not one of the model's. {suggest(name, own)} "
            f"{_POSITIONS}"
        )
    if len(unknown) > 1:
        _warn_of_positions(names, own, unknown[0])
    return None


def _by_spelling(own: Sequence[str], names: Mapping[int, str]) -> dict[str, str]:
    repeats = [Counter(map(_plain, side)) for side in (own, names.values())]
    return {_plain(n): n for n in own if all(counts[_plain(n)] <= 1 for counts in repeats)}


def _plain(name: str) -> str:
    if re.fullmatch(r"-?\d+", name):
        return str(int(name))
    return re.sub(r"[\s_-]+", "", name.casefold()) or name


def _is_respelt_elsewhere(names: Mapping[int, str], own: Sequence[str], unknown: list[int]) -> bool:
    """Whether the unknown names resemble classes in other positions more than in their own."""
    free = {_plain(own[label]): label for label in unknown}
    votes = [
        free[nearest] != label
        for label in unknown[:_RESPELT_AT_MOST]
        for nearest in get_close_matches(_plain(names[label]), free, n=1, cutoff=0.75)
    ]
    return 2 * sum(votes) > len(votes)


def _warn_of_positions(names: Mapping[int, str], own: Sequence[str], label: int) -> None:
    example = f"{names[label]!r} is taken for {own[label]!r}" if label < len(own) else "in order"
    warnings.warn(
        "The data set and the model name their classes differently, so they are matched by "
        f"position: {example}. {_POSITIONS}",
        NeurometaWarning,
        stacklevel=5,
    )


def _whole(dataset: Any) -> Any:
    while hasattr(dataset, "indices") and hasattr(dataset, "dataset"):
        dataset = dataset.dataset
    return dataset


def _are_names(names: Any) -> TypeGuard[Sequence[str]]:
    if not isinstance(names, list | tuple):
        return False
    return all(isinstance(name, str) for name in names) and len(set(names)) == len(names)

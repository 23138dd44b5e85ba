"""The keywords of `neurometa.read`."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict

from neurometa.errors import InputError
from neurometa.support.arrays import is_missing


class ReadOptions(TypedDict, total=False):
    classes: Any
    """Class values, where the file only numbers them: a list, or a mapping from head name."""
    model_id: str | None
    columns: Mapping[str, str] | None
    """For tables: the usual name of a column, mapped to this table's. `*` stands for a class."""
    separator: str | None
    """For delimited text. By default it is found from the header."""
    encoding: str | None
    """For delimited text and JSON. By default a UTF or, with a warning, Windows-1252."""
    sheet: str | None
    """For `.xlsx`: the sheet's name. By default, the only one that holds predictions."""
    form: Literal["logits", "probs", "pred", "ctc"] | None
    """For `.npy`, or one saved tensor: what the array holds."""
    labels: Any
    """For those: the true labels, as an array or another such file."""


def one_model_id(stated: Iterable[object]) -> str | None:
    """The model that the options and the file name between them, if they agree."""
    names = sorted({str(name) for name in stated if not is_missing(name)})
    if len(names) > 1:
        raise InputError(f"There is more than one model_id: {names[0]!r} and {names[1]!r}.")
    return names[0] if names else None

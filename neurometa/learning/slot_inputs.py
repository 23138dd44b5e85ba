"""Rows in which each slot has an input of its own, read by one classifier."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from neurometa.errors import InputError, suggest
from neurometa.knowledge import Head, Knowledge
from neurometa.support.arrays import Array, Rows, to_numpy

_READ_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class SlotInputs:
    """`items[index[head][row, *slot]]` is a slot's input. The index is −1 where it has none."""

    items: Tensor
    index: Mapping[str, Array]

    @classmethod
    def of(cls, inputs: Any, heads: Mapping[str, Head], present: Any = None) -> "SlotInputs":
        """From what users pass. A head of shape (−1,) has as many slots as the inputs."""
        arrays = by_head(inputs, heads, "inputs")
        masks = {} if present is None else by_head(present, heads, "present", partial=True)
        items: list[Tensor] = []
        index = {}
        for name, head in heads.items():
            own, mask = _flattened(arrays[name], head, masks.get(name))
            index[name] = np.full(mask.shape, -1)
            index[name][mask] = sum(map(len, items)) + np.arange(len(own))
            items.append(own)
        counts = {name: len(each) for name, each in index.items()}
        if len(set(counts.values())) > 1:
            raise InputError(f"The inputs differ in their number of rows: {counts}.")
        return cls(items[0] if len(items) == 1 else torch.cat(items), index)

    def __len__(self) -> int:
        return len(next(iter(self.index.values())))

    def __getitem__(self, rows: Rows) -> "SlotInputs":
        """Some rows, with only their own items."""
        index = {name: each[rows].copy() for name, each in self.index.items()}
        used: list[Array] = []
        for each in index.values():
            start = sum(map(len, used))
            used.append(each[each >= 0])
            each[each >= 0] = start + np.arange(len(used[-1]))
        return SlotInputs(self.items[torch.from_numpy(np.concatenate(used))], index)

    @property
    def present(self) -> dict[str, Array]:
        return {name: each >= 0 for name, each in self.index.items()}

    def require_rows(self, given: Mapping[str, Array]) -> None:
        for name, values in given.items():
            if len(values) != len(self):
                raise InputError(f"{name!r} has {len(values)} values for {len(self)} rows.")

    def spread(self, values: Tensor) -> dict[str, Tensor]:
        """One value for each item, laid out by head as (rows, *shape, …). Zero where absent."""
        padded = torch.cat([values, values.new_zeros(1, *values.shape[1:])])
        return {name: padded[torch.from_numpy(each)] for name, each in self.index.items()}


def shared_head(knowledge: Knowledge) -> Head:
    """The first scored head, once it is known that one classifier can read them all."""
    heads = list(scored_heads(knowledge).values())
    if not heads or not heads[0].classes:
        raise InputError("The knowledge must declare a scored head, with its classes.")
    for head in heads:
        if head.classes != heads[0].classes or head.attributes:
            raise InputError(
                f"One classifier cannot read head {head.name!r}: it needs one class for each slot, "
                "and the same classes in every head. Use `AbductiveLoss` in your own loop."
            )
    return heads[0]


def scored_heads(knowledge: Knowledge) -> dict[str, Head]:
    return {name: head for name, head in knowledge.heads.items() if head.kind == "scored"}


def by_head(value: Any, heads: Mapping[str, Any], what: str, partial: bool = False) -> Any:
    """A mapping with an entry for each head. A bare value stands for the only one."""
    if not isinstance(value, Mapping):
        if len(heads) != 1:
            raise InputError(f"Pass `{what}` as a mapping from the heads {list(heads)}.")
        return dict.fromkeys(heads, value)
    for name in value.keys() - heads.keys():
        raise InputError(f"`{what}` names the unknown head {name!r}. {suggest(name, heads)}")
    for name in () if partial else heads.keys() - value.keys():
        raise InputError(f"`{what}` has nothing for head {name!r}.")
    return value


def labelled_items(labelled: Any, head: Head, like: Tensor) -> tuple[Tensor, Array]:
    """Single inputs, and the codes of their known classes."""
    if not isinstance(labelled, tuple | list) or len(labelled) != 2:
        raise InputError("`labelled` must be a pair: single inputs, and their classes.")
    items = as_tensor(labelled[0])
    if items.shape[1:] != like.shape[1:] or items.is_floating_point() != like.is_floating_point():
        raise InputError(
            f"`labelled` holds {items.dtype} inputs of shape {tuple(items.shape[1:])}, but a slot "
            f"of the rows holds {like.dtype} of shape {tuple(like.shape[1:])}."
        )
    single = Head(head.name, (), head.classes)
    return items, single.encode(labelled[1], "`labelled`", len(items)).astype(np.int64)


def as_tensor(data: Any) -> Tensor:
    if isinstance(data, Tensor):
        return data
    array = to_numpy(data, "the inputs")
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


def classify(model: nn.Module, items: Tensor, classes: int) -> Tensor:
    """The (items, classes) logits. Floats take the model's precision; integers are left alone."""
    weight = next(model.parameters())
    try:
        logits: Tensor = model(items.to(weight if items.is_floating_point() else weight.device))
    except RuntimeError as error:
        if not items.is_floating_point():
            error.add_note(f"The model got {items.dtype} inputs. If they are images, pass floats.")
        raise
    if logits.shape != (len(items), classes):
        raise InputError(
            f"The model gave shape {tuple(logits.shape)} for {len(items)} single inputs of shape "
            f"{tuple(items.shape[1:])}, not one logit for each of the {classes} classes."
        )
    return logits


def read(model: nn.Module, items: Tensor, classes: int) -> Tensor:
    """`classify` in evaluation mode, in batches, and back on the CPU."""
    if not len(items):
        return torch.zeros(0, classes)
    model.eval()
    with torch.no_grad():
        return torch.cat(
            [classify(model, b, classes).cpu() for b in torch.split(items, _READ_AT_ONCE)]
        )


def _flattened(data: Any, head: Head, present: Any) -> tuple[Tensor, Array]:
    """A head's inputs one after another, and the slots that they belong to."""
    what = f"the inputs of head {head.name!r}"
    if present is not None:
        items, mask = as_tensor(data), to_numpy(present, "`present`")
        if mask.dtype != bool or mask.sum() != len(items):
            raise InputError(f"`present` must be booleans, with one True for each of {what}.")
    elif isinstance(data, list | tuple) and data and len(head.shape) == 1:
        lengths = np.array([len(row) for row in data])
        items = torch.cat([as_tensor(row) for row in data if len(row)])
        mask = np.arange(max(lengths.max(), head.shape[0])) < lengths[:, None]
    else:
        whole, axes = as_tensor(data), 1 + len(head.shape)
        items, mask = whole.flatten(0, min(axes, whole.ndim) - 1), np.ones(whole.shape[:axes], bool)
    if mask.shape[1:] != head.shape and (head.shape != (-1,) or mask.ndim != 2):
        raise InputError(f"Expected slots of shape {head.shape} in {what}, not {mask.shape[1:]}.")
    return items, mask

"""A recogniser's output on a batch, as one entry a row, so that batches of any width join."""

from typing import Any

import numpy as np

from neurometa.core.scores.base import Scores
from neurometa.core.scores.candidates import Candidates
from neurometa.core.scores.ctc import Ctc
from neurometa.core.scores.ctc_input import (
    checked_frames,
    checked_pieces,
    distinct,
    folded,
    stated_for,
)
from neurometa.errors import InputError
from neurometa.integrations.axes import require_rows_first
from neurometa.integrations.unpacking import Batch, Layout
from neurometa.knowledge import Head
from neurometa.support.arrays import Array


def text_column(layout: Layout, head: str, output: Any, batch: Batch) -> Array:
    """Frames are folded at once, so that thousands of classes are only held for one batch."""
    is_pair = isinstance(output, tuple) and len(output) == 2
    first, second = output if is_pair else (output, None)
    if layout.form_of(head) == "candidates":
        if not is_pair:
            raise InputError(f"For head {head!r}, the model must return (strings, logprobs).")
        listed = Candidates.of(Head(head), first, second)
        return np.fromiter(zip(listed.candidates, listed.values, strict=True), object)
    names, time_major = _names(layout, head), _stated(layout, head, "time_major")
    if not time_major:
        require_rows_first(head, getattr(first, "shape", ()), batch.inputs)
    frames, lengths = checked_frames(head, first, len(names), second, time_major)
    values = folded(head, frames, lengths, names, _stated(layout, head, "probs"))[1]
    return np.fromiter((row[:length] for row, length in zip(values, lengths, strict=True)), object)


def text_scores_of(layout: Layout, head: str, column: Array, lengths: Any) -> Scores:
    """From such columns, joined. `lengths` are for all the rows."""
    if layout.form_of(head) == "candidates":
        return Candidates.of(Head(head), [row[0] for row in column], [row[1] for row in column])
    pieces = distinct(_names(layout, head))
    return Ctc.of(Head(head), list(column), classes=pieces, lengths=stated_for(head, lengths))


def _names(layout: Layout, head: str) -> list[str]:
    return checked_pieces(head, _stated(layout, head, "classes"), _stated(layout, head, "blank"))


def _stated(layout: Layout, head: str, keyword: str) -> Any:
    return stated_for(head, layout.ctc.get(keyword))

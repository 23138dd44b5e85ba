"""The abductive loss on CTC frames, and its gradient."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from neurometa.core.predictions import Predictions
from neurometa.core.scores.ctc import Ctc
from neurometa.core.scores.ctc_input import checked_pieces
from neurometa.core.text.cases import asked
from neurometa.core.text.evidence import Evidence, log_shares
from neurometa.core.text.ties import Tie, text_chunks, ties_of
from neurometa.errors import InputError, LimitError
from neurometa.knowledge import Knowledge
from neurometa.knowledge.text.alphabet import alphabet_of
from neurometa.knowledge.text.compilation import compiled
from neurometa.knowledge.text.conditions import Condition, Words
from neurometa.learning.slot_inputs import by_head
from neurometa.reasoners.engines.chunk import Solver
from neurometa.reasoners.text.ranking import ranked
from neurometa.support.arrays import Array

_SETTINGS = Solver("auto", 1.0, 0.0, None)


def ctc_losses(
    knowledge: Knowledge, frames: Mapping[str, Array], given: Any, best: bool, **stated: Any
) -> tuple[Array, Array]:
    """Each row's loss, and its gradient. `stated` is for `from_ctc`."""
    facts = {name: head for name, head in knowledge.heads.items() if head.kind == "given"}
    given = given if isinstance(given, Mapping | None) else by_head(given, facts, "given")
    predictions = Predictions.from_ctc(frames, knowledge=knowledge, given=given, **stated)
    [tie], [logits], scores = ties_of(predictions), frames.values(), predictions.scores()
    assert isinstance(scores, Ctc)
    log_weight, gradient = np.empty(len(predictions)), np.zeros(scores.values.shape)
    for rows, some in text_chunks(predictions):
        terms = _best(tie, some) if best else _all(tie, some, rows.start)
        log_weight[rows], gradient[rows] = _explained(scores.take(rows), terms)
    names = checked_pieces(tie.text, stated["classes"], stated["blank"])
    position = {piece: at for at, piece in enumerate(scores.pieces)}
    piece_of = [position[name] for name in names]
    # Columns with one name share their piece's gradient as they share its probability.
    with np.errstate(invalid="ignore", over="ignore"):
        shares = np.nan_to_num(np.exp(logits - scores.values[..., piece_of]))
    return -log_weight, gradient[..., piece_of] * shares


_Terms = list[tuple[Condition, Array, float]]
"""Conditions whose masses add up to the rows' weights: each with its rows and log-coefficient."""


def _all(tie: Tie, predictions: Predictions, first_row: int) -> _Terms:
    evidence = Evidence(tie, predictions, tie.prices)
    evidence.require_compiled(tie.hard + tie.soft)
    for row in evidence.cases.groups.get((), ()):
        raise InputError(f"A value in `given`, row {first_row + row}, is not among its classes.")
    return [
        (asked(ways, tie.hard + subset), rows, share)
        for subset, share in zip(evidence.subsets, log_shares(evidence.prices), strict=True)
        for ways, rows in evidence.cases.groups.items()
    ]


def _best(tie: Tie, predictions: Predictions) -> _Terms:
    weight, strings, _ = ranked(_SETTINGS, tie, predictions, 1).best.at(np.s_[:, 0])
    logs = Evidence(tie, predictions, tie.prices).reader.log_probs(strings.tolist())
    return [
        (Words(frozenset([strings[row]])), np.array([row]), weight[row] - logs[row])
        for row in np.flatnonzero(weight > -np.inf)
    ]


def _explained(scores: Ctc, terms: _Terms) -> tuple[Array, Array]:
    """The log-weights, and for each frame the model's distribution less the posterior."""
    frames, (rows, width, pieces) = scores.frames(), scores.values.shape
    total, posterior = np.full(rows, -np.inf), np.zeros((rows, width, pieces))
    shares = np.zeros(posterior.shape)
    for condition, some, coefficient in terms:
        trellis = compiled(condition, alphabet_of(scores.pieces), width).trellis
        mass = coefficient + frames.log_mass(trellis, some, np.full(len(some), -np.inf), shares)
        if np.isnan(mass).any():
            raise LimitError('The exact likelihood is too much work for these frames. Use "best".')
        some, mass = some[mass > -np.inf], mass[mass > -np.inf]
        total[some] = np.logaddexp(total[some], mass)
        posterior[some] += np.exp(mass - total[some])[:, None, None] * (
            shares[some] - posterior[some]
        )
    prior = np.exp(scores.values - scores.values.max(axis=2, keepdims=True), dtype=np.float64)
    counts = (np.arange(width) < scores.lengths[:, None]) & (total > -np.inf)[:, None]
    return total, (prior / prior.sum(axis=2, keepdims=True) - posterior) * counts[..., None]

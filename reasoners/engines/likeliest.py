"""Bounds on the valid mass from testing each row's most probable labellings, with no solver."""

import numpy as np

from neurometa.knowledge.components import Component
from neurometa.knowledge.layout import Layout
from neurometa.support.arrays import Array, chunks

# Only a row's most doubtful slots vary, each over its most probable classes.
_SLOTS = _CLASSES = 16
# Far above the error that one slot adds to a probability.
_ROUNDING = 1e-13


def tested_bounds(component: Component, answers: Array, weights: Array, count: int) -> Array:
    """(2, rows) in logs: the least and the most that the valid labellings weigh.

    The `answers` are valid, and each of the component's slots is either given or a label.
    """
    slots, offsets = component.scored, component.layout.offsets
    bounds = np.empty((2, len(answers)))
    for rows in chunks(len(answers), count * answers.shape[1]):
        codes, logs = _likeliest(component.layout, slots, weights[rows], count)
        trials = np.repeat(answers[rows, None], logs.shape[1], axis=1)
        is_rival = (logs > -np.inf) & (codes != trials[..., slots]).any(axis=2)
        trials[..., slots] = codes
        is_valid = is_rival.copy()
        is_valid[is_rival] = component.condition.evaluate(trials[is_rival]) != 0
        own = np.take_along_axis(weights[rows], offsets[slots] + answers[rows][:, slots], axis=1)
        valid = np.logaddexp.reduce(np.where(is_valid, logs, -np.inf), axis=1)
        invalid = np.exp(np.where(is_rival & ~is_valid, logs, -np.inf)).sum(axis=1)
        bounds[0, rows] = np.logaddexp(own.sum(axis=1), valid)
        total = np.add.reduceat(np.exp(weights[rows]), offsets[:-1], axis=1)[:, slots].prod(axis=1)
        bounds[1, rows] = np.log(np.maximum(total - invalid, 0) + _ROUNDING * len(slots))
    return bounds


def _likeliest(layout: Layout, slots: Array, weights: Array, count: int) -> tuple[Array, Array]:
    """(rows, up to count, slots) codes, with their log-probabilities, which may be −inf."""
    each = np.arange(len(weights))[:, None]
    shape = len(weights), len(slots), int(np.clip(layout.sizes[slots].max(), 2, _CLASSES))
    classes, logs = np.zeros(shape, dtype=np.intp), np.full(shape, -np.inf)
    for at, slot in enumerate(slots.tolist()):
        own = weights[:, layout.offsets[slot] : layout.offsets[slot + 1]]
        top = np.argsort(-own, axis=1, kind="stable")[:, :_CLASSES]
        classes[:, at, : top.shape[1]], logs[:, at, : top.shape[1]] = top, own[each, top]
    totals, losses = logs[..., 0].sum(axis=1, keepdims=True), logs - logs[..., :1]
    doubtful = np.argsort(-losses[..., 1], axis=1, kind="stable")[:, :_SLOTS]
    places = np.zeros((len(weights), 1, doubtful.shape[1]), dtype=np.int8)
    for step, at in enumerate(doubtful.T):
        # Both lists fall, so the i-th of one with the j-th of the other is behind i·j − 1 pairs.
        ranks = np.outer(np.arange(totals.shape[1]) + 1, np.arange(shape[2]) + 1)
        before, place = np.nonzero(ranks <= count)
        offers = totals[:, before] + losses[each, at[:, None], place]
        kept = np.argsort(-offers, axis=1, kind="stable")[:, :count]
        totals, places = offers[each, kept], places[each, before[kept]]
        places[..., step] = place[kept]
    codes = np.repeat(classes[:, None, :, 0], totals.shape[1], axis=1)
    moved = classes[each[..., None], doubtful[:, None], places]
    np.put_along_axis(codes, doubtful[:, None], moved, axis=2)
    return codes, totals

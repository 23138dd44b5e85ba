"""Classes that could change places without any row's result changing."""

from collections.abc import Collection
from itertools import combinations

import numpy as np

from neurometa.knowledge import Head
from neurometa.learning.abduction.explanations import Arrays, Explainer
from neurometa.support.arrays import Array, chunks

_SAMPLE = 4096
_FIRST_LOOK = 32


def confusable(
    explainer: Explainer, given: Arrays, present: Arrays, anchored: Collection[int], seed: int
) -> list[list[int]]:
    """Groups of codes that some relabelling permutes while the rows' explanations stay valid.

    The relabellings tried are the swaps of two classes, and the rotations and reflections of the
    class list, less those that move an `anchored` class. Rows are explained at random, in ever
    larger samples, until no relabelling is left or the sample is full. If none can be explained,
    there is nothing to go on.
    """
    import networkx as nx

    head = next(iter(explainer.heads.values()))
    rng = np.random.default_rng(seed)
    maps = _relabellings(head)
    fixed = [*anchored, *([] if head.pad_code is None else [head.pad_code])]
    maps = maps[(maps[:, fixed] == fixed).all(axis=1)]
    is_seen = np.zeros(len(head.classes), dtype=bool)
    size = _FIRST_LOOK
    while len(maps) and size < _SAMPLE:
        rows = rng.integers(len(next(iter(present.values()))), size=size)
        noise = {
            name: rng.gumbel(size=(size, *mask.shape[1:], len(head.classes)))
            for name, mask in present.items()
        }
        explained = explainer.explain(noise, _at(given, rows), _at(present, rows), best=True)
        is_found = np.isfinite(explained.log_weight)
        codes = {name: each[is_found].argmax(-1) for name, each in explained.posterior.items()}
        rows = rows[is_found]
        if not len(rows):
            return []
        maps = maps[_preserving(explainer, maps, codes, _at(given, rows), _at(present, rows))]
        for name, each in codes.items():
            is_seen[each[present[name][rows]]] = True
        size *= 2
    moves = nx.Graph((a, b) for each in maps.tolist() for a, b in enumerate(each) if is_seen[a])
    return sorted(sorted(group) for group in nx.connected_components(moves) if len(group) > 1)


def _relabellings(head: Head) -> Array:
    codes = np.arange(len(head.classes))
    pairs = np.array(list(combinations(codes, 2)), dtype=np.intp).reshape(-1, 2)
    swaps = np.tile(codes, (len(pairs), 1))
    np.put_along_axis(swaps, pairs, pairs[:, ::-1], axis=1)
    turns = (codes[:, None] + codes) % len(codes)
    return np.vstack([swaps, turns[1:], turns[:, ::-1]])


def _preserving(
    explainer: Explainer, maps: Array, codes: Arrays, given: Arrays, present: Arrays
) -> Array:
    """For each relabelling, whether every row is still explained after it."""
    count = len(next(iter(codes.values())))
    result = np.empty(len(maps), dtype=bool)
    for some in chunks(len(maps), sum(each.size for each in codes.values())):
        rows = np.tile(np.arange(count), len(maps[some]))
        moved = {name: np.concatenate(maps[some][:, each]) for name, each in codes.items()}
        holds = explainer.holds(moved, _at(given, rows), _at(present, rows))
        result[some] = holds.reshape(-1, count).all(axis=1)
    return result


def _at(arrays: Arrays, rows: Array) -> Arrays:
    return {name: each[rows] for name, each in arrays.items()}

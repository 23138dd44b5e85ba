"""Taking slots out of a condition's paths, so that each labelling of the others is one path."""

from collections.abc import Collection

import numpy as np

from neurometa.knowledge.compiler.graphs import Workspace, numbered
from neurometa.knowledge.compiler.paths import Layer, Paths, distinct_sets, leaving, trimmed


def project(paths: Paths, slots: Collection[int], space: Workspace, unique: bool = False) -> Paths:
    """Valid where some values of `slots` make a valid path, or with `unique`, just one.

    A new node is a set of old ones, each with the number of ways to reach it: 1, or 2 for more.
    """
    if not any(layer.slot in slots for layer in paths.layers):
        return paths
    owners, nodes, ways = np.zeros(1, np.int64), np.zeros(1, np.int64), np.ones(1, np.int64)
    layers: list[Layer] = []
    for layer in paths.layers:
        member, edge = leaving(layer, nodes, space, layers)
        size, is_kept = int(space.sizes[layer.slot]), layer.slot not in slots
        groups = owners[member] * size + layer.code[edge] if is_kept else owners[member]
        keys, merged = numbered(groups * layer.width + layer.target[edge])
        ways = np.minimum(np.bincount(merged, ways[member]), 2 if unique else 1).astype(np.int64)
        owners, nodes = np.divmod(keys, layer.width)
        if is_kept:
            moves, groups = numbered(owners)
            targets, is_first = distinct_sets(groups, 2 * nodes + ways, len(moves))
            owners, nodes, ways = targets[groups[is_first]], nodes[is_first], ways[is_first]
            width = int(targets.max(initial=0)) + 1
            layers.append(Layer(layer.slot, *np.divmod(moves, size), targets, width))
    totals = np.bincount(owners, ways, minlength=1)
    return trimmed(layers, totals == 1 if unique else totals > 0)

"""The inner loops over a diagram, compiled by numba. They hold no lock and start no thread.

Nodes are numbered from the root, 0, to the end. The edges into node `n` are
`first[n]:first[n + 1]`. Edge `e` comes from the node `edges[0, e]` and makes the read
`edges[1, e]`. Each of `reads` is a column of the weights, with its slot and its code.

Where a kernel takes `pools`, a read stands for all the classes that the rules cannot tell from its
own. Their columns are `members[pools[read]:pools[read + 1]]`, in rising order.
"""

import numpy as np

from neurometa.support.arrays import Array
from neurometa.support.jit import compiled

# Rows go through each edge together, so that the innermost loop is vectorised.
_BLOCK = 64
# Fewer go one by one, since a vectorised loop is slow to start.
_FEW_ROWS = 4
# An unsigned index needs no test for whether it counts from the end.
_ONE, _TWO, _THREE = np.arange(1, 4, dtype=np.uint64)


@compiled
def best_and_mass(
    edges: Array,
    first: Array,
    reads: Array,
    pools: Array,
    members: Array,
    weights: Array,
    in_logs: bool,
    assignment: Array,
    tie: float,
) -> Array:
    """(2, rows): the weight of each row's heaviest path, and unless `in_logs`, that of all paths.

    The path's codes replace those in `assignment`, which may have no rows. Ties fall as in
    `_heaviest_paths`, and a row with no possible path is left as it is. Plain probabilities are
    several times faster than logs, but can underflow.
    """
    source, column = edges[0], edges[1]
    rows, nodes = len(weights), len(first) - 1
    size = min(_BLOCK, rows) if rows >= _FEW_ROWS else 1
    zero, one = (-np.inf, 0.0) if in_logs else (0.0, 1.0)
    totals = np.empty((2, rows))
    steps, is_used = np.empty((len(reads), size)), np.empty(len(reads), np.bool_)
    sums = steps if len(members) == len(reads) else np.empty(steps.shape)
    best, mass = np.empty((nodes, size)), np.empty((nodes, size))
    # Two rows take turns: a maximum in place becomes a masked store, which is slow.
    top, total, is_reached = np.empty((2, size)), np.empty(size), np.empty(nodes, np.bool_)
    path = np.empty(assignment.shape[1], np.int64)
    for start in range(0, rows, size):
        load_block(pools, members, weights, start, steps, sums)
        for at in range(len(reads)):
            used = 0
            for row in range(size):
                used += steps[at, row] > zero
            is_used[at] = used > 0

        for row in range(size):
            best[0, row], mass[0, row] = one, 1.0
        is_reached[0] = True
        for node in range(1, nodes if size == 1 else 0):
            highest, summed = zero, 0.0
            for e in range(np.uint64(first[node]), np.uint64(first[node + 1])):
                so_far, weight = best[source[e], 0], steps[column[e], 0]
                highest = max(highest, so_far + weight if in_logs else so_far * weight)
                summed += mass[source[e], 0] * sums[column[e], 0]
            best[node, 0], mass[node, 0] = highest, summed
        for node in range(1, nodes if size > 1 else 0):
            for row in range(size):
                top[0, row], total[row] = zero, 0.0
            is_reached[node], now = False, 0
            for e in range(first[node], first[node + 1]):
                before, step = source[e], column[e]
                if not (is_reached[before] and is_used[step]):
                    continue
                is_reached[node], now = True, 1 - now
                if in_logs:
                    for row in range(size):
                        top[now, row] = max(top[1 - now, row], best[before, row] + steps[step, row])
                else:
                    for row in range(size):
                        top[now, row] = max(top[1 - now, row], best[before, row] * steps[step, row])
                        total[row] += mass[before, row] * sums[step, row]
            for row in range(size):
                best[node, row], mass[node, row] = top[now, row], total[row]

        for row in range(min(size, rows - start)):
            node = nodes - 1
            totals[0, start + row], totals[1, start + row] = best[node, row], mass[node, row]
            if not len(assignment) or best[node, row] == zero:
                continue
            length, ways = 0, 1
            while node and ways == 1:
                least = best[node, row] - tie if in_logs else best[node, row] * (1 - tie)
                ways, via = 0, 0
                for e in range(first[node], first[node + 1]):
                    so_far, weight = best[source[e], row], steps[column[e], row]
                    if (so_far + weight if in_logs else so_far * weight) >= least:
                        ways, via = ways + 1, e
                path[length], node, length = column[via], source[via], length + 1
            chosen = reads if ways == 1 else reads.copy()
            for at in range(length if ways == 1 else len(reads)):
                read = path[at] if ways == 1 else at
                place, slot, code = reads[read, 0], reads[read, 1], reads[read, 2]
                if pools[read + 1] - pools[read] > 1:
                    least = steps[read, row] - tie if in_logs else steps[read, row] * (1 - tie)
                    pool, own = (
                        members[pools[read] : pools[read + 1]],
                        assignment[start + row, slot],
                    )
                    code += _best_of(pool, weights[start + row], least, place - code + own) - place
                if ways == 1:
                    assignment[start + row, slot] = code
                else:
                    chosen[read, 2] = code
            if ways != 1:
                level = _best_edges(edges, first, best[:, row], steps[:, row], in_logs, tie)
                own_row = assignment[start + row : start + row + 1]
                _heaviest_paths(edges, first, chosen, level, own_row, tie)
    return totals


@compiled
def conclude(
    safe_mass: float,
    totals: Array,
    probs: Array,
    offsets: Array,
    free_slots: Array,
    own: Array,
    answer: Array,
    is_changed: Array,
) -> int:
    """Turn the plain `totals` of `best_and_mass` into each row's posterior and valid mass.

    Marks the rows whose answer is not their own, and counts them. −1 if a row needs logarithms.
    """
    changes = 0
    for row in range(len(own)):
        best, mass = totals[0, row], totals[1, row]
        if best < safe_mass:
            return -1
        for slot in free_slots:
            best *= probs[row, offsets[slot] + own[row, slot]]
        totals[0, row], totals[1, row] = best / mass, min(mass, 1.0)
        differing = 0
        for slot in range(own.shape[1]):
            differing += answer[row, slot] != own[row, slot]
        is_changed[row] = differing > 0
        changes += differing > 0
    return changes


@compiled
def load_block(
    pools: Array, members: Array, weights: Array, start: int, tops: Array, sums: Array
) -> None:
    """For the rows from `start` on, each pool's greatest weight and its total, as (pools, rows).

    The last row fills up the last block.
    """
    size, last = tops.shape[1], len(weights) - 1
    if len(members) == len(tops):
        for at in range(len(tops)):
            for row in range(size):
                sums[at, row] = weights[min(start + row, last), members[at]]
        return
    for row in range(size):
        line = weights[min(start + row, last)]
        for at in range(len(tops)):
            member, end = pools[at], pools[at + 1]
            top, total = -np.inf, 0.0
            # Four at a time, so that no step waits for the one before.
            while member + 4 <= end:
                place = np.uint64(member)
                a, b = line[members[place]], line[members[place + _ONE]]
                c, d = line[members[place + _TWO]], line[members[place + _THREE]]
                top, total = max(top, max(max(a, b), max(c, d))), total + ((a + b) + (c + d))
                member += 4
            for rest in range(member, end):
                top, total = max(top, line[members[rest]]), total + line[members[rest]]
            tops[at, row], sums[at, row] = top, total


@compiled
def _best_of(columns: Array, weights: Array, least: float, own: int) -> int:
    """Of the columns that weigh at least `least`, the model's own, or else the first."""
    best = -1
    for column in columns:
        if weights[column] >= least and (best < 0 or column == own):
            best = int(column)
    return best


@compiled
def _best_edges(
    edges: Array, first: Array, best: Array, steps: Array, in_logs: bool, tie: float
) -> Array:
    """A log-weight for each edge: 0 if it lies on one of the heaviest paths, or else −∞."""
    level, is_on_path = np.full(edges.shape[1], -np.inf), np.zeros(len(best), np.bool_)
    is_on_path[-1] = True
    for node in range(len(best) - 1, 0, -1):
        least = best[node] - tie if in_logs else best[node] * (1 - tie)
        for e in range(first[node], first[node + 1] if is_on_path[node] else 0):
            so_far, weight = best[edges[0, e]], steps[edges[1, e]]
            if (so_far + weight if in_logs else so_far * weight) >= least:
                level[e], is_on_path[edges[0, e]] = 0.0, True
    return level


@compiled
def forward_backward(
    edges: Array, first: Array, reads: Array, weights: Array
) -> tuple[Array, Array]:
    """In log space throughout: each row's total, and the share of it that passes each read."""
    source, column = edges[0], edges[1]
    nodes = len(first) - 1
    totals, shares = np.empty(len(weights)), np.zeros((len(weights), len(reads)))
    behind, offers = np.zeros(nodes), np.empty(len(source))
    for row in range(len(weights)):
        for node in range(1, nodes):
            highest, total = -np.inf, 0.0
            for e in range(first[node], first[node + 1]):
                offers[e] = behind[source[e]] + weights[row, reads[column[e], 0]]
                highest = max(highest, offers[e])
            for e in range(first[node], first[node + 1]):
                offers[e] = np.exp(offers[e] - highest) if offers[e] > -np.inf else 0.0
                total += offers[e]
            behind[node] = highest + np.log(total) if total else -np.inf
            for e in range(first[node], first[node + 1] if total else 0):
                offers[e] /= total
        totals[row] = behind[nodes - 1]
        flow = np.zeros(nodes)
        flow[nodes - 1] = 1.0
        for node in range(nodes - 1, 0, -1):
            for e in range(first[node], first[node + 1] if flow[node] else 0):
                flow[source[e]] += flow[node] * offers[e]
                shares[row, column[e]] += flow[node] * offers[e]
    return totals, shares


@compiled
def k_best(
    edges: Array, first: Array, reads: Array, weights: Array, assignments: Array, tie: float
) -> Array:
    """The log-weights of each row's k heaviest paths, whose codes go in (rows, k, slots)."""
    totals, steps = np.empty(assignments.shape[:2]), np.empty(edges.shape[1])
    for row in range(len(weights)):
        for e in range(len(steps)):
            steps[e] = weights[row, reads[edges[1, e], 0]]
        found = _heaviest_paths(edges, first, reads, steps, assignments[row], tie)
        for place in range(len(found)):
            totals[row, place] = found[place]
    return totals


@compiled
def _heaviest_paths(
    edges: Array, first: Array, reads: Array, steps: Array, assignments: Array, tie: float
) -> Array:
    """The log-weights of one row's k heaviest paths, from a log-weight for each edge.

    Their codes replace the row's own, which each of the (k, slots) assignments holds. Of paths
    within `tie`, the one that changes fewer comes first, and then the one whose codes sort first.
    """
    source, column = edges[0], edges[1]
    nodes, k = len(first) - 1, len(assignments)
    best, changes = np.full((nodes, k), -np.inf), np.zeros((nodes, k), np.int64)
    via, via_rank = np.empty((nodes, k), np.int64), np.empty((nodes, k), np.int64)
    best[0, 0] = 0.0
    for node in range(1, nodes):
        for e in range(first[node], first[node + 1]):
            for rank in range(k if steps[e] > -np.inf else 0):
                offer, at = best[source[e], rank] + steps[e], k
                own = assignments[0, reads[column[e], 1]]
                count = changes[source[e], rank] + (0 <= own != reads[column[e], 2])
                while at and offer > -np.inf and offer >= best[node, at - 1] - tie:
                    if offer <= best[node, at - 1] + tie:
                        # Walk both paths back until they meet, for the first slot that differs.
                        mine, other = (e, rank), (via[node, at - 1], via_rank[node, at - 1])
                        lead, slot = count - changes[node, at - 1], assignments.shape[1]
                        while count == changes[node, at - 1]:
                            a, b = column[mine[0]], column[other[0]]
                            if a != b and reads[a, 1] < slot:
                                lead, slot = reads[a, 2] - reads[b, 2], reads[a, 1]
                            here, there = (source[mine[0]], mine[1]), (source[other[0]], other[1])
                            if here == there:
                                break
                            mine, other = (via[here], via_rank[here]), (via[there], via_rank[there])
                        if lead >= 0:
                            break
                    at -= 1
                if at == k:
                    break
                for later in range(k - 1, at, -1):
                    best[node, later] = best[node, later - 1]
                    changes[node, later] = changes[node, later - 1]
                    via[node, later] = via[node, later - 1]
                    via_rank[node, later] = via_rank[node, later - 1]
                best[node, at], changes[node, at] = offer, count
                via[node, at], via_rank[node, at] = e, rank
    for place in range(k):
        node, rank = nodes - 1, place
        while node and best[node, rank] > -np.inf:
            e = via[node, rank]
            assignments[place, reads[column[e], 1]] = reads[column[e], 2]
            node, rank = source[e], via_rank[node, rank]
    # Not `np.asarray`: a kernel that calls it imports scipy.linalg when it is loaded.
    at_end: Array = best[nodes - 1]
    return at_end

"""What users write by hand for video and boxes, and the segment metrics, without neurometa."""

from itertools import groupby, pairwise

import numba
import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.optimize import linear_sum_assignment

WINDOWS = (1, 3, 5, 7, 9, 15, 31, 61, 91, 121, 181, 241, 361)
FACTORS = (0.5, 1, 2, 3, 5, 8, 12, 20)


def spans(scenes):
    """A slice for each scene, whose rows are adjacent."""
    ends = np.flatnonzero(np.r_[True, scenes[1:] != scenes[:-1], True])
    return [slice(start, stop) for start, stop in pairwise(ends)]


def segments(labels):
    """(class, start, stop) of each longest run of one label."""
    found, start = [], 0
    for label, run in groupby(labels.tolist()):
        found.append((label, start, start := start + len(list(run))))
    return found


def edit_score(labels, truth):
    one, other = ([label for label, _, _ in segments(each)] for each in (labels, truth))
    costs = list(range(len(other) + 1))
    for row, label in enumerate(one, start=1):
        above, costs = costs, [row]
        for column, true in enumerate(other):
            costs.append(min(above[column] + (label != true), above[column + 1] + 1, costs[-1] + 1))
    return 1 - costs[-1] / max(len(one), len(other))


def segment_counts(labels, truth):
    """Hits at an overlap of 0.5, and the segments on both sides."""
    found, true = segments(labels), segments(truth)
    hits = {
        (label, low, high)
        for label, low, high in true
        for other, start, stop in found
        if other == label
        and 2 * (min(high, stop) - max(low, start)) >= max(high, stop) - min(low, start)
    }
    return len(hits), len(found) + len(true)


def sequence_figures(labels, truth, scenes):
    """Accuracy, the mean edit score, and F1@50 with all the scenes' segments pooled, in percent."""
    pairs = [(labels[rows], truth[rows]) for rows in spans(scenes)]
    hits, total = np.sum([segment_counts(*pair) for pair in pairs], axis=0)
    edit = np.mean([edit_score(*pair) for pair in pairs])
    return 100 * np.array([np.mean(labels == truth), edit, 2 * hits / total])


def moving_average(probs, scenes, window):
    means = [uniform_filter1d(probs[rows], window, 0, mode="nearest") for rows in spans(scenes)]
    return np.concatenate(means).round(9).argmax(axis=1)


def log_shares(rows, columns, size):
    """Each column's share of its row, counted from pairs and with one added."""
    counts = np.ones((size, size))
    np.add.at(counts, (rows, columns), 1)
    return np.log(counts / counts.sum(axis=1, keepdims=True))


def counted_moves(truth, scenes, size):
    is_inside = scenes[1:] == scenes[:-1]
    return log_shares(truth[:-1][is_inside], truth[1:][is_inside], size)


def decoded(logs, scenes, moves):
    return np.concatenate([viterbi(logs[rows], moves) for rows in spans(scenes)])


@numba.njit(cache=False)
def viterbi(logs, moves):
    rows, size = logs.shape
    best, came_from = logs[0].copy(), np.zeros((rows, size), np.int32)
    new = np.empty(size)
    for row in range(1, rows):
        for to in range(size):
            top = -np.inf
            for start in range(size):
                if best[start] + moves[start, to] > top:
                    top, came_from[row, to] = best[start] + moves[start, to], start
            new[to] = top + logs[row, to]
        best, new = new, best
    path = np.full(rows, best.argmax())
    for row in range(rows - 1, 0, -1):
        path[row - 1] = came_from[row, path[row]]
    return path


@numba.njit(cache=False)
def forward_backward(logs, moves):
    """The marginals, in probabilities that are scaled at each row."""
    rows, size = logs.shape
    probs, steps = np.exp(logs), np.exp(moves)
    ahead, behind = np.zeros((rows, size)), np.zeros((rows, size))
    ahead[0], behind[-1] = probs[0] / probs[0].sum(), 1
    for row in range(1, rows):
        back, forward_total, backward_total = rows - 1 - row, 0.0, 0.0
        for one in range(size):
            for other in range(size):
                ahead[row, one] += ahead[row - 1, other] * steps[other, one] * probs[row, one]
                after = probs[back + 1, other] * behind[back + 1, other]
                behind[back, one] += steps[one, other] * after
            forward_total += ahead[row, one]
            backward_total += behind[back, one]
        for one in range(size):
            ahead[row, one] /= forward_total
            behind[back, one] /= backward_total
    ahead *= behind
    return ahead / ahead.sum(axis=1).reshape(-1, 1)


def assigned(probs, scenes):
    """scipy's assignment of boxes to classes. An image with too many boxes keeps its labels."""
    labels = probs.argmax(axis=1)
    for rows in spans(scenes):
        if len(labels[rows]) <= probs.shape[1]:
            labels[rows] = linear_sum_assignment(-np.log(probs[rows].clip(1e-12)))[1]
    return labels

"""The rates that thresholds promise hold exactly, at sizes where one rank shows."""

import numpy as np
import pytest

import neurometa as nm
from neurometa.errors import NeurometaWarning
from neurometa.thresholds import Budget, Cutoff, FalseAlarms, Scored

ANY_ROWS = nm.Predictions.from_labels([0])


@pytest.mark.parametrize("kind", [FalseAlarms, Budget])
@pytest.mark.parametrize(
    ("rows", "rate", "firing"), [(10, 0.1, 1), (19, 0.2, 3), (20, 0.2, 4), (25, 0.1, 2)]
)
def test_each_row_left_out_in_turn_fires_as_often_as_the_rate_allows(kind, rows, rate, firing):
    """Any of the rows is as likely to be the new one, so this is the exact chance of firing."""
    scores, right = np.random.default_rng(0).normal(size=rows), np.ones(rows - 1, bool)
    fired = 0
    for new in range(rows):
        cutoff = kind(rate).choose(Scored(np.delete(scores, new), right, ~right, None), ANY_ROWS)
        fired += cutoff.fires(scores[[new]], ANY_ROWS)[0]
    assert fired == firing


def test_a_score_that_ties_with_the_cut_does_not_fire():
    cutoff = Cutoff(FalseAlarms(0.1).of(np.zeros(50)))
    assert not cutoff.fires(np.zeros(1), ANY_ROWS).any()


def test_false_alarms_count_only_the_rows_that_are_right():
    scores = np.arange(20.0)
    is_right = scores >= 10
    assert FalseAlarms(0.2).choose(Scored(scores, is_right, ~is_right, None), ANY_ROWS).value == 18


def test_too_few_rows_for_a_rate_are_warned_of():
    with pytest.warns(NeurometaWarning, match="takes 99 tuning rows"):
        assert FalseAlarms(0.01).of(np.arange(98)) == 97

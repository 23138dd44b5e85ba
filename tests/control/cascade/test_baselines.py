from types import SimpleNamespace

import numpy as np

from neurometa.control.cascade.baselines import _against_all
from neurometa.proof.bounds import mean_interval

ROWS = 400


def against(worth, rivals, groups=None):
    replies = SimpleNamespace(weights=np.ones(ROWS), groups=groups, flaw=None)
    return _against_all(worth, rivals, replies, 1.0, 0.05, "exact")[1]


def right_on(first, last):
    return np.isin(np.arange(ROWS), range(first, last)).astype(float)


def test_to_pay_a_controller_must_beat_every_fixed_mode():
    """The best rival's errors include all of the controller's. The other errs elsewhere."""
    worth, best, other = right_on(0, 300), right_on(0, 285), right_on(120, 400)
    assert against(worth, {"best": best}).verdict == "helps"
    assert against(worth, {"best": best, "other": other}).verdict == "unproven"


def test_the_upper_bound_allows_for_the_number_of_rivals():
    worth, rival = right_on(0, 300), right_on(10, 330)
    low, high = against(worth, dict.fromkeys("abcde", rival)).interval
    alone, shared = (
        mean_interval(worth - rival, np.ones(ROWS), None, 1.0, d) for d in (0.05, 0.01)
    )
    assert (low, high) == (alone[0], shared[1])


def test_a_lead_within_one_group_proves_nothing():
    worth, rivals = right_on(0, 300), {"best": right_on(40, 300)}
    assert against(worth, rivals).verdict == "helps"
    assert against(worth, rivals, groups=np.arange(ROWS) // 40).verdict == "unproven"

import numpy as np
import pytest
from scipy.stats import binom

from neurometa.proof.ranking import Ranking
from neurometa.proof.sequence import passed, starting_counts, widest_cut

TRIALS, TARGET, DELTA = 1500, 0.9, 0.1


def allowed(trials=TRIALS):
    return binom.isf(0.001, trials, DELTA)


def by_the_book(p_values, starts, delta):
    """The graphical procedure (Bretz et al. 2009): a passed test hands its level to the next."""
    level, rejected = np.zeros(len(p_values) + 1), []
    level[starts] = delta / len(starts)
    for test, p_value in enumerate(p_values):
        rejected.append(p_value <= level[test] and level[test] > 0)
        level[test + 1] += level[test] * rejected[-1]
    return np.array(rejected)


def test_no_test_passes_that_the_graphical_procedure_would_fail():
    rng, alike = np.random.default_rng(0), 0
    for _ in range(500):
        p_values, starts = rng.random(30) ** 2 / 25, np.sort(rng.choice(30, 4, replace=False))
        ours, theirs = passed(p_values, starts, 0.1), by_the_book(p_values, starts, 0.1)
        assert not (ours & ~theirs).any()
        alike += (ours == theirs).all()
    assert alike > 400


def test_a_passed_run_hands_on_its_share_and_a_failed_one_does_not():
    starts = np.array([0, 2])
    assert passed(np.array([0.01, 0.01, 0.01, 0.08]), starts, 0.1).all()
    assert passed(np.array([0.01, 0.9, 0.01, 0.08]), starts, 0.1).tolist() == [1, 0, 1, 0]


def test_each_start_is_the_first_count_that_allows_its_errors():
    counts = starting_counts(5000, 0.99, 0.05)
    errors, share = 2 ** np.arange(len(counts)) - 1, 0.05 / len(counts)
    assert len(counts) > 3
    assert (binom.cdf(errors, counts, 0.01) <= share).all()
    assert (binom.cdf(errors, counts - 1, 0.01) > share).all()


GRID = np.linspace(1, 0, 2001)
PROFILES = {
    "flat, just short": lambda rank: np.full(len(rank), TARGET - 1e-6),
    "falling": lambda rank: 0.7 + 0.3 * rank,
    "wavering about the target": lambda rank: TARGET + 0.09 * np.cos(25 * (1 - rank)) - 0.004,
    "surest rows worst": lambda rank: np.where(rank > 0.9, 0.6, 0.933),
}


@pytest.mark.parametrize("levels", [None, 7], ids=["distinct", "tied"])
@pytest.mark.parametrize("profile", PROFILES)
def test_an_imprecise_cut_passes_at_most_delta_of_the_time(profile, levels):
    def shown(rank):
        return rank if levels is None else np.floor(rank * levels)

    chance, rng, false = PROFILES[profile], np.random.default_rng(0), 0
    for seed in range(TRIALS):
        rank = rng.random(400)
        tested = Ranking(shown(rank), rng.random(400) < chance(rank))
        if (cut := widest_cut(tested, None, TARGET, DELTA, seed)) is not None:
            false += chance(GRID[shown(GRID) >= cut]).mean() < TARGET
    assert false <= allowed()
    if profile == "falling" and levels is None:
        assert false > 0.4 * DELTA * TRIALS, "most of delta is put to use"


@pytest.mark.parametrize("has_tuning", [False, True])
def test_copies_of_one_row_count_once(has_tuning):
    def ranking(rng):
        rank, right = rng.uniform(0.9, 1, 150), rng.random(150) < TARGET - 1e-6
        return Ranking(rank.repeat(8), right.repeat(8), np.arange(150).repeat(8), 8)

    rng = np.random.default_rng(0)
    cuts = [
        widest_cut(ranking(rng), ranking(rng) if has_tuning else None, TARGET, DELTA, 0)
        for _ in range(40)
    ]
    assert sum(cut is not None for cut in cuts) <= allowed(40)


def test_one_confident_error_does_not_end_the_test():
    rank = np.linspace(1, 0, 3000)
    right = (rank > 0.2) & (np.arange(3000) > 0)
    assert 0.19 < widest_cut(Ranking(rank, right), None, 0.99, 0.05, 0) < 0.2


def test_sorting_the_right_rows_first_gains_nothing_among_ties():
    right = np.arange(2000) < 1700
    assert widest_cut(Ranking(np.ones(2000), right), None, 0.9, 0.05, 0) is None

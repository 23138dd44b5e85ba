import pickle

import numpy as np
import pytest
from scipy import stats

import neurometa as nm
from neurometa import cues, reasoners
from neurometa.control import DriftMonitor
from neurometa.control.drift.martingale import Gambler, Ranks
from neurometa.errors import InputError, NeurometaWarning, NotFittedError
from tests.control.helpers import SUMS, noisy_logits, read_digits, valid_digits


def test_ranks_match_brute_force():
    rng = np.random.default_rng(0)
    values, ties = rng.integers(4, size=60).astype(float), rng.random(50)
    ranks = Ranks.of(np.arange(4.0), values[:10])
    found = np.concatenate([ranks(values[10:30], ties[:20]), ranks(values[30:], ties[20:])])
    expected = [
        ((values[:n] <= values[n - 1]).sum() - tie * (values[:n] == values[n - 1]).sum()) / n
        for n, tie in enumerate(ties, start=11)
    ]
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("draw", ["normal", "poisson"])
def test_ranks_are_uniform_even_after_a_tiny_reference(draw):
    rng = np.random.default_rng(0)
    values = getattr(rng, draw)(size=5006)
    ranks = Ranks.of(values[:3], values[3:6])(values[6:], rng.random(5000))
    assert stats.kstest(ranks, "uniform").pvalue > 0.01


def test_the_bets_are_fair_and_stake_at_most_the_one_unit():
    """Over a uniform rank, a row's expected wealth is just what was staked on it."""
    grid = (np.arange(100_000) + 0.5) / 100_000
    # Substituting u = t^5 makes the integrand smooth at 0. Bets on a rise are the mirror image.
    gambler = Gambler(np.ones(len(grid)))
    wealth = np.exp(gambler(grid[None] ** 5))[0, :, 1]
    first_stake = 1.001**-1.5 / 2000
    assert 2 * np.mean(wealth * 5 * grid**4) == pytest.approx(first_stake, rel=1e-4)
    assert ((1 + np.arange(1, 2_000_000) / 1000) ** -1.5 / 2000).sum() < 1


def test_false_alarms_stay_within_the_rate_with_a_small_reference():
    rng, alarms = np.random.default_rng(0), 0
    for seed in range(60):
        predictions = read_digits(1030, 2.5, rng)[0]
        monitor = DriftMonitor(false_alarms=0.2, seed=seed).fit(predictions[:30])
        alarms += monitor.update(predictions[30:]) is not None
    assert alarms <= 12


def test_a_late_change_is_noticed_soon_whatever_the_batches():
    rng = np.random.default_rng(0)
    reference = read_digits(500, 4.0, rng)[0]
    stream = read_digits(5200, np.repeat([4.0, 2.0], [5000, 200]), rng)[0]
    whole, piecewise = (DriftMonitor().fit(reference) for _ in range(2))
    for rows in np.split(np.arange(5200), [0, 1, 700, 4999, 5003]):
        piecewise = pickle.loads(pickle.dumps(piecewise))
        piecewise.update(stream[rows])
    assert whole.update(stream) == piecewise.alarm
    assert 5000 <= whole.alarm.row < 5050
    assert (whole.alarm.rose, piecewise.rows) == (True, 5200)


def test_memory_does_not_grow():
    rng = np.random.default_rng(0)
    monitor, sizes = DriftMonitor().fit(read_digits(500, 3.0, rng)[0]), []
    for rows in (300, 20_000):
        monitor.update(read_digits(rows, 3.0, rng)[0])
        sizes.append(len(pickle.dumps(monitor)))
    assert sizes[1] <= sizes[0] + 8


def test_broken_rules_and_a_new_mix_of_classes_show_without_any_confidence():
    rng = np.random.default_rng(0)
    reference = nm.Predictions.from_labels(valid_digits(500, rng), knowledge=SUMS)
    misread = nm.Predictions.from_labels(rng.integers(5, size=(200, 3)), knowledge=SUMS)
    assert "break `check` had risen" in str(DriftMonitor().fit(reference).update(misread))
    mixed, skewed = (nm.Predictions.from_labels(rng.choice(list(s), 600)) for s in ("abcd", "abc"))
    assert "'d' in `label` had fallen" in str(DriftMonitor().fit(mixed).update(skewed))


def test_an_alarm_makes_the_verdict_stale_until_the_next_fit():
    rng = np.random.default_rng(0)
    labelled = read_digits(1500, 3.0, rng)
    corrector = nm.Corrector(cues.Violation(SUMS), reasoners.MostProbable(SUMS), min_precision=0.9)
    monitor = DriftMonitor(corrector.fit(*labelled)).fit(labelled[0])
    assert monitor.update(read_digits(1000, 3.0, rng)[0]) is None
    assert corrector.certified
    with pytest.warns(NeurometaWarning, match="The verdict is stale: by row 1,0") as caught:
        [monitor.update(read_digits(100, 1.5, rng)[0]) for _ in range(3)]
    assert (len(caught), corrector.certified) == (1, False)
    assert corrector.fit(*labelled).stale is None


@pytest.mark.parametrize("owner", ["corrector", "monitor"])
def test_a_fitted_cue_is_not_judged_by_the_rows_that_it_saw(owner):
    rng = np.random.default_rng(0)

    def rows(count, shift=3):
        truth, points = rng.integers(5, size=count), rng.normal(shift, size=(count, 6))
        return nm.Predictions.from_logits(noisy_logits(truth, 2.0, rng), embeddings=points), truth

    labelled, cue = rows(1500), cues.NearestNeighbours(k=1)
    if owner == "corrector":
        monitor = DriftMonitor(nm.Corrector(abstain_on=cue).fit(*labelled))
    else:
        monitor = DriftMonitor(cues=[cue])
    assert monitor.fit(labelled[0]).update(rows(1500)[0]) is None
    monitor.corrector = None
    assert "NearestNeighbours" in monitor.update(rows(200, shift=0)[0]).signal


def test_rows_of_one_group_count_once():
    rng = np.random.default_rng(0)
    logits, groups = noisy_logits(rng.integers(5, size=200), 2.0, rng), np.arange(8000) // 40
    alarms = []
    for stated in (None, groups):
        frames = nm.Predictions.from_logits(logits[groups], groups=stated)
        monitor = DriftMonitor().fit(frames[:4000])
        alarms.append([monitor.update(frames[n : n + 25]) for n in range(4000, 8000, 25)][-1])
    assert alarms[0] is not None
    assert alarms[1] is None


def test_bad_input_is_named():
    predictions = read_digits(50, 3.0, np.random.default_rng(0))[0]
    with pytest.raises(NotFittedError):
        DriftMonitor().update(predictions)
    with pytest.raises(InputError, match="false_alarms must be between"):
        DriftMonitor(false_alarms=0).fit(predictions)
    with pytest.raises(InputError, match="must be a list"):
        DriftMonitor(cues=cues.Margin()).fit(predictions)
    with pytest.raises(InputError, match="Cannot split 1 rows"):
        DriftMonitor().fit(predictions[0])
    with pytest.raises(InputError, match="nothing to watch"):
        DriftMonitor().fit(nm.Predictions.from_labels(np.arange(100)))
    with pytest.raises(InputError, match="shape"):
        DriftMonitor().fit(predictions).update(nm.Predictions.from_logits(np.eye(5)))


def test_group_ids_may_start_again_in_each_batch():
    rng, groups = np.random.default_rng(0), np.arange(100) // 2
    monitor = DriftMonitor().fit(read_digits(500, 4.0, rng)[0])
    assert monitor.update(read_digits(100, 4.0, rng, groups=groups)[0]) is None
    assert monitor.update(read_digits(100, 1.0, rng, groups=groups)[0]) is not None


@pytest.fixture
def watched():
    rng = np.random.default_rng(0)
    reference, labels = read_digits(600, 3.0, rng)
    corrector = nm.Corrector(cues.Violation(SUMS), reasoners.MostProbable(SUMS))
    return DriftMonitor(corrector.fit(reference, labels)).fit(reference), rng


def test_after_a_restart_the_alarm_reaches_the_corrector_that_is_served(watched, tmp_path):
    monitor, rng = watched
    monitor.corrector.save(tmp_path / "corrector.zip")
    monitor = pickle.loads(pickle.dumps(monitor))
    # The second time round, the alarm is older than the corrector that is loaded.
    for _ in range(2):
        monitor.corrector = served = nm.Corrector.load(tmp_path / "corrector.zip")
        with pytest.warns(NeurometaWarning, match="stale"):
            monitor.update(read_digits(200, 1.0, rng)[0])
        assert served.stale == str(monitor.alarm)


@pytest.mark.parametrize("in_place", [True, False])
def test_an_old_monitor_does_not_mark_a_fresh_verdict(watched, in_place):
    monitor, rng = watched
    recent, labels = read_digits(600, 2.2, rng)
    corrector = monitor.corrector if in_place else pickle.loads(pickle.dumps(monitor.corrector))
    monitor.corrector = corrector.fit(recent, labels)
    with pytest.raises(InputError, match="fitted anew"):
        monitor.update(recent)
    assert monitor.fit(recent).update(read_digits(300, 2.2, rng)[0]) is None
    assert corrector.stale is None


def test_all_the_signals_share_one_unit_of_stake(watched):
    shares = watched[0].watch_.gambler.shares
    assert len(shares) > 3
    assert shares.sum() == pytest.approx(1)


@pytest.mark.parametrize("rate", [0.2, 0.001])
def test_the_alarm_comes_when_the_wealth_first_reaches_one_over_the_rate(rate):
    rng = np.random.default_rng(0)
    monitor = DriftMonitor(false_alarms=rate).fit(read_digits(500, 3.0, rng)[0])
    stream, wealth = read_digits(600, 2.4, rng)[0], []
    while not monitor.alarm:
        monitor.update(stream[monitor.rows])
        wealth.append(np.exp(monitor.watch_.gambler.log_wealth).sum())
    assert max(wealth[:-1]) < 1 / rate <= wealth[-1]


def test_a_group_that_spans_two_batches_gets_one_bet():
    rng = np.random.default_rng(0)
    monitor = DriftMonitor().fit(read_digits(200, 3.0, rng)[0])
    stream = read_digits(40, 3.0, rng, groups=np.arange(40) // 10)[0]
    for start in range(0, 40, 4):
        monitor.update(stream[start : start + 4])
    assert monitor.watch_.gambler.rows == 4


def test_the_values_that_place_the_bins_are_not_ranked_against():
    """Each edge is one of those values, so counting them would favour some bins."""
    reference = read_digits(200, 3.0, np.random.default_rng(0))[0]
    ranks = DriftMonitor().fit(reference).watch_.ranks[0]
    assert ranks.counts[::2].sum() == 140
    assert not ranks.counts[1::2].any()

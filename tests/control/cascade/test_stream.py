import numpy as np
import pytest

from neurometa.control import Controller, Mode
from neurometa.errors import InputError
from tests.control.helpers import models

OLD, NEW = np.arange(4000), np.arange(4000, 14_000)


@pytest.fixture(scope="module")
def budgeted():
    truth, made = models(rows=14_000, small=2.0, large=4.0)
    modes = {"small": Mode(made["small"], 1), "large": Mode(made["large"], 10)}
    controller = Controller(modes, budget=4, overhead=0.25).fit(OLD, truth[OLD])
    return controller, truth, made["small"].predictions.confidence()


@pytest.mark.parametrize("batch", [1, 50, 5000])
@pytest.mark.parametrize("order", ["as tuned", "hardest first", "easiest first"])
def test_the_budget_is_never_overdrawn(budgeted, batch, order):
    controller, _, confidence = budgeted
    sign = {"as tuned": 0, "hardest first": 1, "easiest first": -1}[order]
    rows = NEW[np.argsort(sign * confidence[NEW], kind="stable")][: 100 * batch]
    stream, total = controller.stream(), 0
    for start in range(0, len(rows), batch):
        total += stream(rows[start : start + batch]).cost.sum()
        assert stream.spent == pytest.approx(total)
        assert total <= 4 * stream.rows + 1e-9
    assert stream(rows[:0]).to_records() == []


def test_tracking_spends_the_budget_and_loses_little(budgeted):
    controller, truth, _ = budgeted
    stream = controller.stream()
    answers = np.concatenate([stream(rows).labels["label"] for rows in np.split(NEW, 200)])
    assert stream.spent / stream.rows > 3.95
    untracked = (controller(NEW).labels["label"] == truth[NEW]).mean()
    assert (answers == truth[NEW]).mean() > untracked - 0.005


def test_when_rows_get_harder_the_budget_goes_to_the_hardest(budgeted):
    controller, _, confidence = budgeted
    hard, stream = NEW[confidence[NEW] < 0.8], controller.stream()
    assert controller(hard).cost.mean() > 6
    passed_on = np.concatenate([stream(rows).ran("large") for rows in np.array_split(hard, 200)])
    assert confidence[hard][passed_on].mean() < confidence[hard].mean() - 0.1


def test_a_price_has_no_stream():
    with pytest.raises(InputError, match="tracks a budget"):
        Controller({}, price=1).stream()


def test_rounding_does_not_overdraw_a_budget_that_is_spent_exactly():
    truth, made = models(rows=300, small=2.0)
    controller = Controller({"small": Mode(made["small"], 0.1)}, budget=0.1, require_proof=False)
    stream = controller.fit(np.arange(300), truth).stream()
    for rows in np.split(np.arange(120), 40):
        stream(rows)
        assert stream.spent <= stream.budget * stream.rows
    assert stream.spent == pytest.approx(12)

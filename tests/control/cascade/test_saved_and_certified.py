import threading
import warnings

import numpy as np
import pytest

import neurometa as nm
from neurometa import cues, reasoners
from neurometa.control import Controller, Mode
from neurometa.core.truth import Picked
from neurometa.errors import FormatError, InputError, NeurometaWarning, NotFittedError
from tests.control.helpers import SUMS, Recorded, models, read_digits

OLD, NEW = np.arange(3000), np.arange(3000, 6000)


def two_models(rows=6000, seed=0):
    truth, made = models(rows, seed, small=2.2, large=3.2)
    return truth, {"small": Mode(made["small"], 1), "large": Mode(made["large"], 10)}


def assert_same(first, second):
    assert first.to_records() == second.to_records()
    assert (first.mode.tolist(), first.cost.tolist()) == (
        second.mode.tolist(),
        second.cost.tolist(),
    )


def test_a_loaded_controller_answers_as_the_saved_one_did(tmp_path):
    predictions, truth = read_digits(6000, 2.3, np.random.default_rng(0))

    def modes():
        model = Recorded(predictions)
        model.lock = threading.Lock()  # which nothing can pickle
        reasoner = reasoners.Calibrated(reasoners.MostProbable(SUMS))
        return {
            "model": Mode(model, 1, cues=[cues.Violation(SUMS), cues.ErrorPredictor()]),
            "rules": Mode(reasoner, 2),
        }

    def parity(rows):
        return rows % 2

    saved = Controller(modes(), price=0.02, features=parity, min_precision=0.97)
    saved.fit(OLD, truth[OLD]).save(tmp_path / "a.nm")
    loaded = Controller.load(tmp_path / "a.nm", modes(), features=parity)
    assert set(saved(NEW).status) == {"kept", "repaired", "abstained"}
    for rows in (NEW, NEW[:1], NEW[:0]):
        assert_same(loaded(rows), saved(rows))
    assert (loaded.report, str(loaded)) == (saved.report, str(saved))
    assert loaded.audit(NEW, truth[NEW]) == saved.audit(NEW, truth[NEW])
    loaded.save(tmp_path / "b.nm")
    with pytest.raises(InputError, match="fitted with `features`"):
        Controller.load(tmp_path / "b.nm", modes())


def test_measured_costs_and_streams_survive_and_other_modes_are_refused(tmp_path):
    truth, modes = two_models()
    path, small, large = tmp_path / "a.nm", modes["small"], modes["large"]
    with pytest.raises(NotFittedError):
        Controller(modes, budget=4).save(path)
    modes["small"] = small = Mode(small.run)
    saved = Controller(modes, budget=4).fit(OLD, truth[OLD])
    saved.save(path)
    assert_same(
        Controller.load(path, {"large": large, "small": small}).stream()(NEW), saved.stream()(NEW)
    )
    for other, message in [
        ({"small": small}, r"modes \['small', 'large'\]"),
        ({"small": small, "large": Mode(large.run, 3)}, "cost=10 for mode 'large', not 3"),
        ({"small": small, "large": Mode(large.run, 10, cues=[cues.Margin()])}, r"cues=\[\]"),
    ]:
        with pytest.raises(InputError, match=message):
            Controller.load(path, other)
    with pytest.raises(FormatError, match="holds a Controller"):
        nm.Corrector.load(path)


@pytest.mark.parametrize("price", [0.006, 0])
def test_the_certificate_is_of_what_calls_answer(price):
    """At no price it does not pay, and the certificate is of the fixed mode."""
    truth, modes = two_models(rows=40_000)
    labels = np.ma.masked_where(OLD % 10 == 0, truth[OLD])
    with warnings.catch_warnings(action="ignore", category=NeurometaWarning):
        modes["small"] = modes["small"] if price else Mode(models(40_000, 5, bad=0.1)[1]["bad"], 1)
        controller = Controller(modes, price=price, min_precision=0.99).fit(OLD, labels)
    assert controller.adopted == bool(price)
    outcome = controller(np.arange(3000, 40_000))
    assert (outcome.labels["label"] == truth[3000:])[outcome.accepted].mean() > 0.99
    assert 0.5 < outcome.accepted.mean() < 1
    assert outcome.accepted.mean() == pytest.approx(controller.certificate.coverage, abs=0.04)
    alone = [controller(NEW[[row]]).accepted[0] for row in range(30)]
    assert alone == outcome.accepted[:30].tolist()
    controller.require_proof = False
    assert controller.adopted == bool(price)


def test_a_precision_out_of_reach_accepts_nothing_and_a_stream_is_refused():
    truth, modes = two_models()
    with pytest.warns(NeurometaWarning, match="99.99% precision"):
        controller = Controller(modes, budget=4, min_precision=0.9999).fit(OLD, truth[OLD])
    assert not controller(NEW).accepted.any()
    with pytest.raises(InputError, match="one price"):
        controller.stream()


def test_reviewed_labels_earn_a_controller_no_verdict_and_no_certificate():
    truth, modes = two_models()
    assert Controller(modes, price=0.01, min_precision=0.9).fit(OLD, truth[OLD]).adopted
    with pytest.warns(NeurometaWarning, match="no random sample"):
        fitted = Controller(modes, price=0.01, min_precision=0.9).fit(OLD, Picked(truth[OLD]))
    assert (fitted.report.verdict, fitted.certificate.certified) == ("unproven", False)

"""The public checks pass sound parts, and name the fault in each faulty one."""

import threading
from dataclasses import replace

import numpy as np
import pytest

import neurometa as nm
from neurometa.errors import InputError
from neurometa.testing import check_cue, check_reasoner, example


class Sound:
    needs = ("logits",)

    def score(self, predictions):
        return -predictions.logits().max(axis=-1)


class Centroids:
    """A sound cue that learns."""

    def fit(self, predictions, labels):
        self.means = self.class_means(predictions, labels["label"])

    def class_means(self, predictions, true):
        return {value: predictions.embeddings[true == value].mean(axis=0) for value in set(true)}

    def mean_of(self, value):
        return self.means.get(value, np.zeros(8))

    def score(self, predictions):
        means = np.array([self.mean_of(value) for value in predictions.labels["label"]])
        return np.linalg.norm(predictions.embeddings - means, axis=1)


class Upturned(Sound):
    def score(self, predictions):
        return -super().score(predictions)


class UpturnedSlots(Sound):
    def score_slots(self, predictions):
        return {"label": -self.score(predictions)}


class Column(Sound):
    def score(self, predictions):
        return super().score(predictions)[:, None]


class Standardised(Sound):
    def score(self, predictions):
        scores = super().score(predictions)
        return scores - scores.mean()


class Drifting(Sound):
    def score(self, predictions):
        return super().score(predictions) + 1e-3 * np.arange(len(predictions))


class Counting(Sound):
    calls = 0

    def score(self, predictions):
        self.calls += 1
        return super().score(predictions) + self.calls


class Overflowing(Centroids):
    def score(self, predictions):
        with np.errstate(over="ignore"):
            return super().score(predictions) + np.log(((predictions.embeddings * 300) ** 2).sum(1))


class EveryClass(Centroids):
    def mean_of(self, value):
        return self.means[value]


class InPlace(Sound):
    def score(self, predictions):
        logits = predictions.logits()
        logits -= 1
        return -logits.max(axis=-1)


class SortsTheLabels(Centroids):
    def fit(self, predictions, labels):
        super().fit(predictions, labels)
        labels["label"].sort()


class Accumulating(Centroids):
    def fit(self, predictions, labels):
        self.means = self.class_means(predictions, labels["label"]) | getattr(self, "means", {})


class Secretive(Centroids):
    needs = ("logits",)


class Unsavable(Centroids):
    def fit(self, predictions, labels):
        super().fit(predictions, labels)
        self.lock = threading.Lock()


class RunnerUp:
    """A sound reasoner, if not a wise one."""

    def repair(self, predictions, suspect=None):
        order = np.argsort(predictions.logits(), axis=1)
        return self.outcome(predictions, np.where(self.doubts(predictions), *order.T[-2:]))

    def doubts(self, predictions):
        return predictions.confidence() < 0.6

    def outcome(self, predictions, codes):
        return nm.Outcome.from_codes(predictions, {"label": codes})


class BareLabels(RunnerUp):
    def outcome(self, predictions, codes):
        return codes


class Sentinel(RunnerUp):
    def outcome(self, predictions, codes):
        return super().outcome(predictions, np.where(self.doubts(predictions), -1, codes))


class Silent(RunnerUp):
    def outcome(self, predictions, codes):
        return replace(nm.Outcome.unchanged(predictions), codes={"label": codes})


class NoSuspects(RunnerUp):
    def repair(self, predictions):
        return super().repair(predictions)


class Meddling(RunnerUp):
    def assess(self, predictions):
        return self.repair(predictions)


class WorstTenth(RunnerUp):
    def doubts(self, predictions):
        return predictions.confidence() <= np.quantile(predictions.confidence(), 0.1)


class SureWhenWrong:
    def repair(self, predictions, suspect=None):
        return nm.Outcome.from_codes(predictions, {}, 1 - predictions.confidence())


class Percent:
    def repair(self, predictions, suspect=None):
        return nm.Outcome.from_codes(predictions, {}, 100 * predictions.confidence())


def test_sound_parts_pass_and_are_left_unfitted():
    cue = Centroids()
    for check, part in ((check_cue, Sound()), (check_cue, cue), (check_reasoner, RunnerUp())):
        check(part)
    assert not hasattr(cue, "means")


@pytest.mark.parametrize(
    ("check", "kind", "fault"),
    [
        (check_cue, Upturned, "direction: wrong rows score lower"),
        (check_cue, UpturnedSlots, "direction"),
        (check_cue, Column, "output: .*shape"),
        (check_cue, Standardised, "batch: .*alone"),
        (check_cue, Drifting, "order"),
        (check_cue, Counting, "state"),
        (check_cue, Overflowing, "dtypes: .*float16"),
        (check_cue, EveryClass, "absent_class: KeyError"),
        (check_cue, InPlace, "output: .*read-only"),
        (check_cue, SortsTheLabels, "read_only: it changed the true labels"),
        (check_cue, Accumulating, "refitting"),
        (check_cue, Secretive, "needs"),
        (check_cue, Unsavable, "saving"),
        (check_reasoner, BareLabels, "output: .*not an Outcome"),
        (check_reasoner, Sentinel, "output: .*not among its classes"),
        (check_reasoner, Silent, "output: .*is kept, but its labels are changed"),
        (check_reasoner, NoSuspects, "output: .*suspect"),
        (check_reasoner, Meddling, "output: `assess` changed labels"),
        (check_reasoner, Percent, "output: .*outside 0 to 1"),
        (check_reasoner, WorstTenth, "batch"),
        (check_reasoner, SureWhenWrong, "direction"),
    ],
)
def test_each_fault_is_named(check, kind, fault):
    with pytest.raises(AssertionError, match=rf"(?s)^{kind.__name__} fails.*\n- {fault}"):
        check(kind())


def test_a_check_can_be_skipped_and_a_constant_cue_has_no_wrong_direction():
    check_cue(Upturned(), skip=["direction"])
    check_cue(nm.cues.Function(lambda predictions: np.zeros(len(predictions))))
    with pytest.raises(InputError, match="Did you mean 'direction'"):
        check_cue(Upturned(), skip=["directions"])


def test_what_cannot_be_made_up_is_asked_for():
    with pytest.raises(InputError, match=r"needs context\.big: pass predictions"):
        check_cue(nm.cues.Disagreement("big"))
    with pytest.raises(InputError, match="pass predictions and labels"):
        example(nm.Knowledge(heads={"species": {}}))
    with pytest.raises(InputError, match=r"Sound\(\)"):
        check_cue(Sound)


def test_the_made_up_truth_obeys_the_rules():
    heads = {"digit": {"shape": [3], "classes": [0, 1, 2, 3]}}
    predictions, labels = example(nm.Knowledge(heads=heads, rules={"total": "sum(digit) == 5"}))
    assert (labels["digit"].sum(axis=1) == 5).all()
    assert 0.15 < (predictions.labels["digit"] != labels["digit"]).any(axis=1).mean() < 0.35

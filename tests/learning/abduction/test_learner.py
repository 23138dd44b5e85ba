import subprocess
import sys

import numpy as np
import pytest
import pytorch_lightning as pl
import torch

import neurometa as nm
from neurometa.errors import InputError, NeurometaWarning
from neurometa.learning import AbductiveLearner, BlackBox, Schedule
from tests.learning.helpers import addition, blobs, linear

SCHEDULE = Schedule(4, 16, 0.1)
DIGITS = np.random.default_rng(0).integers(4, size=(256, 2))

pytestmark = pytest.mark.filterwarnings("error::neurometa.errors.NeurometaWarning")


def reads_every_class(learner):
    return learner.model(torch.tensor(blobs(range(4)))).argmax(-1).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("method", ["likelihood", "best"])
@pytest.mark.parametrize("knowledge", [addition(), BlackBox(sum, range(4))], ids=["rules", "box"])
def test_digits_are_learned_from_their_sums(knowledge, method):
    learner = AbductiveLearner(linear(4), knowledge, method, schedule=SCHEDULE)
    learner.fit(blobs(DIGITS), DIGITS.sum(axis=1))
    [labels] = learner.predict(blobs(DIGITS, seed=1)).labels.values()
    assert (labels == DIGITS).mean() > 0.99
    assert learner.losses_[-1] < learner.losses_[0]
    assert learner.confusable_ == []


def test_rows_may_differ_in_length():
    rows = [DIGITS.ravel()[at : at + 1 + at % 3] for at in range(256)]
    learner = AbductiveLearner(linear(4), BlackBox(sum, range(4)), schedule=SCHEDULE)
    learner.fit([blobs(row) for row in rows], [row.sum() for row in rows])
    assert reads_every_class(learner)
    read = learner.predict([blobs([3]), blobs([1, 2])]).labels["symbol"]
    assert read.tolist() == [[3, ""], [1, 2]]


def test_two_heads_share_the_model_and_predictions_carry_the_knowledge():
    digit = {"classes": range(4)}
    knowledge = nm.Knowledge(
        {"a": digit, "b": digit, "gap": {"given": True}}, {"r": "a - b == gap"}
    )
    inputs, gaps = {"a": blobs(DIGITS[:, 0]), "b": blobs(DIGITS[:, 1])}, DIGITS @ [1, -1]
    learner = AbductiveLearner(linear(4), knowledge, schedule=SCHEDULE).fit(inputs, gaps)
    assert reads_every_class(learner)
    assert learner.predict(inputs, gaps).knowledge == knowledge
    assert len(learner.predict({name: each[:0] for name, each in inputs.items()})) == 0


@pytest.mark.parametrize(
    ("function", "groups"),
    [
        (lambda x: sum(x) % 4, [[0, 2], [1, 3]]),  # adding 2 to both: no single swap shows it
        (lambda x: abs(x[0] - x[1]), [[0, 3], [1, 2]]),
        (lambda x: sum(max(each, 1) for each in x), [[0, 1]]),
    ],
)
def test_classes_that_results_cannot_tell_apart_are_reported(function, groups):
    learner = AbductiveLearner(linear(4), BlackBox(function, range(4)), schedule=Schedule(1, 256))
    with pytest.warns(NeurometaWarning, match="cannot tell apart"):
        learner.fit(blobs(DIGITS), [function(row) for row in DIGITS])
    assert learner.confusable_ == groups


def test_one_labelled_input_breaks_a_symmetry():
    knowledge = nm.Knowledge(
        addition().to_dict()["heads"], {"r": "abs(digit[0] - digit[1]) == total"}
    )
    learner = AbductiveLearner(linear(4), knowledge, schedule=SCHEDULE)
    inputs, gaps = blobs(DIGITS), np.abs(DIGITS @ [1, -1])
    with pytest.warns(NeurometaWarning, match=r"\[\[0, 3\], \[1, 2\]\]"):
        learner.fit(inputs, gaps)
    learner.model = linear(4)
    assert reads_every_class(learner.fit(inputs, gaps, labelled=(blobs([3]), [3])))


def test_unexplained_rows_are_listed():
    totals = np.where(np.arange(256) < 30, 99, DIGITS.sum(axis=1))
    learner = AbductiveLearner(linear(4), BlackBox(sum, range(4)), schedule=SCHEDULE)
    with pytest.warns(NeurometaWarning, match="30 of 256"):
        learner.fit(blobs(DIGITS), totals)
    assert learner.unexplained_.tolist() == list(range(30))
    assert reads_every_class(learner)


def test_training_is_repeatable_and_takes_lightning_callbacks():
    class Counter(pl.Callback):
        steps = 0

        def on_train_batch_end(self, *_):
            self.steps += 1

    counter, models = Counter(), [linear(4), linear(4)]
    state = torch.get_rng_state()
    for model in models:
        schedule = Schedule(1, 64, trainer={"callbacks": [counter]})
        AbductiveLearner(model, addition(), schedule=schedule).fit(blobs(DIGITS), DIGITS.sum(1))
    assert counter.steps == 8
    assert torch.equal(models[0].weight, models[1].weight)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("classes", "inputs", "totals", "message"),
    [
        (4, blobs(DIGITS), [1, 2], "2 values for 256 rows"),
        (4, blobs(DIGITS[:, :1]), DIGITS.sum(axis=1), r"slots of shape \(2,\)"),
        (5, blobs(DIGITS), DIGITS.sum(axis=1), "each of the 4 classes"),
        (4, blobs(DIGITS[:0]), [], "no rows"),
    ],
)
def test_bad_input_is_named(classes, inputs, totals, message):
    with pytest.raises(InputError, match=message):
        AbductiveLearner(linear(classes), addition()).fit(inputs, totals)


def test_a_model_that_fails_on_integer_images_is_told_why():
    with pytest.raises(RuntimeError, match="uint8 inputs"):
        AbductiveLearner(linear(4), addition()).fit(np.ones((2, 2, 12), np.uint8), [1, 2])


def test_a_model_that_never_leaves_even_scores_is_reported():
    model, codes = linear(3), DIGITS % 3
    for parameter in model.parameters():
        torch.nn.init.zeros_(parameter)
    learner = AbductiveLearner(model, BlackBox(lambda labels: sum(labels) % 3, range(3)))
    with pytest.warns(NeurometaWarning, match="every input the same scores"):
        learner.fit(blobs(codes), codes.sum(axis=1) % 3)


def test_importing_the_package_loads_no_torch():
    code = "import sys, neurometa.learning; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

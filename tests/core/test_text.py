"""Predictions from CTC frames and from candidates."""

import numpy as np
import pytest
import torch
from scipy.special import log_softmax, softmax

import neurometa as nm
from neurometa.errors import InputError, NeurometaWarning
from tests.reasoners.text import brute

CLASSES = ["", "a", "b", "A", "-"]
LOGITS = np.random.default_rng(0).normal(size=(6, 5, 5)) * 3
LENGTHS = np.array([5, 4, 0, 5, 1, 3])


def ctc(frames=LOGITS, **options):
    options = {"classes": CLASSES, "lengths": LENGTHS, **options}
    return nm.Predictions.from_ctc({"text": frames}, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"frames": log_softmax(LOGITS, axis=2)},
        {"frames": softmax(LOGITS, axis=2), "probs": True},
        {"frames": torch.tensor(LOGITS).transpose(0, 1), "time_major": True},
        {"frames": [row[:n] for row, n in zip(LOGITS, LENGTHS, strict=True)], "lengths": None},
        {"frames": LOGITS[..., ::-1], "classes": "-Aba_", "blank": -1},
        {"frames": np.where(np.arange(5)[:, None] < LENGTHS[:, None, None], LOGITS, np.nan)},
    ],
)
def test_every_convention_gives_the_same_readings(options):
    assert ctc(**options).labels["text"].tolist() == ctc().labels["text"].tolist()
    np.testing.assert_allclose(ctc(**options).confidence(), ctc().confidence())


def test_a_probability_is_that_of_torchs_ctc_loss():
    logits = np.random.default_rng(1).normal(size=(8, 60, 5)) * 4
    predictions = ctc(logits, lengths=None)
    targets = [[CLASSES.index(c) for c in each] for each in predictions.labels["text"]]
    loss = torch.nn.CTCLoss(reduction="none")(
        torch.tensor(logits).log_softmax(2).transpose(0, 1),
        torch.tensor(np.concatenate(targets)),
        [60] * 8,
        list(map(len, targets)),
    )
    np.testing.assert_allclose(predictions.log_confidence(), -loss, atol=1e-6)


def test_classes_with_one_name_are_one_class():
    names = [c.upper() if c.isalnum() else "" for c in CLASSES]
    probs = softmax(LOGITS, axis=2)
    summed = np.stack([probs[..., [0, 4]].sum(2), probs[..., [1, 3]].sum(2), probs[..., 2]], 2)
    folded, expected = ctc(classes=names), ctc(summed, classes=["", "A", "B"], probs=True)
    assert folded.labels["text"].tolist() == expected.labels["text"].tolist()
    np.testing.assert_allclose(folded.confidence(), expected.confidence())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"blank": 5}, "blank .* one of its 5 classes, not 5"),
        ({"classes": CLASSES[:4]}, "has 4 classes, but its frames have 5 columns"),
        ({"classes": list("xabAB")}, "has no blank"),
        ({"classes": None}, "need `classes`"),
        ({"lengths": LENGTHS + 1}, "Row 0 has 5 frames, but .* give it 6"),
        ({"lengths": LENGTHS[:5]}, "time_major"),
        ({"frames": LOGITS[0]}, r"Expected shape \(rows, frames, classes\)"),
        ({"frames": LOGITS * [1, np.nan, 1, 1, 1]}, "a NaN .* row 0, frame 0"),
        ({"lengths": {"txt": LENGTHS}}, "`lengths` names the unknown head 'txt'"),
        ({"blank": {"txt": 1}}, "`blank` names the unknown head 'txt'"),
        ({"probs": True}, "do not sum to 1"),
    ],
)
def test_bad_frames_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        ctc(**options)


def test_probabilities_that_come_as_logits_are_noticed():
    with pytest.warns(NeurometaWarning, match="probs=True") as caught:
        ctc(softmax(LOGITS, axis=2))
    assert caught[0].filename == __file__


def test_copies_of_a_candidate_add_up():
    strings, probs = [["a", "b", "a"], ["c"], []], [[0.3, 0.2, 0.1], [0.5], []]
    predictions = nm.Predictions.from_candidates(strings, list(map(np.log, probs)))
    assert predictions.labels["label"].tolist() == ["a", "c", ""]
    np.testing.assert_allclose(predictions.confidence(), [0.4, 0.5, 0])


@pytest.mark.parametrize(
    ("strings", "logprobs", "message"),
    [
        ([["a", "b"]], [[-1.0]], "differ in length, in row 0"),
        ([["a", 7]], [[-1.0, -2.0]], "not a string"),
        ([["a", "b"]], [[0.6, 0.4]], "take the logarithm"),
        ([["a", "b"]], [[-0.1, -0.2]], "sum to more than 1"),
        ([["a", "b"]], [[-1.0, np.nan]], "a NaN"),
        (["a", "b"], [-1.0, -2.0], "a list for each row"),
    ],
)
def test_bad_candidates_are_refused(strings, logprobs, message):
    with pytest.raises(InputError, match=message):
        nm.Predictions.from_candidates(strings, logprobs)


def test_any_string_can_be_the_truth():
    predictions = ctc(brute.frames_of(["ab", "a", "b", "", "a"], CLASSES), lengths=None)
    truth = ["ab", "nan", "€-1", "", None]
    result = nm.audit(predictions, truth, nm.Outcome.unchanged(predictions))
    assert result.before == 0.5
    with pytest.raises(InputError, match=r"found 12 in the true labels .* row 1"):
        nm.audit(predictions, ["ab", 12, "b", "", "a"], nm.Outcome.unchanged(predictions))


def test_a_bare_array_is_the_head_that_the_rules_name():
    knowledge = nm.Knowledge(rules={"short": "length(plate) < 3"})
    assert [*nm.Predictions.from_ctc(LOGITS, classes=CLASSES, knowledge=knowledge).heads] == [
        "plate"
    ]


def test_a_declared_shape_is_refused():
    with pytest.raises(InputError, match="text of any length"):
        ctc(knowledge=nm.Knowledge({"text": {"shape": [3]}}))

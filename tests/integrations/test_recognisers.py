"""`collect` and the wrapper module on models that read text."""

import numpy as np
import pytest
import torch
from torch import nn

import neurometa as nm
from neurometa.errors import InputError

CLASSES = ["_", *"aAb", *map(chr, range(0x4E00, 0x4E00 + 3000))]
FOLDED = [c.lower() if c.isascii() else "?" for c in CLASSES]
KNOWLEDGE = nm.Knowledge(rules={"short": {"rule": "length(text) < 3", "weight": 1.0}})
BATCHES = [
    (torch.randn(rows, width, 3004, generator=torch.Generator().manual_seed(0)) * 9, ["ab"] * rows)
    for rows, width in [(3, 5), (2, 7)]
]
FRAMES = [row for images, _ in BATCHES for row in images]


class Model(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, images):
        return self.function(images)


@pytest.mark.parametrize(
    ("function", "options", "kept"),
    [
        (lambda x: x, {}, None),
        (lambda x: x.transpose(0, 1).softmax(2), {"time_major": True, "probs": True}, None),
        (lambda x: (x, torch.full((len(x),), 4)), {}, 4),
        (lambda x: {"logits": x, "loss": torch.zeros(())}, {"lengths": [4] * 5}, 4),
    ],
)
def test_batches_of_different_widths_are_folded_and_joined(function, options, kept):
    stated = {"classes": FOLDED, "blank": 0, "knowledge": KNOWLEDGE}
    found, labels = nm.collect(Model(function), BATCHES, form="ctc", **stated, **options)
    expected = nm.Predictions.from_ctc([row[:kept] for row in FRAMES], **stated)
    assert found.scores("text").values.shape[2] == 4
    assert found.labels["text"].tolist() == expected.labels["text"].tolist()
    np.testing.assert_allclose(found.confidence(), expected.confidence(), rtol=1e-4)
    assert labels["text"].tolist() == ["ab"] * 5


def test_time_major_frames_must_be_stated():
    with pytest.raises(InputError, match=r"second axis.*time_major=True"):
        nm.collect(
            Model(lambda x: x.transpose(0, 1)), BATCHES, form="ctc", classes=CLASSES, blank=0
        )
    with pytest.raises(InputError, match="form='ctc'"):
        nm.collect(Model(lambda x: x), BATCHES, blank=0)


@pytest.mark.parametrize("keyword", [{"lengths": {"txt": [4] * 5}}, {"probs": {"txt": True}}])
def test_a_keyword_for_an_unknown_head_is_refused(keyword):
    with pytest.raises(InputError, match="names the unknown head 'txt'"):
        nm.collect(Model(lambda x: x), BATCHES, form="ctc", classes=FOLDED, blank=0, **keyword)


def test_a_model_may_return_candidates():
    model = Model(
        lambda x: ([["x", "ab"][: x.shape[1] // 3]] * len(x), -x[:, : x.shape[1] // 3, 0].abs() - 1)
    )
    batches = [{"images": images, "text": truth} for images, truth in BATCHES]
    found, labels = nm.collect(model, batches, form="candidates", knowledge=KNOWLEDGE)
    assert found.scores().candidates.tolist() == [["x", ""]] * 3 + [["x", "ab"]] * 2
    assert labels["text"].tolist() == ["ab"] * 5


def test_the_wrapper_runs_a_fitted_corrector():
    model, stated = Model(lambda x: x), {"form": "ctc", "classes": FOLDED, "blank": 0}
    rows, labels = nm.collect(model, BATCHES * 4, knowledge=KNOWLEDGE, **stated)
    corrector = nm.Corrector(reasoner=nm.reasoners.MostProbable(KNOWLEDGE)).fit(rows, labels)
    outcome = nm.integrations.CorrectedModel(model, corrector, **stated)(BATCHES[0][0])
    assert outcome.text().tolist() == corrector(rows[:3]).text().tolist()


def test_saved_tensors_hold_frames(tmp_path):
    saved = {"ctc": {"text": BATCHES[0][0]}, "classes": ["", *FOLDED[1:]], "labels": ["ab"] * 3}
    torch.save(saved, tmp_path / "rows.pt")
    expected = nm.Predictions.from_ctc(FRAMES[:3], classes=FOLDED, blank=0).confidence()
    np.testing.assert_allclose(nm.read(tmp_path / "rows.pt")[0].confidence("text"), expected)

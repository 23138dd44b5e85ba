"""Every input in a batch reaches the model, and the truth never does."""

import numpy as np
import pytest
import torch
from torch import nn

import neurometa as nm
from neurometa.errors import InputError, NeurometaWarning
from neurometa.integrations import CorrectedModel

pytestmark = pytest.mark.filterwarnings("error::neurometa.errors.NeurometaWarning")

X = torch.randn(10, 3, generator=torch.Generator().manual_seed(0))
Y, MASK = torch.arange(10) % 3, -torch.ones(10, 1)


def masked(x, mask=None):
    return x if mask is None else x * mask


def model_of(forward):
    return type("Model", (nn.Module,), {"forward": staticmethod(forward)})()


@pytest.mark.parametrize(
    "forward",
    [
        masked,
        lambda x, *, mask: masked(x, mask),
        lambda x, **kwargs: masked(x, **kwargs),
        lambda **kwargs: masked(**kwargs),
        lambda *args, **kwargs: masked(*args, **kwargs),
    ],
)
@pytest.mark.parametrize("others", [{}, {"index": Y, "path": list("abcdefghij"), "groups": Y}])
def test_a_mask_reaches_the_model_however_forward_is_written(forward, others):
    predictions, labels = nm.collect(model_of(forward), {"x": X, "mask": MASK, "y": Y, **others})
    np.testing.assert_array_equal(predictions.logits(), -X)
    np.testing.assert_array_equal(labels["label"], Y)


@pytest.mark.parametrize("forward", [masked, lambda x, **kwargs: masked(x, **kwargs)])
def test_entries_beside_inputs_are_handed_on(forward):
    predictions, _ = nm.collect(model_of(forward), {"inputs": X, "mask": MASK, "labels": Y})
    np.testing.assert_array_equal(predictions.logits(), -X)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_the_entries_that_a_scripted_model_names():
    class Scaled(nn.Module):
        def forward(self, x, mask: torch.Tensor | None = None):
            return x if mask is None else x * mask

    model = torch.jit.script(Scaled())
    np.testing.assert_array_equal(nm.collect(model, {"x": X})[0].logits(), X)
    np.testing.assert_array_equal(nm.collect(model, {"x": X, "mask": MASK})[0].logits(), -X)


def test_an_input_under_another_name_is_pointed_out():
    with pytest.warns(NeurometaWarning, match=r"\['attention_mask'\].*\['mask'\]"):
        nm.collect(model_of(masked), {"x": X, "attention_mask": MASK})


@pytest.mark.parametrize(
    "forward", [lambda x, kind=None: (x, kind), lambda x, **kwargs: (x, kwargs.get("kind"))]
)
def test_the_truth_is_not_handed_to_the_model(forward):
    seen = []

    def spy(_module, _inputs, output):
        seen.append(output[1])
        return output[0]

    model = model_of(forward)
    model.register_forward_hook(spy)
    with pytest.warns(NeurometaWarning, match="sums to 1"):
        _, labels = nm.collect(model, {"x": X.softmax(1), "kind": Y}, heads=["kind"])
    assert seen == [None]
    np.testing.assert_array_equal(labels["kind"], Y)


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_a_list_of_images_is_one_input(rows):
    model = model_of(lambda images, targets=None: torch.stack(images))
    np.testing.assert_array_equal(nm.collect(model, [([*X[:rows]],)])[0].logits(), X[:rows])


def test_a_missing_input_is_named():
    with pytest.raises(InputError, match=r"`forward\(x, lengths\)`.*'lengths'"):
        nm.collect(model_of(lambda x, lengths: x), (X, Y))


def test_the_models_own_error_is_not_hidden():
    with pytest.raises(TypeError, match="unexpected keyword argument 'typo'"):
        nm.collect(model_of(lambda x, **kwargs: masked(x, typo=1)), {"x": X, "mask": MASK})


def test_a_served_model_gets_its_own_context():
    corrector = nm.Corrector(threshold=nm.thresholds.Budget(0.2))
    corrector.fit(nm.Predictions.from_logits(X.repeat(10, 1)), Y.repeat(10))
    served = CorrectedModel(model_of(lambda x, context=None: masked(x, context)), corrector)
    np.testing.assert_array_equal(served(X, context=MASK).labels["label"], X.argmin(1))
    np.testing.assert_array_equal(served(X, context={"site": Y}).labels["label"], X.argmax(1))

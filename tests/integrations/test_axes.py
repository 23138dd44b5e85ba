"""No axis of an output or of a layer is taken for another."""

import numpy as np
import pytest
import torch
from torch import nn
from torchvision.ops import Permute

import neurometa as nm
from neurometa.errors import InputError
from tests.integrations.helpers import Function

time_major = Function(lambda x: x.transpose(0, 1))


def noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("steps", [7, 4])
@pytest.mark.parametrize("is_labelled", [False, True])
def test_rows_on_the_second_axis_are_refused_even_if_both_are_as_long(steps, is_labelled):
    batch = (noise(4, steps, 5), torch.zeros(4, steps).long())[: 1 + is_labelled]
    with pytest.raises(InputError, match="for 4 rows, so its rows are on the second axis"):
        nm.collect(time_major, batch)
    np.testing.assert_array_equal(nm.collect(nn.Identity(), batch)[0].logits(), batch[0])


def test_inputs_may_have_their_rows_second():
    inputs, knowledge = noise(7, 4, 5), nm.Knowledge({"x": {"shape": [7]}})
    assert len(nm.collect(time_major, (inputs, torch.zeros(4, 7).long()))[0]) == 4
    assert len(nm.collect(time_major, inputs, knowledge=knowledge)[0]) == 4


@pytest.mark.parametrize("is_labelled", [False, True])
def test_classes_on_the_second_axis_are_refused(is_labelled):
    batch = (noise(2, 3, 6, 6), torch.zeros(2, 6, 6).long())[: 1 + is_labelled]
    with pytest.raises(InputError, match="its 4 classes on the second axis"):
        nm.collect(nn.Conv2d(3, 4, 1), batch)
    model = nn.Sequential(nn.Conv2d(3, 4, 1), Permute([0, 2, 3, 1]))
    assert nm.collect(model, batch)[0].logits().shape == (2, 6, 6, 4)


@pytest.mark.parametrize("size", [(5, 5), (4, 5), (5, 4), (4, 4)])
@pytest.mark.parametrize(
    ("layers", "space"),
    [
        (lambda: [nn.Conv2d(3, 4, 1), nn.ReLU()], (2, 3)),
        (lambda: [nn.Conv2d(3, 4, 1), Permute([0, 2, 3, 1])], (1, 2)),
        (lambda: [Permute([0, 2, 3, 1]), nn.Linear(3, 4), nn.LayerNorm(4)], (1, 2)),
        (lambda: [Permute([0, 2, 3, 1]), nn.Linear(3, 4), Permute([0, 3, 1, 2])], (2, 3)),
    ],
)
def test_a_map_is_averaged_over_space_wherever_its_channels_are(layers, space, size):
    body, images = nn.Sequential(*layers()), noise(2, 3, *size)
    model = nn.Sequential(body, Function(lambda x: x.mean(space)))
    predictions, _ = nm.collect(model, images, embeddings="0")
    np.testing.assert_allclose(predictions.embeddings, model(images).detach(), atol=1e-6)


def test_a_last_linear_layer_over_a_map_takes_its_channels_last():
    images = noise(2, 5, 5, 3)
    model = nn.Sequential(nn.Linear(3, 4), Function(lambda x: x.mean((1, 2))))
    predictions, _ = nm.collect(model, images, embeddings=True)
    np.testing.assert_allclose(predictions.embeddings, images.mean((1, 2)), atol=1e-6)


def test_channels_are_not_taken_for_slots_that_are_as_many():
    signal, body = noise(2, 1, 8), nn.Conv1d(1, 3, 1)
    predictions, _ = nm.collect(nn.Sequential(body, nn.Linear(8, 5)), signal, embeddings="0")
    np.testing.assert_allclose(predictions.embeddings, body(signal).mean(2).detach(), atol=1e-6)

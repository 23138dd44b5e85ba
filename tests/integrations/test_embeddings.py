import numpy as np
import pytest
import timm
import torch
import torchvision
from torch import nn

import neurometa as nm
from neurometa.errors import InputError
from tests.integrations.helpers import Function

IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
X = IMAGES[0, 0, :6, :4]


def perceptron():
    return nn.Sequential(nn.Linear(4, 5), nn.ReLU(inplace=True), nn.Linear(5, 3))


@pytest.mark.parametrize(
    ("name", "classifier"), [("shufflenet_v2_x0_5", "fc"), ("mobilenet_v3_small", "classifier.3")]
)
def test_torchvision_embeddings_are_what_the_classifier_takes(name, classifier):
    network = torchvision.models.get_model(name, num_classes=3).eval()
    model = nn.Sequential(network)
    predictions, _ = nm.collect(model, IMAGES)
    assert nm.collect(model, IMAGES, embeddings=False)[0].embeddings is None
    network.set_submodule(classifier, nn.Identity())
    np.testing.assert_array_equal(predictions.embeddings, network(IMAGES).detach())


@pytest.mark.parametrize(
    ("name", "options"),
    [("test_resnet", {}), ("test_vit", {"img_size": 32}), ("test_convnext", {}), ("dla46_c", {})],
)
def test_timm_embeddings_are_its_pre_logits(name, options):
    model = timm.create_model(name, num_classes=3, **options).eval()
    expected = model.forward_head(model.forward_features(IMAGES), pre_logits=True).detach()
    np.testing.assert_allclose(nm.collect(model, IMAGES)[0].embeddings, expected, atol=1e-5)


def test_a_named_layer_is_read_before_the_next_overwrites_it():
    model = perceptron()
    predictions, _ = nm.collect(model, [X[:4], X[4:]], embeddings="0")
    np.testing.assert_allclose(predictions.embeddings, model[0](X).detach(), atol=1e-6)
    assert predictions.embeddings.min() < 0


def test_feature_maps_are_averaged():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveMaxPool2d(1), nn.Flatten())
    predictions, _ = nm.collect(model, IMAGES, embeddings="0")
    np.testing.assert_allclose(predictions.embeddings, model[0](IMAGES).mean((2, 3)).detach())


@pytest.mark.parametrize("folded", [False, True])
def test_embeddings_per_slot(folded):
    inner = perceptron()
    model = nn.Sequential(nn.Flatten(0, 1), inner, nn.Unflatten(0, (-1, 3))) if folded else inner
    predictions, _ = nm.collect(model, X.reshape(2, 3, 4), embeddings=True)
    expected = inner[:2](X).detach().reshape(2, 3, 5)
    np.testing.assert_allclose(predictions.slot_embeddings(), expected, atol=1e-6)


@pytest.mark.parametrize("wrap", [nn.DataParallel, lambda m: torch.compile(m, backend="eager")])
def test_layers_keep_their_names_inside_wrappers(wrap):
    assert nm.collect(wrap(perceptron()), X, embeddings="1")[0].embeddings.shape == (6, 5)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_traced_model():
    model = perceptron()
    predictions, _ = nm.collect(torch.jit.trace(model, X), [{"image": X}])
    np.testing.assert_allclose(predictions.logits(), model(X).detach())


@pytest.mark.parametrize(
    ("model", "layer", "message"),
    [
        (nn.Sequential(nn.Sequential(nn.ReLU())), "0.1", "no layer '0.1'. Did you mean '0.0'"),
        (nn.Sequential(*[nn.ReLU()] * 2), "0", "ran 2 times"),
        (nn.ReLU(), True, "last linear layer ran 0 times"),
        (nn.Sequential(nn.Unflatten(1, (2, 2)), nn.Flatten()), "0", r"shape \(6, 2, 2\)"),
        (nn.Sequential(Function(lambda x: (x,))), "0", "gave a tuple"),
    ],
)
def test_an_unusable_layer_is_named(model, layer, message):
    with pytest.raises(InputError, match=message):
        nm.collect(model, X, embeddings=layer)

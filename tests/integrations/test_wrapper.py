import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import neurometa as nm
from neurometa.errors import InputError, NotFittedError
from neurometa.integrations import CorrectedModel
from tests.integrations.helpers import (
    KNOWLEDGE,
    EmbeddingNorm,
    Function,
    code_loader,
    hooks_in,
    noisy_codes,
    repairer,
)

X = torch.randn(40, 3, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def corrector():
    rows = nm.collect(nn.Identity(), code_loader(500), knowledge=KNOWLEDGE, model_id="v1")
    return repairer().fit(*rows)


def test_forward_gives_the_correctors_outcome_even_in_training_mode(corrector):
    logits, _ = noisy_codes(50, seed=1)
    wrapped = pickle.loads(pickle.dumps(CorrectedModel(nn.Dropout(), corrector)))
    expected = corrector(nm.Predictions.from_logits(logits, knowledge=KNOWLEDGE))
    assert "repaired" in expected.status
    assert wrapped(logits).to_records() == expected.to_records()
    assert wrapped.model.training
    assert [len(wrapped(logits[:rows])) for rows in (0, 1)] == [0, 1]


def test_given_values_reach_the_rules():
    knowledge = nm.Knowledge(
        heads={"kind": {"classes": [0, 1, 2]}, "banned": {"given": True, "classes": [0, 1, 2]}},
        rules={"allowed": "kind != banned"},
    )
    given, second = {"banned": X.argmax(1)}, X.argsort(1)[:, 1]
    rows = nm.collect(nn.Identity(), (X, second), knowledge=knowledge, given=given)
    corrector = nm.Corrector(reasoner=nm.reasoners.MostProbable(knowledge)).fit(*rows)
    outcome = CorrectedModel(nn.Identity(), corrector)(X, given=given)
    np.testing.assert_array_equal(outcome.labels["kind"], second)


def test_heads_and_classes_come_from_the_corrector():
    model = Function(lambda x: (x, -x))
    options = {"heads": ["a", "b"], "classes": {"a": "pqr", "b": "stu"}}
    predictions, labels = nm.collect(model, (X, X.argmax(1), X.argmax(1)), **options)
    corrector = nm.Corrector(threshold=0.5).fit(predictions, labels)
    assert CorrectedModel(model, corrector)(X).to_records() == corrector(predictions).to_records()


def test_threads_each_get_their_own_embeddings():
    model = nn.Sequential(nn.ReLU(), nn.Linear(3, 3)).eval()
    rows = nm.collect(model, (X, X.argmax(1)), embeddings=True)
    wrapped = CorrectedModel(model, nm.Corrector(EmbeddingNorm(), threshold=1.0).fit(*rows))
    with ThreadPoolExecutor(4) as pool:
        scores = list(pool.map(lambda row: wrapped(row[None]).score[0], X))
    np.testing.assert_allclose(scores, X.relu().norm(dim=1), rtol=1e-6)
    assert hooks_in(model) == 0


def test_another_model_or_an_unfitted_corrector_is_refused(corrector):
    with pytest.raises(InputError, match="fitted for the model_id 'v1'"):
        CorrectedModel(nn.Identity(), corrector, model_id="v2")(noisy_codes(1)[0])
    with pytest.raises(NotFittedError):
        CorrectedModel(nn.Identity(), repairer())

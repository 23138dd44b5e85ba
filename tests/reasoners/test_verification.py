"""No engine is taken at its word: each is made to lie here, and no repair may get out."""

import numpy as np
import pytest

import neurometa as nm
from neurometa.errors import NeurometaError
from neurometa.knowledge.diagram import Diagram
from neurometa.reasoners.engines import batch
from neurometa.reasoners.scenes.decoder import ByTrellis

EVEN = nm.Knowledge({"bit": {"shape": [3], "classes": [0, 1]}}, {"even": "sum(bit) % 2 == 0"})
ODD_READING = np.log([[[0.1, 0.9], [0.8, 0.2], [0.6, 0.4]]])


def lying(monkeypatch, owner, name, spoil):
    """Has `spoil(result, *arguments)` change what the honest function found."""
    honest = getattr(owner, name)

    def liar(*arguments):
        result = honest(*arguments)
        spoil(result, *arguments)
        return result

    monkeypatch.setattr(owner, name, liar)


def flip_a_bit(totals, diagram, probs, assignment):
    assignment[-1, 1] ^= 1


def test_the_one_pass_repair(monkeypatch):
    rows = nm.Predictions.from_logits(ODD_READING.repeat(3, axis=0), knowledge=EVEN)
    reasoner = nm.reasoners.MostProbable(EVEN)
    assert reasoner.repair(rows).labels["bit"].tolist() == [[1, 0, 1]] * 3
    lying(monkeypatch, Diagram, "repair", flip_a_bit)
    with pytest.raises(NeurometaError, match=r"repair broke \['even'\]"):
        reasoner.repair(rows)


@pytest.mark.parametrize("engine", ["auto", "search", "highs"])
def test_every_engine_that_ranks(engine, monkeypatch):
    def flip(ranked, *_):
        ranked.codes[-1, -1, 0] ^= 1

    rows = nm.Predictions.from_logits(ODD_READING.repeat(3, axis=0), knowledge=EVEN)
    reasoner = nm.reasoners.MostProbable(EVEN, engine=engine)
    everywhere = {"bit": np.ones((3, 3), bool)}
    assert reasoner.repair(rows, everywhere).labels["bit"].tolist() == [[1, 0, 1]] * 3
    lying(monkeypatch, batch, "rank", flip)
    with pytest.raises(NeurometaError, match="repair broke"):
        reasoner.repair(rows, everywhere)
    with pytest.raises(NeurometaError, match="repair broke"):
        reasoner.k_best(rows, 2)


def test_a_scene(monkeypatch):
    def flip(decoded, *_):
        decoded.symbols[-1] ^= 1

    steady = nm.Knowledge({"bit": {"classes": [0, 1]}}, {"steady": "bit == previous(bit)"})
    rows = nm.Predictions.from_logits(ODD_READING[0], knowledge=steady, scenes=[0, 0, 0])
    reasoner = nm.reasoners.MostProbable(steady)
    assert reasoner.repair(rows).labels["bit"].tolist() == [1, 1, 1]
    lying(monkeypatch, ByTrellis, "best", flip)
    with pytest.raises(NeurometaError, match="repair broke 'steady'"):
        reasoner.repair(rows)


def test_the_best_explanation_in_training(monkeypatch):
    import torch

    loss, logits = nm.learning.AbductiveLoss(EVEN, "best"), torch.tensor(ODD_READING)
    assert float(loss(logits)) == pytest.approx(-np.log(0.9 * 0.8 * 0.4))
    lying(monkeypatch, Diagram, "repair", flip_a_bit)
    with pytest.raises(NeurometaError, match="repair broke"):
        loss(logits)


@pytest.mark.parametrize("min_mass", [0, 0.01])
def test_an_engine_that_leaves_a_broken_row_as_it_is(min_mass, monkeypatch):
    def keep_in_one_pass(totals, diagram, probs, assignment):
        assignment[:] = [1, 0, 0]

    def keep(ranked, *_):
        ranked.codes[:] = [1, 0, 0]

    lying(monkeypatch, Diagram, "repair", keep_in_one_pass)
    lying(monkeypatch, batch, "rank", keep)
    rows = nm.Predictions.from_logits(ODD_READING, knowledge=EVEN)
    with pytest.raises(NeurometaError, match="repair broke"):
        nm.reasoners.MostProbable(EVEN, min_mass=min_mass).repair(rows)

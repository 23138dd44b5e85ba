from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from scipy.special import log_softmax

import neurometa as nm
from neurometa.core.scenes import Scenes
from neurometa.errors import InputError, LimitError, NotFittedError
from neurometa.learning import NASR, MaskPredictor, NeuralSolver, Schedule, SoftNASR
from neurometa.learning.nasr.inputs import windows_of
from neurometa.learning.nasr.pooling import fitted_pool, pooled
from neurometa.reasoners import Calibrated, MostProbable

KNOWLEDGE = nm.Knowledge({"x": {"shape": [4], "classes": range(4)}}, {"r": "all_different(x)"})
ONCE = nm.Knowledge({"x": {"classes": range(6)}}, {"once": "distinct(x)"})
SMALL = {"width": 16, "layers": 1, "corruption": 0, "schedule": Schedule(8, 64, 0.03)}
BRIEF = SMALL | {"schedule": Schedule(1)}


def rows(count, seed):
    """Two slots are read the wrong way round in half the rows, which no rule or score shows."""
    rng = np.random.default_rng(seed)
    truth, is_mirrored = rng.random((count, 4)).argsort(axis=1), rng.random(count) < 0.5
    read = np.where(is_mirrored[:, None], truth[:, [1, 0, 2, 3]], truth)
    logits = 3 * np.eye(4)[read] + rng.normal(0, 0.3, (count, 4, 4))
    predictions = nm.Predictions.from_logits(
        logits,
        knowledge=KNOWLEDGE,
        embeddings=np.eye(4)[truth] + rng.normal(0, 0.2, (count, 4, 4)),
        context={
            "camera": np.where(is_mirrored, "front", "back"),
            "angle": 1000 + is_mirrored + rng.normal(0, 0.1, count),
        },
    )
    return predictions, truth


def scenes(count, seed):
    """Three to six things in a line. The scores say nothing, and a place only within its scene."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(3, 7, count)
    scene, truth = np.repeat(np.arange(count), sizes), np.concatenate([*map(np.arange, sizes)])
    mixed = rng.permutation(len(scene))
    predictions = nm.Predictions.from_logits(
        rng.normal(size=(len(scene), 6)),
        knowledge=ONCE,
        scenes=scene,
        context={"left": truth + rng.normal(0, 3, count)[scene]},
    )
    return predictions[mixed], truth[mixed]


def soft(network, **options):
    return SoftNASR(MostProbable(network.knowledge), network, **options)


def share_right(reasoner, test, truth):
    return (reasoner.repair(test).labels["x"] == truth).reshape(len(test), -1).all(axis=1).mean()


@pytest.fixture(scope="module")
def fitted():
    reads = ("embeddings", "context.camera", "context.angle")
    networks = [kind(KNOWLEDGE, reads=reads, **SMALL) for kind in (NeuralSolver, MaskPredictor)]
    return SoftNASR(MostProbable(KNOWLEDGE), networks).fit(*rows(400, 0))


@pytest.mark.parametrize(
    ("kind", "reads"),
    [
        (NeuralSolver, "embeddings"),
        (MaskPredictor, "context.camera"),
        (MaskPredictor, "context.angle"),
    ],
)
def test_what_a_network_reads_mends_rows_that_calibration_cannot(kind, reads):
    train, test = rows(600, 0), rows(300, 1)
    assert share_right(Calibrated(MostProbable(KNOWLEDGE)).fit(*train), *test) < 0.6
    assert share_right(soft(kind(KNOWLEDGE, reads=reads, **SMALL)).fit(*train), *test) > 0.9


def test_the_published_form_reads_them_too():
    mask = MaskPredictor(KNOWLEDGE, reads="context.camera", **SMALL)
    solver = NeuralSolver(KNOWLEDGE, reads="embeddings", **SMALL)
    nasr = NASR(KNOWLEDGE, mask, solver, tuning=Schedule(1)).fit(*rows(400, 0))
    assert nasr.needs == {"embeddings", "context.camera"}
    assert share_right(nasr, *rows(200, 1)) > 0.9
    assert NASR(KNOWLEDGE, mask, tuning=Schedule(1)).fit(*rows(60, 0)).mask_.features_


def test_answers_have_the_exact_posterior_of_the_pooled_scores(fitted):
    test, _ = rows(40, 1)
    valid, outcome = np.array(list(permutations(range(4)))), fitted.repair(test)
    weights = fitted.rescore(test).probs()[:, range(4), valid].prod(axis=-1)
    posterior = weights / weights.sum(axis=1, keepdims=True)
    assert (outcome.labels["x"] == valid[posterior.argmax(axis=1)]).all()
    np.testing.assert_allclose(outcome.confidence, posterior.max(axis=1), rtol=1e-5)
    marginals = np.tensordot(posterior, np.eye(4)[valid], axes=1)
    np.testing.assert_allclose(fitted.marginals(test)["x"], marginals, atol=1e-5)
    second = np.sort(posterior)[:, -2]
    np.testing.assert_allclose(fitted.k_best(test, 2)[1].confidence, second, atol=1e-6)

    is_changed = (outcome.labels["x"] != test.labels["x"]).any(axis=1)
    assert ((outcome.status == "repaired") == is_changed).all()
    assert "the networks' evidence" in outcome.explain(is_changed.argmax())
    assert len(fitted.repair(test[:0])) == 0


def test_a_network_that_learns_its_rows_by_heart_is_not_trusted():
    rng = np.random.default_rng(0)
    truth = rng.random((150, 4)).argsort(axis=1)
    train = nm.Predictions.from_logits(
        np.eye(4)[truth] + rng.normal(size=(150, 4, 4)), embeddings=rng.normal(size=(150, 4, 200))
    )
    solver = NeuralSolver(
        KNOWLEDGE, reads="embeddings", **SMALL | {"schedule": Schedule(40, 64, 0.03)}
    )
    own, network = soft(solver, held_out=0.4).fit(train, truth).trust_["x"]
    assert own > 0.7 > 0.2 > network


def test_the_masks_evidence_does_not_depend_on_the_cost_of_a_miss():
    train, (test, truth) = rows(400, 0), rows(400, 1)
    for cost in (1, 5):
        mask = MaskPredictor(KNOWLEDGE, miss_cost=cost, **SMALL).fit(*train)
        believed = np.exp(mask.evidence(test)["x"])
        own = np.take_along_axis(believed, test.codes()[..., None], axis=-1)
        assert own.mean() == pytest.approx((test.codes() == truth).mean(), abs=0.06)


def test_pooling_finds_the_weights_that_made_the_truth():
    rng = np.random.default_rng(0)
    opinions = log_softmax(rng.normal(0, 2, (3, 5000, 2, 5)), axis=-1)
    opinions[0, ..., 0] = -np.inf
    logits = 0.5 * opinions[0] + 1.2 * opinions[2]
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(axis=-1)
    truth[:50], truth[50:60] = -1, 0
    weights = fitted_pool(opinions, truth)
    np.testing.assert_allclose(weights, [0.5, 0, 1.2], atol=0.05)
    assert (pooled(opinions, np.array([0, 1, 1]))[..., 0] == -np.inf).all()


def test_a_scene_is_read_together_wherever_its_rows_lie():
    solver = NeuralSolver(ONCE, reads="context.left", **SMALL)
    reasoner, (test, truth) = soft(solver).fit(*scenes(300, 0)), scenes(60, 1)
    assert share_right(MostProbable(ONCE), test, truth) < 0.3
    assert share_right(reasoner, test, truth) > 0.85
    shortest = test.by_scene.rows(test.by_scene.sizes.argmin())
    np.testing.assert_allclose(
        reasoner.rescore(test[shortest]).probs(),
        reasoner.rescore(test).probs()[shortest],
        atol=1e-4,
    )
    assert len(reasoner.repair(test[:0])) == 0


def test_a_long_scene_is_cut_into_equal_windows_in_order():
    windows = windows_of(Scenes.of(np.r_[[7] * 130, 3], -np.arange(131)), slots=1)
    assert (windows >= 0).sum(axis=1).tolist() == [44, 43, 43, 1]
    assert windows[windows >= 0].tolist() == [*range(129, -1, -1), 130]


def test_several_heads_of_any_kind_and_an_embedding_of_the_row():
    heads = {
        "kind": {"classes": ["cat", "dog", "owl"]},
        "has": {"multilabel": ["fur", "wings"]},
        "zoo": {"given": True},
    }
    knowledge, rng = (
        nm.Knowledge(heads, {"r": "has['wings'] == (kind == 'owl')"}),
        np.random.default_rng(0),
    )
    kind = rng.integers(3, size=500)
    truth = {"kind": np.array(["cat", "dog", "owl"])[kind], "has": np.c_[kind < 2, kind == 2]}
    predictions = nm.Predictions.from_logits(
        {"kind": rng.normal(size=(500, 3)), "has": rng.normal(size=(500, 2))},
        knowledge=knowledge,
        given={"zoo": rng.integers(2, size=500)},
        embeddings={None: np.eye(3)[kind], "kind": rng.normal(size=(500, 2))},
    )
    reasoner = soft(NeuralSolver(knowledge, reads="embeddings", **SMALL))
    reasoner.fit(predictions[:400], {name: each[:400] for name, each in truth.items()})
    for name, labels in reasoner.repair(predictions[400:]).labels.items():
        assert (labels == truth[name][400:]).mean() > 0.95


def test_without_places_the_slots_of_a_head_are_alike():
    solver = NeuralSolver(KNOWLEDGE, by_place=False, **BRIEF).fit(*rows(100, 0))
    logits = rows(5, 1)[0].logits()
    forth, back = (
        solver.evidence(nm.Predictions.from_logits(z)) for z in (logits, logits[:, ::-1])
    )
    np.testing.assert_allclose(forth["x"], back["x"][:, ::-1], atol=1e-5)


def test_it_passes_the_public_checks():
    nm.testing.check_reasoner(
        soft(NeuralSolver(KNOWLEDGE, reads="embeddings", **BRIEF)), *rows(60, 0)
    )
    nm.testing.check_cue(MaskPredictor(ONCE, reads="context.left", **BRIEF), *scenes(20, 0))


def test_it_saves_without_pickle_inside_a_corrector(fitted, tmp_path):
    test, truth = rows(200, 1)
    corrector = nm.Corrector(reasoner=nm.Frozen(fitted)).fit(test, truth)
    corrector.save(tmp_path / "soft.nm")
    loaded = nm.Corrector.load(tmp_path / "soft.nm")
    assert loaded.verdict == "helps"
    np.testing.assert_array_equal(loaded(test).confidence, corrector(test).confidence)


def test_a_new_text_in_the_context_is_read_as_none_of_the_old(fitted):
    test, truth = rows(100, 1)
    assert share_right(fitted, test.with_context(camera=["side"] * 100), truth) > 0.8


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"embeddings": None}, "needs embeddings"),
        ({"embeddings": np.ones((3, 4))}, "embeddings of each slot of head 'x'"),
        ({"embeddings": np.ones((3, 4, 5))}, "fitted on 4 numbers from embeddings.* have 5"),
        ({"angle": [1, np.nan, 2]}, "NaN or infinity in context.angle, row 1"),
        ({"angle": ["a", "b", "c"]}, "fitted on numbers in context.angle"),
        ({"camera": np.array(["a", None, "b"])}, "none missing, unlike context.camera"),
    ],
)
def test_rows_unlike_those_fitted_on_are_named(fitted, change, message):
    context = {"embeddings": np.ones((3, 4, 4)), "camera": ["back"] * 3, "angle": [0] * 3} | change
    embeddings = context.pop("embeddings")
    test = nm.Predictions.from_logits(np.ones((3, 4, 4)), embeddings=embeddings, context=context)
    with pytest.raises(InputError, match=message):
        fitted.repair(test)


def test_misuse_is_named():
    (p, truth), solver = rows(8, 0), NeuralSolver(KNOWLEDGE, **BRIEF)
    with pytest.raises(NotFittedError):
        soft(solver).repair(p)
    for part, message in [
        (SoftNASR(KNOWLEDGE, solver), "`reasoner` must be"),
        (SoftNASR(MostProbable(KNOWLEDGE), nm.cues.Margin()), "`networks` must be"),
        (SoftNASR(MostProbable(ONCE), solver), "the reasoner's knowledge"),
        (SoftNASR(MostProbable(KNOWLEDGE, lag=2), solver), "no `lag`"),
        (soft(solver, held_out=1), "`held_out`"),
        (soft(replace(solver, reads="context.absent")), "needs context.absent"),
        (replace(solver, reads="camera"), "`reads` takes"),
        (replace(solver, borrowing=2), "`borrowing`"),
        (NASR(ONCE), "Use `SoftNASR`"),
    ]:
        with pytest.raises(InputError, match=message):
            part.fit(p, truth)
    with pytest.raises(LimitError, match=r"context\.noise has 2,000"):
        replace(solver, reads="context.noise").fit(p.with_context(noise=np.ones((8, 2000))), truth)

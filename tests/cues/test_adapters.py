import numpy as np
import pytest
import torch
from pyod.models.copod import COPOD
from pyod.models.ecod import ECOD
from pyod.models.knn import KNN
from pytorch_ood import detector as ood
from scipy import special, stats
from sklearn.ensemble import IsolationForest

import neurometa as nm
from neurometa import cues
from neurometa.errors import InputError, NotFittedError
from tests.cues.helpers import blobs, rows_of

(KNOWN, TRUE), (NEW, _) = blobs(200), blobs(40, seed=1)


def embedded(points, label=0):
    return nm.Predictions.from_labels(np.full(len(points), label), embeddings=points)


class SubclassedECOD(ECOD):
    """Heeds the batch as its parent does, but is not known to."""


def test_pyod_gives_the_detectors_own_scores_and_leaves_it_unfitted():
    detector = KNN()
    scores = cues.PyOD(detector).fit(KNOWN).score(NEW)
    assert not hasattr(detector, "decision_scores_")
    expected = detector.fit(KNOWN.embeddings).decision_function(NEW.embeddings)
    np.testing.assert_array_equal(scores, expected)


def test_the_default_detector_finds_outliers():
    scores = cues.PyOD().fit(KNOWN).score(embedded(np.vstack([NEW.embeddings, np.full(6, 30)])))
    assert scores.argmax() == len(NEW)


@pytest.mark.filterwarnings("ignore:Precision loss")
@pytest.mark.parametrize("kind", [ECOD, COPOD, SubclassedECOD])
def test_an_outlier_scores_the_same_alone_and_among_200_copies(kind):
    known = KNOWN.embeddings.round()
    known[:, 0] = 0
    outlier = np.array([[3.0, 90, -90, 90, -90, 90]])
    points = np.vstack([outlier, known[:5], NEW.embeddings[:5], outlier.repeat(200, axis=0)])
    detector = kind().fit(known)
    alone = [detector.decision_function(row[None])[0] for row in points[:11]]
    assert detector.decision_function(points)[0] != pytest.approx(alone[0])
    scores = cues.PyOD(kind()).fit(embedded(known)).score(embedded(points))
    np.testing.assert_allclose(scores[:11], alone)


@pytest.mark.parametrize("detector", [IsolationForest(), KNN])
def test_what_is_not_a_pyod_detector_is_refused(detector):
    with pytest.raises(InputError, match="opposite sign"):
        cues.PyOD(detector).fit(KNOWN)


def test_too_few_rows_for_a_detector_are_named():
    with pytest.raises(InputError, match="KNN cannot be fitted on 3 points"):
        cues.PyOD(KNN()).fit(KNOWN[:3])


def test_a_detector_that_cannot_score_one_row_is_refused():
    class NeedsCompany(KNN):
        def decision_function(self, points):
            return np.partition(points[:, 0], 1)

    with pytest.raises(InputError, match="cannot score a row on its own"):
        cues.PyOD(NeedsCompany()).fit(KNOWN)


def test_per_class_detectors_see_a_familiar_point_under_the_wrong_label():
    points = NEW.embeddings[NEW.labels["label"] == 0]
    rightly, wrongly = embedded(points, 0), embedded(points, 1)
    cue = cues.PyOD(KNN(), per_class=True).fit(KNOWN, TRUE)
    assert np.median(cue.score(wrongly)) > 3 > 0 > np.median(cue.score(rightly))
    own = KNN().fit(KNOWN.embeddings[TRUE == 0])
    fitting = own.decision_scores_
    expected = (own.decision_function(points) - fitting.mean()) / fitting.std()
    np.testing.assert_allclose(cue.score(rightly), expected)


def test_a_class_with_few_rows_is_judged_by_the_detector_for_all():
    scores = cues.PyOD(KNN(), per_class=True, min_rows=51).fit(KNOWN, TRUE).score(NEW)
    overall = cues.PyOD(KNN()).fit(KNOWN).score(NEW)
    assert stats.pearsonr(scores, overall).statistic == pytest.approx(1)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (cues.Energy(), ood.EnergyBased(None)),
        (cues.Entropy(), ood.Entropy(None)),
        (cues.NearestNeighbours(k=5), ood.KNN(None, k=5)),
        (cues.Mahalanobis(shrinkage=0), ood.Mahalanobis(None)),
        (cues.RelativeMahalanobis(shrinkage=0), ood.RMD(None)),
    ],
)
@pytest.mark.parametrize("without", [None, 1], ids=["every class", "one absent"])
def test_pytorch_ood_ranks_as_the_same_method_does_here(ours, theirs, without):
    known, true = KNOWN[without != TRUE], TRUE[without != TRUE]
    if hasattr(ours, "fit"):
        ours.fit(known, true)
    scores = cues.PytorchOOD(theirs).fit(known, true).score(NEW)
    np.testing.assert_array_equal(np.argsort(scores), np.argsort(ours.score(NEW)))


def test_a_detector_is_used_as_it_is_without_fit():
    detector = ood.KNN(None, k=3)
    with pytest.raises(NotFittedError):
        cues.PytorchOOD(detector).score(NEW)
    detector.fit_features(torch.tensor(KNOWN.embeddings), torch.tensor(TRUE))
    expected = detector.predict_features(torch.tensor(NEW.embeddings))
    np.testing.assert_allclose(cues.PytorchOOD(detector).score(NEW), expected, atol=1e-6)


@pytest.mark.parametrize("as_dataset", [False, True])
def test_detectors_that_run_a_model_read_the_context(as_dataset):
    def with_inputs(predictions):
        inputs = torch.tensor(predictions.embeddings, dtype=torch.float32)
        dataset = torch.utils.data.TensorDataset(inputs, torch.zeros(len(inputs)))
        return predictions.bare().with_context(x=dataset if as_dataset else inputs), inputs

    torch.manual_seed(0)
    model, (rows, inputs) = torch.nn.Linear(6, 4), with_inputs(NEW)
    with pytest.raises(InputError, match="pass its name as `inputs`"):
        cues.PytorchOOD(ood.ODIN(model)).score(rows)
    scores = cues.PytorchOOD(ood.ODIN(model), inputs="x", batch_size=7).score(rows)
    np.testing.assert_allclose(scores, ood.ODIN(model).predict(inputs).detach(), rtol=1e-5)

    cue = cues.PytorchOOD(ood.KNN(torch.nn.Identity(), k=5), inputs="x")
    scores = cue.fit(with_inputs(KNOWN)[0], TRUE).score(rows)
    np.testing.assert_allclose(scores, cues.NearestNeighbours(k=5).fit(KNOWN).score(NEW), atol=1e-5)


def test_pytorch_ood_names_what_it_cannot_use():
    with pytest.raises(InputError, match="Expected a pytorch-ood detector"):
        cues.PytorchOOD(KNN()).score(NEW)
    with pytest.raises(InputError, match=r"KNN cannot be fitted on these 8 points.*k=50"):
        cues.PytorchOOD(ood.KNN(None)).fit(KNOWN[:8])
    with pytest.raises(InputError, match="one class for each input"):
        cues.PytorchOOD(ood.KNN(None), inputs="other").fit(rows_of("grid")[0])


def test_a_function_may_score_rows_or_slots():
    predictions, _ = rows_of("two heads")
    by_row = cues.Function(lambda p: torch.arange(len(p)))
    np.testing.assert_array_equal(by_row.score(predictions), np.arange(200))
    np.testing.assert_array_equal(by_row.score_slots(predictions)["code"][7], [7, 7])
    by_slot = cues.Function(lambda p: {"code": -p.logits("code").max(axis=-1)})
    expected = (-predictions.logits("code").max(axis=-1)).max(axis=1)
    np.testing.assert_array_equal(by_slot.score(predictions), expected)


def test_a_faulty_function_is_named():
    with pytest.raises(InputError, match=r"shape \(40,\).*\(40, 4\)"):
        cues.Function(lambda p: p.logits()).score(NEW)
    with pytest.raises(InputError, match=r"needs context\.blur"):
        cues.Function(lambda p: p.context["blur"], needs=["context.blur"]).score(NEW)
    with pytest.raises(InputError, match="NaN for row 3"):
        cues.Function(lambda p: np.where(np.arange(len(p)) == 3, np.nan, 0)).score(NEW)


def test_disagreement_is_its_formulas():
    logits = 2 * np.random.default_rng(0).normal(size=(3, 30, 2, 4))
    probs, said = special.softmax(logits, axis=-1), logits.argmax(axis=-1)
    names = np.array(list("abcd"))
    context = {
        "one": nm.Predictions.from_logits(logits[1], classes=names),
        "two": nm.Predictions.from_probs({"other": probs[2, ..., ::-1]}, classes=names[::-1]),
    }
    predictions = nm.Predictions.from_logits(logits[0], classes=names, context=context)
    entropies = stats.entropy(probs, axis=-1)
    for measure, expected in {
        "probability": 1 - np.take_along_axis(probs[1:].mean(0), said[0, ..., None], -1)[..., 0],
        "votes": (said[1:] != said[0]).mean(axis=0),
        "divergence": stats.entropy(probs.mean(axis=0), axis=-1) - entropies.mean(axis=0),
    }.items():
        scores = cues.Disagreement(["one", "two"], measure=measure).score_slots(predictions)
        np.testing.assert_allclose(scores["label"], expected)


def test_disagreement_between_models_that_give_only_labels():
    other = nm.Predictions.from_labels(["cat", "elk", "dog"], [0.75, 0.9, 0.5])
    predictions = nm.Predictions.from_labels(["cat", "dog", "ant"], context={"other": other})
    np.testing.assert_array_equal(cues.Disagreement("other").score(predictions), [0.25, 1, 1])
    with pytest.raises(InputError, match="needs probs"):
        cues.Disagreement("other", measure="divergence").score(predictions)


def test_disagreement_names_what_it_cannot_use():
    rows = NEW.with_context(array=np.zeros(40), three=blobs(40, classes=3)[0])
    for cue, message in [
        (cues.Disagreement("absent"), r"needs context\.absent"),
        (cues.Disagreement("array"), "must be Predictions"),
        (cues.Disagreement("three"), "should have 4 classes"),
        (cues.Disagreement([]), "at least one"),
        (cues.Disagreement("three", measure="vote"), "Did you mean 'votes'"),
    ]:
        with pytest.raises(InputError, match=message):
            cue.score(rows)


def test_openmax_scores_each_row_as_it_would_alone():
    predictions, labels = nm.testing.example(rows=210)
    cue = cues.PytorchOOD(ood.OpenMax(None)).fit(predictions[:200], labels["label"][:200])
    alone = [cue.score(predictions[row])[0] for row in range(200, 210)]
    np.testing.assert_allclose(cue.score(predictions[200:]), alone)


@pytest.mark.filterwarnings("ignore")
def test_a_detector_that_gives_one_row_nan_is_refused():
    from pyod.models.cd import CD

    with pytest.raises(InputError, match="on its own"):
        cues.PyOD(CD()).fit(KNOWN, TRUE)

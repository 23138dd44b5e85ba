"""Every built-in cue and reasoner passes the public checks. A new one must be listed here."""

import copy
import importlib
import inspect
import pkgutil

import numpy as np
import pytest
from pyod.models.ecod import ECOD
from pyod.models.knn import KNN
from pytorch_ood import detector as ood

import neurometa as nm
from neurometa import cues, reasoners
from neurometa.core.contracts import checked_repair, checked_score, name_of, unmet_need
from neurometa.cues.predictors.head_conflict import HeadConflict
from neurometa.errors import InputError, NotFittedError
from neurometa.files import archive
from neurometa.testing import check_cue, check_reasoner, example
from tests.cues.helpers import HEADS, SecondOpinion, rows_of, with_row_embeddings_only

CHECKSUM = nm.Knowledge(
    heads={"digit": {"shape": [3], "classes": [0, 1, 2, 3]}}, rules={"sum": "sum(digit) % 4 == 0"}
)
TAXONOMY = nm.Knowledge(
    heads=HEADS["one slot"],
    hierarchy=[
        *[(leaf, "insect") for leaf in ("ant", "bee")],
        *[(leaf, "mammal") for leaf in ("cat", "dog")],
        *[(group, "animal") for group in ("insect", "mammal")],
    ],
)


FOR_ANY_HEAD = [
    cues.LowConfidence(),
    cues.Margin(),
    cues.Entropy(),
    cues.Energy(),
    cues.MaxLogit(),
    cues.MaxLogit(p=2),
    cues.NearestNeighbours(),
    cues.Mahalanobis(),
    cues.RelativeMahalanobis(),
    cues.TrustScore(),
    cues.Disagreement("other"),
    cues.Disagreement("other", measure="votes"),
    cues.Disagreement("other", measure="divergence"),
    cues.PyOD(ECOD()),
    cues.PyOD(KNN(), per_class=True),
    cues.PytorchOOD(ood.MaxSoftmax(None)),
    cues.PytorchOOD(ood.Mahalanobis(None)),
    cues.Function(cues.Margin().score_slots, needs=["probs"]),
    cues.ErrorPredictor(),
    cues.GainPredictor(reasoners.Calibrated()),
    cues.Combined([cues.Entropy(), cues.NearestNeighbours()]),
    reasoners.Calibrated(),
]
FOR_ONE_SLOT = [
    cues.F1Rules(),
    cues.RecallBudgetRules(),
    cues.HDMargin(reasoners.HDGlue(dimensions=512)),
    reasoners.CorrectionRules(),
    reasoners.HDGlue(dimensions=512),
    reasoners.Reconcile(cues.RecallBudgetRules(), models=["other"]),
    reasoners.BackOff(TAXONOMY, 0.8),
]
FOR_RULES = [
    cues.Violation(CHECKSUM),
    cues.InvalidMass(CHECKSUM),
    reasoners.MostProbable(CHECKSUM),
    reasoners.Calibrated(reasoners.MostProbable(CHECKSUM)),
    reasoners.Chain(reasoners.MostProbable(CHECKSUM), reasoners.Calibrated()),
]


def two_levels():
    return example(nm.Knowledge(heads={"a": {"classes": "xyz"}, "b": {"classes": "uv"}}), rows=200)


CASES = [
    *((part, rows_of) for part in FOR_ANY_HEAD + FOR_ONE_SLOT),
    *((part, lambda: example(CHECKSUM, rows=200)) for part in FOR_RULES),
    (HeadConflict("a", ("b",)), two_levels),
]
every_part = pytest.mark.parametrize(("part", "rows"), CASES, ids=[name_of(p) for p, _ in CASES])
for_any_head = pytest.mark.parametrize("part", FOR_ANY_HEAD, ids=name_of)


def check(part, *rows, skip=()):
    (check_cue if hasattr(part, "score") else check_reasoner)(part, *rows, skip=skip)


def fitted(part, predictions, labels):
    part = copy.deepcopy(part)
    if hasattr(part, "fit"):
        assert part.fit(predictions, labels) is part
    return part


def call(part, predictions):
    return (checked_score if hasattr(part, "score") else checked_repair)(part, predictions)


def test_every_built_in_is_listed():
    found = {
        kind
        for package in (cues, reasoners)
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        # Their solvers repair too, but only inside MostProbable.
        if not {"engines", "scenes", "text"} & set(module.name.split("."))
        for name, kind in inspect.getmembers(importlib.import_module(module.name), inspect.isclass)
        if kind.__module__ == module.name and not name.startswith("_")
        if not inspect.isabstract(kind) and not getattr(kind, "_is_protocol", False)
        if any(callable(getattr(kind, method, None)) for method in ("score", "repair"))
    }
    assert found == {type(part) for part, _ in CASES}


@every_part
def test_it_passes_the_public_checks(part, rows):
    # A gain is not a chance of error: a reasoner that does not help turns it round.
    check(part, *rows(), skip=["direction"] if isinstance(part, cues.GainPredictor) else [])


@every_part
def test_it_takes_no_rows_and_saves_as_plain_data(part, rows):
    predictions, labels = rows()
    part = fitted(part, predictions, labels)
    assert len(call(part, predictions[:0])) == 0
    wraps_foreign_code = isinstance(part, cues.PyOD | cues.PytorchOOD | cues.Function)
    loaded = archive.loads(archive.dumps(part), type(part), trusted=wraps_foreign_code)
    assert len(call(loaded, predictions[0])) == 1


@for_any_head
@pytest.mark.parametrize("kind", [*list(HEADS)[1:], "row embeddings"])
def test_it_works_on_every_kind_of_head(part, kind):
    predictions, labels = rows_of("multi-label" if kind == "row embeddings" else kind)
    if kind == "row embeddings":
        predictions = with_row_embeddings_only(predictions)
    slow = ["absent_class", "read_only", "refitting", "needs", "state"]
    is_gain = isinstance(part, cues.GainPredictor)
    check(part, predictions, labels, skip=slow + ["direction"] * is_gain)


@for_any_head
def test_what_it_needs_of_the_scores_is_accurate(part):
    full, labels = rows_of()
    extras = {"knowledge": full.knowledge, "embeddings": full.embeddings, "context": full.context}
    for predictions in (
        nm.Predictions.from_probs(full.probs(), **extras),
        nm.Predictions.from_labels(full.labels, full.confidence(), **extras),
        nm.Predictions.from_labels(full.labels, **extras),
    ):
        if need := unmet_need(part, predictions):
            with pytest.raises(InputError, match=f"needs {need}"):
                fitted(part, predictions, labels).score(predictions)
        else:
            assert len(call(fitted(part, predictions, labels), predictions)) == len(full)


@pytest.mark.parametrize("part", [p for p in FOR_ANY_HEAD if hasattr(p, "score")], ids=name_of)
@pytest.mark.parametrize("kind", ["one slot", "multi-label"])
def test_the_order_of_classes_and_attributes_does_not_matter(part, kind):
    predictions, labels = rows_of(kind)
    [(name, spec)] = HEADS[kind].items()
    knowledge = nm.Knowledge(heads={name: {key: value[::-1] for key, value in spec.items()}})
    own = predictions.slot_embeddings()
    turned = nm.Predictions.from_logits(
        predictions.logits()[:, ::-1],
        knowledge=knowledge,
        embeddings=predictions.embeddings if own is None else own[:, ::-1],
        context=predictions.context,
    )
    cue = fitted(part, predictions, labels)
    np.testing.assert_allclose(cue.score(turned), cue.score(predictions), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("cue", [cues.ErrorPredictor(), cues.TrustScore()], ids=name_of)
def test_it_works_in_a_corrector_that_asks_for_slots(cue):
    predictions, labels = rows_of("padded")
    corrector = nm.Corrector(cue, SecondOpinion(), slots=True, require_proof=False)
    outcome = corrector.fit(predictions, labels)(predictions)
    is_wrong = (predictions.labels["plate"] != labels["plate"]).any(axis=1)
    assert nm.analysis.auroc(outcome.score, is_wrong) > 0.6
    with pytest.raises(NotFittedError):
        cue.score(predictions)

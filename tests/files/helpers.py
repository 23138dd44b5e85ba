"""Small synthetic predictions, and tables of them."""

import numpy as np
import pandas as pd

import neurometa as nm
from neurometa.cues.predictors.head_conflict import HeadConflict

ANIMALS = ["cat", "dog", "eel", "cod"]
KINDS = ["pet", "fish"]
FIELDS = ("status", "accepted", "fired", "optimal", "confidence", "valid_mass", "score")


def taxonomy():
    return nm.Knowledge(
        {"fine": {"classes": ANIMALS}, "coarse": {"classes": KINDS}},
        {"levels_agree": "is_a(fine, coarse)"},
        hierarchy={"cat": "pet", "dog": "pet", "eel": "fish", "cod": "fish"},
    )


def noisy_logits(rng, codes, classes, strength):
    return rng.normal(size=(*codes.shape, classes)) + strength * np.eye(classes)[codes]


def animals(rows, seed=0, **options):
    """A weak fine head and a strong coarse one, so that making them agree helps."""
    rng = np.random.default_rng(seed)
    fine = rng.integers(4, size=rows)
    logits = {"fine": noisy_logits(rng, fine, 4, 1.5), "coarse": noisy_logits(rng, fine // 2, 2, 4)}
    embeddings = noisy_logits(rng, fine, 4, 3)
    options = {"knowledge": taxonomy(), "embeddings": embeddings} | options
    labels = {"fine": np.array(ANIMALS)[fine], "coarse": np.array(KINDS)[fine // 2]}
    return nm.Predictions.from_logits(logits, **options), labels


def wide_frame(predictions, labels=None):
    columns = {"id": [f"{row:03}" for row in range(len(predictions))]}
    for name, head in predictions.heads.items():
        logits = predictions.logits(name).T
        columns |= {f"{name}_logit_{c}": x for c, x in zip(head.classes, logits, strict=True)}
    return pd.DataFrame(columns | {f"{name}_label": y for name, y in (labels or {}).items()})


def assert_same_outcome(got, expected):
    for name, labels in expected.labels.items():
        np.testing.assert_array_equal(got.labels[name], labels)
    for field in FIELDS:
        np.testing.assert_array_equal(getattr(got, field), getattr(expected, field))


def with_a_second_model(rows, seed):
    predictions, labels = animals(rows, seed)
    rng = np.random.default_rng(seed + 100)
    logits = {
        name: noisy_logits(rng, head.encode(labels[name], "labels"), len(head.classes), 3)
        for name, head in predictions.heads.items()
    }
    second = nm.Predictions.from_logits(logits, knowledge=taxonomy())
    return predictions.with_context(second=second), labels


def built_ins():
    """Every built-in cue and reasoner that is plain data, fitted, by name."""
    cues, reasoners, knowledge = nm.cues, nm.reasoners, taxonomy()
    repair = reasoners.MostProbable(knowledge)
    glue = reasoners.HDGlue(head="fine", dimensions=256)
    parts = [
        cues.Combined([cues.Margin(), cues.Entropy(), cues.Energy()]),
        cues.Disagreement("second"),
        cues.ErrorPredictor(),
        cues.F1Rules(),
        cues.GainPredictor(repair),
        cues.HDMargin(glue),
        HeadConflict("fine", ("coarse",)),
        cues.InvalidMass(knowledge),
        cues.LowConfidence(),
        cues.Mahalanobis("fine"),
        cues.MaxLogit(),
        cues.NearestNeighbours("fine"),
        cues.RecallBudgetRules(),
        cues.RelativeMahalanobis("fine"),
        cues.TrustScore("fine"),
        cues.Violation(knowledge),
        reasoners.BackOff(knowledge, 0.8, head="fine"),
        reasoners.Calibrated(repair),
        reasoners.Chain(repair, reasoners.CorrectionRules()),
        reasoners.Reconcile(cues.F1Rules(), head="fine"),
        glue,
        repair,
    ]
    predictions, labels = with_a_second_model(200, seed=0)
    for part in parts:
        if hasattr(part, "fit"):
            part.fit(predictions, labels)
    return {type(part).__name__: part for part in parts}


def results_of(parts, predictions=None):
    """What each cue, reasoner or corrector makes of some new rows, as named arrays."""
    if predictions is None:
        predictions = with_a_second_model(30, seed=1)[0]
    results = {}
    for name, part in parts.items():
        if hasattr(part, "score"):
            results[name] = part.score(predictions)
        else:
            outcome = getattr(part, "repair", part)(predictions)
            results[f"{name}.status"] = outcome.status_codes
            results[f"{name}.confidence"] = outcome.confidence
            results |= {f"{name}.{head}": codes for head, codes in outcome.codes.items()}
    return results

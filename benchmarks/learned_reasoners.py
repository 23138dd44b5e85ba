"""Back-off and learned rules on real data, and rules that the true labels break."""

import warnings
from pathlib import Path

import numpy as np
from harness import Results, main

import neurometa as nm
from neurometa import cues, reasoners

PUBLISHED_PRECISIONS = {0: 0.765826, 2: 0.717092, 4: 0.744391}


def halves(rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The rows to fit on, and those to measure on."""
    is_held_out = np.random.default_rng(seed).permutation(rows) < round(rows / 2)
    return np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)


def trajectories(data: Path, results: Results) -> None:
    file = np.load(data / "trajectories" / "predictions.npz")
    pred, true, binary = file["pred"], file["labels"], file["binary_heads"]
    model = nm.Predictions.from_labels(pred, context={"binary": binary})

    conditions = [f"context.binary[{head}] == {bit}" for head in range(5) for bit in (1, 0)]
    cue = cues.RecallBudgetRules(0.099, spend_all=True, conditions=conditions).fit(model, true)
    kept = cue.score(model) == 0
    for label, published in PUBLISHED_PRECISIONS.items():
        name = f"trajectories: precision of class {label}, all rows"
        results.add(f"{name}, model", np.mean(true[pred == label] == label))
        precision = round(np.mean(true[kept & (pred == label)] == label), 6)
        results.add(f"{name}, with rules", precision, at_least=published, at_most=published)

    fit, test = halves(len(true))
    corrector = nm.Corrector(reasoner=reasoners.CorrectionRules()).fit(model[fit], true[fit])
    audit = nm.audit(model[test], true[test], corrector(model[test]))
    key = 32 * pred + binary @ 2 ** np.arange(5)
    votes = np.zeros((160, 5))
    np.add.at(votes, (key[fit], true[fit]), 1)
    table = votes.argmax(axis=1)[key[test]]
    results.add("trajectories: accuracy held out, model", audit.before)
    results.add("trajectories: accuracy held out, lookup table", np.mean(table == true[test]))
    results.add("trajectories: accuracy held out, correction rules", audit.after, at_least=0.725)
    results.add("trajectories: correction rules", len(corrector.fitted.policy.reasoner.rules))


def imagenet(data: Path, results: Results) -> None:
    knowledge = nm.Knowledge(hierarchy=data / "imagenet" / "wordnet_edges.csv")
    models, true = imagenet_models(data)
    model = models["resnet34"].with_knowledge(knowledge)
    fit, test = halves(len(true))

    outcome = reasoners.BackOff(precision=0.95).fit(model[fit], true[fit]).repair(model[test])
    audit = nm.audit(model[test], true[test], outcome)
    broad = sum(knowledge.hierarchy.size(n) >= 500 for n in outcome.general["label"].compressed())
    results.add("imagenet: right, model", audit.before)
    results.add("imagenet: answered, back-off", audit.coverage)
    results.add("imagenet: answers right, back-off", audit.precision, at_least=0.95)
    results.add("imagenet: answers at a leaf", np.mean(outcome.status == "kept"), at_least=0.45)
    results.add("imagenet: answers covering 500 classes or more", broad / len(test), at_most=0.3)

    abstention = nm.Corrector(min_precision=0.95).fit(model[fit], true[fit])
    audit = nm.audit(model[test], true[test], abstention(model[test]))
    results.add("imagenet: answered, plain abstention", audit.coverage)
    results.add("imagenet: answers right, plain abstention", audit.precision)


def audioset(data: Path, results: Results) -> None:
    file = np.load(data / "audioset" / "predictions.npz")
    names, true = file["class_names"].tolist(), file["labels"]
    knowledge = nm.Knowledge(
        {"sound": {"multilabel": names}},
        {
            f"{names[child]} is {names[parent]}": (
                f"implies(sound[{names[child]!r}], sound[{names[parent]!r}])"
            )
            for child, parent in file["child_parent"]
        },
    )
    model = nm.Predictions.from_labels(file["pred"], knowledge=knowledge)
    fit, test = halves(len(true))
    reasoner = reasoners.MostProbable(knowledge)
    repaired = reasoner.repair(model[test])
    with warnings.catch_warnings(record=True, action="always") as caught:
        nm.audit(model[test], true[test], repaired)
    warns = any("true labels themselves break the rules" in str(each.message) for each in caught)
    results.add("audioset: rules", len(knowledge.rules))
    results.add("audioset: the audit warns that the true labels break them", warns, at_least=1)
    for metric in ("exact", "accuracy", "f1"):
        with warnings.catch_warnings(action="ignore", category=nm.errors.NeurometaWarning):
            corrector = nm.Corrector(reasoner=reasoner, metric=metric).fit(model[fit], true[fit])
            always, gated = (
                nm.audit(model[test], true[test], outcome, metric=metric)
                for outcome in (repaired, corrector(model[test]))
            )
        name = f"audioset: {metric}"
        results.add(f"{name}, model", always.before)
        results.add(f"{name}, always repairing", always.after)
        results.add(f"{name}, repair adopted", corrector.adopted)
        results.add(f"{name}, change when gated", gated.after - gated.before, at_least=0)


def constraints(data: Path, results: Results) -> None:
    model, true = nm.read(data / "cifar100" / "predictions.npz")
    hierarchy = nm.Hierarchy(data / "cifar100" / "hierarchy.csv")
    # This file was shuffled with seed 0, which would therefore split it by class.
    fit, test = halves(len(model), seed=1)
    known, held_out = ({name: true[name][rows] for name in true} for rows in (fit, test))
    cue = cues.F1Rules(head="fine", conditions=["coarse"], min_rows=1).fit(model[fit], known)
    fine, coarse = (a.ravel() for a in np.meshgrid(*(h.values for h in model.heads.values())))
    pairs = nm.Predictions.from_labels({"fine": fine, "coarse": coarse})
    excluded = cues.Violation(cue.constraints()).score(pairs) > 0
    related = np.array([hierarchy.is_a(*pair) for pair in zip(fine, coarse, strict=True)])
    results.add("cifar100: exclusions in the true hierarchy", (~related).sum())
    results.add("cifar100: exclusions recovered", excluded.sum())
    results.add("cifar100: exclusions recovered that are false", (excluded & related).sum())
    for name, knowledge in {
        "recovered": cue.constraints(),
        "true": nm.Knowledge.load(data / "cifar100" / "knowledge.toml"),
    }.items():
        audit = nm.audit(
            model[test], held_out, reasoners.MostProbable(knowledge).repair(model[test])
        )
        results.add(f"cifar100: both labels right, with the {name} constraints", audit.after)
    results.add("cifar100: both labels right, model", audit.before)


def several_models(data: Path, results: Results) -> None:
    models, true = imagenet_models(data)
    others = {name: models[name] for name in ("mobilenetv3_large_100", "densenetblur121d")}
    model = models["resnet34"].with_context(**others)
    fit, test = halves(len(true))
    for name, each in {"resnet34": model, **others}.items():
        results.add(f"models: right, {name}", np.mean(each[test].labels["label"] == true[test]))
    for name, reasoner in {
        "a vote by confidence": reasoners.Reconcile(max_conflict=1),
        "reconciled": reasoners.Reconcile(cues.RecallBudgetRules()),
    }.items():
        outcome = reasoner.fit(model[fit], true[fit]).repair(model[test])
        audit = nm.audit(model[test], true[test], outcome)
        results.add(f"models: right, {name}", audit.after)
        results.add(f"models: accepted, {name}", audit.coverage)
        results.add(f"models: accepted rows right, {name}", audit.precision)


def imagenet_models(data: Path) -> tuple[dict[str, nm.Predictions], np.ndarray]:
    file = np.load(data / "imagenet" / "top1.npz")
    synsets = file["synsets"]
    said = zip(file["models"].tolist(), file["pred"], file["confidence"], strict=True)
    models = {
        name: nm.Predictions.from_labels(pred, confidence, classes=synsets)
        for name, pred, confidence in said
    }
    return models, synsets[file["labels"]]


if __name__ == "__main__":
    main(__doc__, trajectories, imagenet, audioset, constraints, several_models)

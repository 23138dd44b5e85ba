"""Rules across rows on real videos, recordings, boxes and bursts, beside what users write by hand.

Whatever is fitted or tuned is so on half the groups and scored on the others, both ways round.
"""

import csv
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import scenes_baselines as by_hand
from harness import main

import neurometa as nm
from neurometa.reasoners import MostProbable

SEQUENCES = {
    "Cholec80": ("cholec80", "phase", (90, 90, 85)),
    "HAPT": ("hapt", "activity", (95, 93, 94)),
    "50 Salads": ("salads", "action", (None, None, None)),
}
FIGURES = ("accuracy", "edit score", "pooled F1@50")


def load(data, name, knowledge):
    """The predictions, and the truth as positions in the classes."""
    predictions, labels = nm.read(data / "scenes" / f"{name}.npz", knowledge=knowledge)
    return predictions, predictions.head().encode(*labels.values(), "the truth")


def table(data, name):
    with (data / "scenes" / f"{name}.csv").open() as file:
        return list(csv.reader(file))[1:]


def sequence(data, title):
    name, head, _ = SEQUENCES[title]
    knowledge = nm.Knowledge(
        rules={
            "workflow": f"table([previous({head}), {head}], ALLOWED)",
            "steady": {"rule": f"{head} == previous({head})", "weight": 5.0},
        },
        constants={"ALLOWED": table(data, f"{name}_transitions")},
    )
    return load(data, name, knowledge)


def halves(predictions):
    """The rows to fit on and the rows to score, both ways round."""
    is_odd = np.unique(predictions.groups, return_inverse=True)[1] % 2 == 1
    return [(is_odd, ~is_odd), (~is_odd, is_odd)]


def fitted_halves(predictions, truth):
    """Each half's rows, and a reasoner whose weights were fitted on the other half."""
    for fit, score in halves(predictions):
        reasoner = MostProbable(predictions.knowledge, fit_weights=True)
        yield score, reasoner.fit(predictions[fit], truth[fit])


def repaired(predictions, fitted):
    outcome = nm.Outcome.unchanged(predictions)
    for rows, reasoner in fitted:
        outcome = outcome.patched(np.flatnonzero(rows), reasoner.repair(predictions[rows]))
    return outcome


def codes(outcome):
    return outcome.codes[outcome.predictions.head().name]


def tuned(predictions, truth, method, settings):
    """`method(fit, rows, setting)` at the setting with the best mean figure on the other half."""
    labels, scenes = np.empty_like(truth), predictions.scenes
    for fit, score in halves(predictions):
        merits = [
            by_hand.sequence_figures(method(fit, fit, each), truth[fit], scenes[fit]).mean()
            for each in settings
        ]
        labels[score] = method(fit, score, settings[np.argmax(merits)])
    return labels


def rivals(predictions, truth):
    scenes, own, size = predictions.scenes, predictions.codes(), len(predictions.head().classes)
    has_scores = predictions.scores().has_distribution
    probs = predictions.probs().astype(float) if has_scores else np.eye(size)[own]

    def averaged(_, rows, window):
        return by_hand.moving_average(probs[rows], scenes[rows], window)

    def counted(fit, rows, factor):
        confusions = by_hand.log_shares(truth[fit], own[fit], size)
        logs = np.log(probs[rows].clip(1e-12)) if has_scores else confusions.T[own[rows]]
        moves = by_hand.counted_moves(truth[fit], scenes[fit], size)
        return by_hand.decoded(logs, scenes[rows], factor * moves)

    return {
        "the model": own,
        "moving average": tuned(predictions, truth, averaged, by_hand.WINDOWS),
        "counted HMM": tuned(predictions, truth, counted, by_hand.FACTORS),
    }


def add_figures(results, name, labels, truth, scenes, targets=(None, None, None)):
    values = by_hand.sequence_figures(labels, truth, scenes)
    for figure, value, target in zip(FIGURES, values, targets, strict=True):
        results.add(f"{name}: {figure}, %", value, at_least=target)


def sequences(data, results):
    for title, (_, _, targets) in SEQUENCES.items():
        predictions, truth = sequence(data, title)
        for name, labels in rivals(predictions, truth).items():
            add_figures(results, f"{title}, {name}", labels, truth, predictions.scenes)
        fitted = list(fitted_halves(predictions, truth))
        labels = codes(repaired(predictions, fitted))
        add_figures(results, f"{title}, the rules", labels, truth, predictions.scenes, targets)
        for half, (_, reasoner) in enumerate(fitted, start=1):
            results.add(f"{title}: the cost of a change, half {half}", reasoner.weights_["steady"])


def teeth(data, results):
    places = sorted(table(data, "teeth_order"), key=lambda row: int(row[1]))
    jaws = {name: [tooth for jaw, _, tooth in places if jaw == name] for name in ("upper", "lower")}
    in_order = nm.Knowledge(
        rules={f"{j}_jaw": f"in_order(tooth, {j})" for j in jaws}, constants=jaws
    )
    predictions, truth = load(data, "teeth", in_order)
    distinct = MostProbable(nm.Knowledge(rules={"once": "distinct(tooth)"}))
    for name, labels, boxes, images in [
        ("the model", predictions.codes(), None, None),
        (
            "scipy's assignment",
            by_hand.assigned(predictions.probs(), predictions.scenes),
            None,
            None,
        ),
        ("distinct", codes(distinct.repair(predictions)), None, None),
        ("in_order", codes(MostProbable(in_order).repair(predictions)), 95, 60),
    ]:
        whole = [(labels == truth)[rows].all() for rows in by_hand.spans(predictions.scenes)]
        results.add(
            f"Teeth, {name}: boxes right, %", 100 * np.mean(labels == truth), at_least=boxes
        )
        results.add(f"Teeth, {name}: images wholly right, %", 100 * np.mean(whole), at_least=images)


def tracks(data, results):
    predictions, truth = load(data, "gtsrb", nm.Knowledge(rules={"one_sign": "same(sign)"}))
    product = nm.Knowledge(rules={"one_sign": "sign == previous(sign)"})
    for name, outcome, right, sure in [
        ("the model", nm.Outcome.unchanged(predictions), None, None),
        ("the product of the frames", MostProbable(product).repair(predictions), None, None),
        ("same", MostProbable(predictions.knowledge).repair(predictions), 98.9, 25),
    ]:
        wrong = codes(outcome) != truth
        results.add(f"GTSRB, {name}: rows right, %", 100 * np.mean(~wrong), at_least=right)
        share = 100 * np.mean(outcome.confidence[wrong] > 0.99)
        results.add(f"GTSRB, {name}: wrong rows with confidence over 0.99, %", share, at_most=sure)


def camera_traps(data, results):
    plain, truth = load(data, "camera_traps", None)
    seen, stations = table(data, "camera_traps_stations"), plain.context["station"]
    listed = sorted({station for station, _ in seen})
    unlisted = sorted(set(stations.tolist()) - set(listed))
    rule = "station in UNLISTED or table([station, species], SEEN)"

    def under(rule):
        heads = {"station": {"given": True, "classes": listed + unlisted}}
        return nm.Predictions.from_probs(
            {"species": plain.probs()},
            classes=plain.head().classes,
            given={"station": stations},
            scenes=plain.scenes,
            groups=plain.groups,
            knowledge=nm.Knowledge(
                heads, {"seen": rule}, constants={"SEEN": seen, "UNLISTED": unlisted}
            ),
        )

    hard, soft = under(rule), under({"rule": rule, "weight": 1.0})
    results.add("Camera traps, the model: rows right, %", 100 * np.mean(plain.codes() == truth))
    for name, outcome, harms in [
        ("the hard table", MostProbable(hard.knowledge).repair(hard), {"at_least": 1}),
        ("the learned soft table", repaired(soft, fitted_halves(soft, truth)), {"at_most": 0}),
    ]:
        results.add(f"Camera traps, {name}: rows right, %", 100 * np.mean(codes(outcome) == truth))
        verdict = audited(outcome, truth, per="group").verdict
        results.add(f"Camera traps, {name}: `harms`, per group", verdict == "harms", **harms)


def audited(outcome, truth, **options):
    with warnings.catch_warnings(action="ignore"):
        return nm.audit(outcome.predictions, truth, outcome, **options)


def per_group(data, results):
    for title, target in (("HAPT", 1), ("Cholec80", None), ("50 Salads", None)):
        predictions, truth = sequence(data, title)
        outcome = repaired(predictions, fitted_halves(predictions, truth))
        by_row, by_group = (audited(outcome, truth, per=per) for per in ("row", "group"))
        results.add(f"{title}: `helps`, per row", by_row.verdict == "helps")
        results.add(f"{title}: `helps`, per group", by_group.verdict == "helps", at_least=target)
        results.add(f"{title}: groups that gain", by_group.comparison.groups.gained)
        results.add(f"{title}: groups that lose", by_group.comparison.groups.lost)


def false_adoptions(_, results, trials=2000, groups=40):
    """In each group, the rule mends or spoils every row in doubt, on the toss of a coin."""
    rng, adopted = np.random.default_rng(0), 0
    reasoner = MostProbable(nm.Knowledge(rules={"one": "same(label)"}))
    for trial in range(trials):
        scenes = np.repeat(np.arange(groups), rng.integers(5, 40, groups))
        is_odd = np.r_[False, scenes[1:] == scenes[:-1]] & (rng.random(len(scenes)) < 0.15)
        truth = (is_odd & (rng.random(groups) < 0.5)[scenes]).astype(int)
        probs = np.where(is_odd[:, None], [0.4, 0.6], [0.9, 0.1])
        predictions = nm.Predictions.from_probs(probs, scenes=scenes)
        with warnings.catch_warnings(action="ignore"):
            corrector = nm.Corrector(reasoner=reasoner, per="group", seed=trial)
            adopted += corrector.fit(predictions, truth).adopted
    name = f"A group is as likely to lose as to gain: adopted, % of {trials:,} trials"
    results.add(name, 100 * adopted / trials, at_most=5)


def processor_seconds(*works, repeats=7):
    """The least time of each. They take turns, so that other load falls on all alike."""
    times = np.empty((repeats, len(works)))
    for repeat, number in np.ndindex(times.shape):
        start = time.process_time()
        works[number]()
        times[repeat, number] = time.process_time() - start
    return times.min(axis=0)


def speed(data, results):
    predictions, _ = sequence(data, "Cholec80")
    reasoner, head = MostProbable(predictions.knowledge), predictions.head()
    moves = np.full((len(head.classes),) * 2, -np.inf)
    for pair in table(data, "cholec80_transitions"):
        moves[tuple(head.encode(pair, "the table"))] = -5.0 * (pair[0] != pair[1])

    def stretched(times, confidence=None):
        return nm.Predictions.from_labels(
            {"phase": predictions.labels["phase"].repeat(times)},
            confidence,
            classes=head.classes,
            scenes=predictions.scenes.repeat(times),
            knowledge=predictions.knowledge,
        )

    once, longer = stretched(1), stretched(10)
    rated = stretched(1, np.random.default_rng(0).uniform(0.5, 0.99, len(once)))
    logs, spans = once.scores().log_probs(), by_hand.spans(once.scenes)

    def theirs():
        passes = (by_hand.viterbi, by_hand.forward_backward)
        return [np.concatenate([each(logs[rows], moves) for rows in spans]) for each in passes]

    def ours(rows=once):
        return codes(reasoner.repair(rows)), reasoner.marginals(rows)["phase"]

    def log_weight(labels):
        steps = moves[labels[:-1], labels[1:]][once.scenes[1:] == once.scenes[:-1]]
        return logs[np.arange(len(labels)), labels].sum() + steps.sum()

    gap = abs(log_weight(ours()[0]) - log_weight(theirs()[0]))
    results.add("Cholec80: our best paths' log-weight less numba's", gap, at_most=1e-6)
    plain, whole, alone, tenfold = processor_seconds(
        theirs, ours, lambda: reasoner.repair(rated), lambda: ours(longer)
    )
    results.add("Cholec80: numba's Viterbi and forward–backward, ms", 1000 * plain)
    results.add("Cholec80: `repair` and `marginals` ÷ numba's", whole / plain, at_most=5)
    results.add("Cholec80 with confidences: `repair` ÷ numba's", alone / plain, at_most=5)
    results.add("Cholec80: ten times the length ÷ once", tenfold / whole, at_most=13)


def live(data, results):
    for title, lags in (("Cholec80", (0, 10, 60)), ("HAPT", (0, 2, 10))):
        predictions, truth = sequence(data, title)
        spec = predictions.knowledge.to_dict()
        hard, steady = (nm.Knowledge(**spec | {"rules": dict([r])}) for r in spec["rules"].items())
        for name, knowledge in (("the rules", predictions.knowledge), ("`steady` alone", steady)):
            rows = predictions.with_knowledge(knowledge)
            fitted = list(fitted_halves(rows, truth))
            for lag in lags:
                for _, reasoner in fitted:
                    reasoner.lag = lag
                outcome, case = repaired(rows, fitted), f"{title}, lag {lag}, {name}"
                add_figures(results, case, codes(outcome), truth, rows.scenes)
                answers = nm.Predictions.from_labels(outcome.labels, scenes=rows.scenes)
                broken = nm.cues.Violation(hard).score(answers).sum()
                most = None if knowledge is steady else 0
                results.add(f"{case}: rows that break the table", broken, at_most=most)
    predictions, _ = sequence(data, "Cholec80")
    stream = MostProbable(predictions.knowledge, lag=60).live()
    frames = iter([predictions[row : row + 1] for row in range(1200)])
    [hundred] = processor_seconds(lambda: [stream.push(next(frames)) for _ in range(100)])
    results.add("Cholec80, live at a lag of 60: ms for a frame", 10 * hundred)


def brute_force(_, results, cases=500):
    """The generator and the enumeration of the tests, on seeds that they do not use."""
    sys.path.append(str(Path(__file__).parents[1] / "tests" / "reasoners" / "scenes"))
    from test_against_enumeration import check

    failed = 0
    for seed in range(1000, 1000 + cases):
        try:
            check(seed)
        except AssertionError:
            failed += 1
    results.add(f"Of {cases} generated rule sets, those unlike brute force", failed, at_most=0)


if __name__ == "__main__":
    sections = sequences, teeth, tracks, camera_traps, per_group, false_adoptions
    main(__doc__, *sections, speed, live, brute_force)

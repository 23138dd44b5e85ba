"""Each job beside the fastest rival that installs, with equal answers, in processor time.

Run it with `OMP_NUM_THREADS=1`, after `pip install klaycircuits pytoulbar2`. A ratio is our time
over the rival's, so below 1 we are ahead. Our side starts from raw scores, and so pays for
checking and copying them.
"""

import time
from functools import partial

import numpy as np
import rivals
import torch
from baselines import LUHN
from harness import main
from overhead import cards
from scipy.special import log_softmax, softmax

import neurometa as nm
from neurometa.learning import AbductiveLoss
from neurometa.reasoners import MostProbable

JOB_SECONDS = 2
ROUND_SECONDS = 0.005


def processor_seconds(*sides):
    """Each side's time for one warm call. They take turns, and each keeps its best round."""
    times, end, rounds = np.full(len(sides), np.inf), time.process_time() + JOB_SECONDS, 0
    while (rounds := rounds + 1) <= 3 or time.process_time() < end:
        for at, work in enumerate(sides):
            start, calls = time.process_time(), 0
            while (spent := time.process_time() - start) < ROUND_SECONDS:
                work()
                calls += 1
            times[at] = min(times[at], spent / calls)
    return times


def race(results, job, rival, ours, theirs, rows, target=None, agree=np.testing.assert_array_equal):
    agree(ours(), theirs())
    own, other = processor_seconds(ours, theirs) / rows
    results.add(f"{job}: ours beside {rival}, µs a row", 1e6 * own)
    results.add(f"{job}: {rival}, µs a row", 1e6 * other)
    results.add(f"{job}: ratio to {rival}", own / other, at_most=target)
    return own


def close(ours, theirs):
    for own, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(own, other, rtol=1e-3, atol=1e-6)


def noisy_logits(truth, classes, signal, rng):
    """Unit noise, with `signal` added to the true class, and sharpened as a trained model's are."""
    noise = rng.normal(size=(*truth.shape, classes))
    return (signal * (noise + signal * (truth[..., None] == np.arange(classes)))).astype(np.float32)


def labels_of(reasoner, logits):
    predictions = nm.Predictions.from_logits(logits, knowledge=reasoner.knowledge)
    return reasoner.repair(predictions).labels["x"]


def repairer(slots, classes, **rules):
    heads = {"x": {"shape": [slots], "classes": range(classes)}}
    return MostProbable(nm.Knowledge(heads, rules), progress=False)


def permutations(rows, slots, classes, signal):
    rng = np.random.default_rng(0)
    truth = rng.permuted(np.tile(np.arange(classes), (rows, 1)), axis=1)[:, :slots]
    return noisy_logits(truth, classes, signal, rng)


def all_different(data, results):
    """A signal of 3 leaves about one slot in five misread, and one of 0.5 nearly all."""
    for job, classes, signal in [
        ("30 slots all different", 30, 3),
        ("30 slots, nearly all misread", 30, 0.5),
        ("30 slots, 50 classes", 50, 3),
    ]:
        logits = permutations(1000, 30, classes, signal)
        ours = partial(labels_of, repairer(30, classes, apart="all_different(x)"), logits)
        race(results, job, "scipy", ours, partial(rivals.assigned_by_scipy, logits), 1000, 2)


def wide_hierarchy(rows):
    rng = np.random.default_rng(0)
    parents, truth = rng.permutation(10_000) % 100, rng.integers(10_000, size=rows)
    knowledge = nm.Knowledge(
        heads={
            "fine": {"classes": [f"species {n}" for n in range(10_000)]},
            "coarse": {"classes": [f"family {n}" for n in range(100)]},
        },
        rules={"levels": "is_a(fine, coarse)"},
        hierarchy=[(f"species {n}", f"family {parent}") for n, parent in enumerate(parents)],
    )
    logits = {
        "fine": noisy_logits(truth, 10_000, 3, rng),
        "coarse": noisy_logits(parents[truth], 100, 3, rng),
    }
    return knowledge, {name: softmax(each, axis=1) for name, each in logits.items()}, parents


def wide_heads(data, results):
    rows = 1000
    knowledge, probs, parents = wide_hierarchy(rows)
    reasoner = MostProbable(knowledge, progress=False)

    def repaired(predictions):
        outcome = reasoner.repair(predictions)
        return outcome.codes["fine"], outcome.confidence

    def ours(scores):
        return repaired(nm.Predictions.from_probs(scores, knowledge=knowledge))

    theirs = partial(rivals.is_a_by_numpy, *probs.values(), parents)
    job = "is_a over 10,000 and 100 classes"
    share = race(results, job, "numpy", partial(ours, probs), theirs, rows, 1.5, close)
    ready = nm.Predictions.from_probs(probs, knowledge=knowledge)
    race(results, "is_a, once read", "numpy", partial(repaired, ready), theirs, rows, 1.5, close)

    row = np.flatnonzero(reasoner.repair(ready).status == "repaired")[:1]
    (alone,) = processor_seconds(partial(ours, {name: each[row] for name, each in probs.items()}))
    results.add("is_a, one misread row alone: µs", 1e6 * alone)
    results.add("is_a, one misread row alone: ratio to its share", alone / share, at_most=10)


def one_card(data, results):
    corrector, _, broken = cards(data)
    logits = broken[:20].logits()

    def ours():
        read = partial(nm.Predictions.from_logits, knowledge=corrector.knowledge)
        return [corrector(read(row[None])).labels["digit"][0] for row in logits]

    def theirs():
        return [rivals.card_by_numpy(row) for row in logits]

    race(results, "One misread card through a corrector", "numpy", ours, theirs, len(logits), 1)


def with_gradient(loss, logits):
    leaf = logits.detach().requires_grad_()
    value = loss(leaf)
    value.backward()
    return value.item(), leaf.grad


def luhn_circuit(semiring):
    def steps(slot, total, digit):
        return (total + LUHN[slot, digit]) % 10

    return rivals.klay_module(steps, [10] * 16, 0, semiring)


def luhn_loss(data, results):
    test = cards(data)[1]
    logits = torch.tensor(test[:256].logits(), dtype=torch.float32)
    ours = partial(with_gradient, AbductiveLoss(test.knowledge), logits)
    circuit = luhn_circuit("real")
    for rival, loss, target in [
        ("torch", rivals.luhn_loss_by_torch, 0.33),
        ("KLay", lambda each: -circuit(each.softmax(-1).flatten(1)).log().mean(), 1),
    ]:
        theirs = partial(with_gradient, loss, logits)
        race(results, "The Luhn loss and its gradient", rival, ours, theirs, 256, target, close)


def circuits(data, results):
    """KLay gives the valid mass alone. We also give the best labelling and its posterior."""
    test = cards(data)[1]
    knowledge, levels, parents = wide_hierarchy(256)

    def within(slot, family, code):
        return code if slot == 0 else 0 if parents[code] == family else None

    def unused(slot, taken, code):
        return None if taken >> code & 1 else taken | 1 << code

    jobs = {
        "Luhn": (test.knowledge, {"digit": softmax(test[:256].logits(), -1)}, luhn_circuit("real")),
        "is_a": (
            knowledge,
            {name: levels[name] for name in ("coarse", "fine")},
            rivals.klay_module(within, [100, 10_000], 0, "real"),
        ),
        "9 slots all different": (
            repairer(9, 9, apart="all_different(x)").knowledge,
            {"x": softmax(permutations(256, 9, 9, 3), -1)},
            rivals.klay_module(unused, [9] * 9, 2**9 - 1, "real"),
        ),
    }

    def ours(knowledge, probs):
        predictions = nm.Predictions.from_probs(probs, knowledge=knowledge)
        return [MostProbable(knowledge).repair(predictions).valid_mass]

    for job, (knowledge, probs, circuit) in jobs.items():
        table = torch.tensor(np.hstack([each.reshape(256, -1) for each in probs.values()])).float()
        sides = partial(ours, knowledge, probs), lambda c=circuit, t=table: [c(t)]
        race(results, f"The valid mass of {job}", "KLay", *sides, 256, 1, close)


def by_toulbar2(logits, post):
    return [rivals.solved_by_toulbar2(row, post) for row in log_softmax(logits.astype(float), -1)]


def weighted_constraints(data, results):
    rng = np.random.default_rng(0)

    # Attributes that imply their parent's, as in an ontology, and some that seldom go together.
    count, rows = 500, 50
    parents = [rng.integers(max(child - 8, 0), child) for child in range(1, count)]
    pairs = [(at, at + 3) for at in range(0, count - 3, 25)]
    rules = {f"up{n}": f"x[{n}] <= x[{parent}]" for n, parent in enumerate(parents, start=1)}
    rules |= {f"rare{a}": {"rule": f"x[{a}] + x[{b}] < 2", "weight": 2.0} for a, b in pairs}

    def ontology(problem):
        for child, parent in enumerate(parents, start=1):
            problem.AddFunction([child, parent], [0, 0, problem.Top, 0])
        for pair in pairs:
            problem.AddFunction(list(pair), [0, 0, 0, 2.0])

    logits = noisy_logits(np.tile(np.arange(count) < 60, (rows, 1)), 2, 2, rng)
    reasoner = repairer(count, 2, **rules)
    for job, some in [
        ("519 clauses, 20 of them soft", logits),
        ("519 clauses, one row", logits[:1]),
    ]:
        sides = partial(labels_of, reasoner, some), partial(by_toulbar2, some, ontology)
        race(results, job, "toulbar2", *sides, len(some), 1)

    def ordered(problem):
        problem.AddAllDifferent(list(range(30)))
        for slot in (0, 2, 4):
            problem.AddLinearConstraint([1, -1], [slot, slot + 1], "<", 0)

    truth = rng.permuted(np.tile(np.arange(30), (rows, 1)), axis=1)
    truth[:, :6] = np.sort(truth[:, :6].reshape(rows, 3, 2)).reshape(rows, 6)
    logits = noisy_logits(truth, 30, 2, rng)
    order = "x[0] < x[1] and x[2] < x[3] and x[4] < x[5]"
    reasoner = repairer(30, 30, apart="all_different(x)", order=order)
    sides = partial(labels_of, reasoner, logits), partial(by_toulbar2, logits, ordered)
    race(results, "30 slots all different, 3 pairs in order", "toulbar2", *sides, len(logits), 1)


def dense_soft_rules(data, results):
    """Neighbours on a grid tend to agree. No diagram fits, and toulbar2 is made for this."""
    side, classes, rows = 8, 4, 5
    cells = np.arange(side * side).reshape(side, side)
    pairs = np.vstack([np.c_[grid[:-1].ravel(), grid[1:].ravel()] for grid in (cells, cells.T)])
    rules = {f"alike{a}_{b}": {"rule": f"x[{a}] == x[{b}]", "weight": 1.0} for a, b in pairs}

    def smooth(problem):
        for pair in pairs.tolist():
            problem.AddFunction(pair, (1 - np.eye(classes)).ravel().tolist())

    quarters = 2 * (cells < cells.size // 2) + (cells % side < side // 2)
    logits = noisy_logits(
        np.tile(quarters.ravel(), (rows, 1)), classes, 2, np.random.default_rng(0)
    )
    reasoner = repairer(cells.size, classes, **rules)
    sides = partial(labels_of, reasoner, logits), partial(by_toulbar2, logits, smooth)
    race(results, "112 soft rules on an 8×8 grid", "toulbar2", *sides, rows, 1)


if __name__ == "__main__":
    solvers = weighted_constraints, dense_soft_rules
    main(__doc__, all_different, wide_heads, one_card, luhn_loss, circuits, *solvers)

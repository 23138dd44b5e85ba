"""Stores one of everything that users keep, and records how each answers once it is loaded again.

Run it as a script, with a release on the path in place of this checkout:

    PYTHONPATH=RELEASE python tests/files/record_release.py tests/files/released/COMMIT

It uses only what that release offered. All the data is synthetic.
"""

import json
import operator
import pickle
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import neurometa as nm
from neurometa import control, cues, reasoners, thresholds

NEW = 40


def knowledge():
    return nm.Knowledge(
        {"digit": {"shape": [3], "classes": range(4)}, "last": {"given": True}},
        {
            "check": "sum(digit) % 4 == 0",
            "hint": {"rule": "digit[2] == last", "weight": 1.0},
        },
    )


def codes(rows, seed, skill=2.5):
    rng = np.random.default_rng(seed)
    digits = rng.integers(4, size=(rows, 3))
    digits[:, 2] = -digits[:, :2].sum(axis=1) % 4
    logits = skill * (skill * np.eye(4)[digits] + rng.normal(size=(rows, 3, 4)))
    last = np.where(rng.random(rows) < 0.8, digits[:, 2], 0)
    options = {"knowledge": knowledge(), "given": {"last": last}, "ids": np.arange(rows) + seed}
    return nm.Predictions.from_logits(logits.astype(np.float32), **options), digits


def repairer(**options):
    return nm.Corrector(cues.Violation(knowledge()), reasoners.MostProbable(knowledge()), **options)


def kept_objects():
    """Each in the state that use leaves it in, with its caches filled."""
    from neurometa.learning import NASR, MaskPredictor, Schedule

    rows, digits = codes(300, seed=0)
    corrector = repairer().fit(rows, digits)
    monitor = control.DriftMonitor(repairer().fit(rows, digits)).fit(rows)
    monitor.update(codes(50, seed=2)[0])
    learner = control.ActiveLearner(batch=5, budget=30)
    new, truth = codes(NEW, seed=1)
    learner.step(new, lambda question: truth[question.index])
    trust = control.Trust()
    _aggregate(trust, seed=0)
    modes = {
        name: control.Mode(partial(operator.getitem, codes(300, 0, skill)[0]), cost=cost)
        for name, skill, cost in [("small", 2.0, 1), ("large", 4.0, 10)]
    }
    mask = MaskPredictor(knowledge(), width=8, layers=1, schedule=Schedule(1, 64, 0.02))
    soft = reasoners.MostProbable(knowledge(), fit_weights=True)
    correctors = {
        "plain": corrector,
        "certified": repairer(min_precision=0.9).fit(rows, digits),
        "flagging": nm.Corrector(cues.Margin(), threshold=thresholds.Budget(0.2)).fit(rows, digits),
        "calibrated": nm.Corrector(
            [cues.InvalidMass(knowledge()), cues.Entropy()], reasoners.Calibrated(soft)
        ).fit(rows, digits),
        "nasr": nm.Corrector(cues.Violation(knowledge()), NASR(knowledge(), mask, tuning=None)).fit(
            rows, digits
        ),
        "trusted": nm.Corrector(
            cues.Margin(), modes["large"], threshold=thresholds.Budget(0.3)
        ).fit(rows.with_context(inputs=np.arange(300)), digits),
    }
    others = {
        "corrector": correctors["certified"],
        "knowledge": corrector.knowledge,
        "predictions": new,
        "outcome": corrector(new),
        "audit": nm.audit(*codes(100, seed=3), corrector),
        "calibration": nm.Calibration().fit(rows, digits),
        "monitor": monitor,
        "learner": learner,
        "trust": trust,
        "controller": control.Controller(modes, price=0.02).fit(np.arange(300), digits),
    }
    str(others["audit"])
    return correctors, others


def save_torch_files(folder, corrector):
    import pytorch_lightning as pl
    import torch

    class Reader(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.scale = torch.nn.Parameter(torch.ones(1))

        def forward(self, logits):
            return logits * self.scale

        def validation_step(self, batch):
            self(batch["inputs"])

    rows, digits = codes(300, seed=0)
    batch = {"inputs": np.array(rows.logits()), "labels": digits, "last": rows.given["last"]}
    callback = nm.integrations.CorrectorCallback(repairer(), report=None)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = pl.Trainer(callbacks=[callback], **quiet)
    trainer.validate(Reader(), torch.utils.data.DataLoader([batch], None), verbose=False)
    trainer.save_checkpoint(folder / "lightning.ckpt")
    served = nm.integrations.CorrectedModel(torch.nn.Identity(), corrector)
    torch.save(served, folder / "served.pt")


def loaded(path):
    if path.suffix == ".nm":
        return nm.Corrector.load(path, trusted=path.stem == "trusted")
    if path.suffix == ".ckpt":
        return nm.integrations.CorrectorCallback.load_corrector(path)
    if path.suffix == ".pt":
        import torch

        return torch.load(path, weights_only=False)
    if path.suffix == ".npz":
        return nm.read(path, knowledge())
    return pickle.loads(path.read_bytes())


def answers(path):
    """What a stored file holds and does, as named arrays."""
    kept, (rows, digits) = loaded(path), codes(NEW, seed=1)
    if isinstance(kept, nm.Corrector):
        claims = [kept.verdict, str(bool(kept.adopted)), str(bool(kept.certified))]
        return {"claims": claims, **_of_outcome(kept(rows.with_context(inputs=np.arange(NEW))))}
    match path.stem:
        case "rows":
            return {"truth": kept[1]["digit"], **_of_predictions(kept[0])}
        case "predictions":
            return _of_predictions(kept)
        case "knowledge":
            return _of_outcome(reasoners.MostProbable(kept).repair(rows))
        case "outcome":
            return {"explained": [bool(kept.explain(0))], **_of_outcome(kept)}
        case "served":
            import torch

            return _of_outcome(kept(torch.tensor(rows.logits()), given=dict(rows.given)))
        case "audit":
            figures = [kept.before, kept.after, kept.fixed, kept.broken, *kept.interval]
            return {"figures": figures, "verdict": [kept.verdict, str(kept.verdict in str(kept))]}
        case "calibration":
            return {"probs": kept(rows).probs()}
        case "monitor":
            alarm = kept.update(codes(300, seed=4, skill=0.5)[0])
            return {"alarm": [alarm.row], "stale": [bool(kept.corrector.stale)]}
        case "learner":
            kept.step(rows, lambda question: digits[question.index])
            return {"labels": kept.labels["digit"].filled(-1)}
        case "trust":
            return {"model": _aggregate(kept, seed=1), "excluded": sorted(kept.excluded)}
        case "controller":
            outcome = kept(np.arange(NEW))
            return {"mode": outcome.mode, "cost": outcome.cost, "labels": outcome.labels["digit"]}
    raise AssertionError(f"Nothing is asked of {path.name}.")


def _of_outcome(outcome):
    fields = ("status", "fired", "accepted", "confidence")
    return {"labels": outcome.labels["digit"]} | {name: getattr(outcome, name) for name in fields}


def _of_predictions(rows):
    return {"logits": rows.logits()[:5], "ids": rows.ids, "last": rows.given["last"]}


def _aggregate(trust, seed):
    rng, model = np.random.default_rng(seed), {"w": np.zeros(20)}
    for _ in range(2):
        spreads = {"a": 0.1, "b": 0.1, "c": 0.1, "d": 0.1, "noisy": 5}
        updates = {name: ({"w": rng.normal(1, s, 20)}, 50) for name, s in spreads.items()}
        model = trust.aggregate(model, updates)
    return model["w"]


def record(folder):
    folder.mkdir(parents=True)
    correctors, others = kept_objects()
    for name, corrector in correctors.items():
        corrector.save(folder / f"{name}.nm")
    for name, value in others.items():
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(value))
    rows, digits = codes(NEW, seed=1)
    rows.save(folder / "rows.npz", digits)
    save_torch_files(folder, correctors["plain"])
    lines = [
        f"{json.dumps(path.name)}: "
        + json.dumps({name: np.asarray(each).tolist() for name, each in answers(path).items()})
        for path in sorted(folder.iterdir())
    ]
    (folder / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    record(Path(sys.argv[1]))

"""What neurometa adds to a project: at import, beside a network, for one row, and at scale."""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from harness import main, seconds
from scaling import card_corrector, dask_matches_serial, rows_scale_linearly, streaming_is_flat

import neurometa as nm

BATCH = 64
FIRST_ANSWER = """
import sys
import numpy as np
import neurometa as nm
corrector = nm.Corrector.load(sys.argv[1])
row = nm.Predictions.from_logits(np.eye(10)[[[1] * 16]], knowledge=corrector.knowledge)
assert corrector(row).to_records()[0]["status"] == "repaired"
"""


def startup(data, results):
    """Whole processes, the interpreter's own start included."""

    def process(*command):
        return seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))

    baseline = process(sys.executable, "-c", "import torch")
    results.add("import torch, s", baseline)
    commands = {
        "import neurometa": (sys.executable, "-c", "import neurometa"),
        "neurometa --help": (Path(sys.executable).with_name("neurometa"), "--help"),
    }
    for name, command in commands.items():
        results.add(f"{name}, as a share of that", process(*command) / baseline, at_most=0.2)


def first_answer(data, results):
    """A fresh process loads a corrector and repairs one card, with the kernels cached on disk."""

    def process(*arguments):
        times = []
        for _ in range(5):
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            subprocess.run([sys.executable, "-c", *arguments], check=True)
            times.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
        return min(times)

    with tempfile.TemporaryDirectory() as folder:
        card_corrector(data).save(path := Path(folder, "cards.nm"))
        own = process(FIRST_ANSWER, path)
    results.add("first answer, processor s", own)
    results.add("first answer / importing numba alone", own / process("import numba"))


def cards(data):
    """A corrector fitted on the validation cards, the test cards, and those that break the rule."""
    corrector = card_corrector(data)
    assert corrector.adopted
    test, _ = nm.read(data / "cards/test.npz", corrector.knowledge)
    return corrector, test, test[corrector(test).fired]


def beside_resnet(data, results):
    """The wrapper's time beyond the network's, both taken from the same call."""
    import torch
    import torchvision

    class CardReader(torch.nn.Module):
        """Does ResNet-18's work, then answers with a trained model's logits."""

        def __init__(self):
            super().__init__()
            self.network = torchvision.models.resnet18(num_classes=160)

        def forward(self, images, logits):
            start = time.perf_counter()
            self.network(images)
            self.spent = time.perf_counter() - start
            return logits

    corrector, test, broken = cards(data)
    reader, images = CardReader().eval(), torch.rand(BATCH, 3, 224, 224)
    wrapped = nm.integrations.CorrectedModel(reader, corrector)
    for name, rows in {"cards as they come": test, "every card broken": broken}.items():
        shares = []
        for logits in torch.tensor(rows.logits()).split(BATCH)[:5]:
            start = time.perf_counter()
            wrapped(images, logits)
            shares.append((time.perf_counter() - start) / reader.spent - 1)
        added = 100 * statistics.median(shares)
        results.add(f"added to ResNet-18 at batch size {BATCH}, {name}, %", added, at_most=2)
    results.add(f"ResNet-18 alone, {torch.get_num_threads()} threads, s a batch", reader.spent)


def single_row(data, results):
    """From one broken card's raw scores to its labels, as a web worker would call it."""
    from baselines import CARD_SOLVERS

    corrector, _, broken = cards(data)
    logits, log_probs = broken[:20].logits(), broken[:20].scores().log_probs()

    def correct(raw):
        row = nm.Predictions.from_logits(raw[None], knowledge=corrector.knowledge)
        return corrector(row).labels["digit"][0]

    # z3 is ten times slower than the other two: see repair.py.
    theirs, cold, warm = {"HiGHS": [], "CP-SAT": []}, [], []
    for raw, row in zip(logits, log_probs, strict=True):
        for name, times in theirs.items():
            np.testing.assert_array_equal(correct(raw), CARD_SOLVERS[name](row))
            times.append(seconds(partial(CARD_SOLVERS[name], row), 3))
        cold.append(seconds(partial(correct, raw), 1))
        warm.append(seconds(partial(correct, raw), 30))
    solvers = {name: statistics.median(times) for name, times in theirs.items()}
    for name, spent in solvers.items():
        results.add(f"one card, {name}, ms", 1e3 * spent)
    name, own = min(solvers, key=solvers.get), statistics.median(warm)
    results.add("one card, neurometa, straight after other work, ms", 1e3 * statistics.median(cold))
    results.add("one card, neurometa, called again and again, ms", 1e3 * own)
    results.add(f"one card, that many times faster than {name}", solvers[name] / own, at_least=50)


if __name__ == "__main__":
    scale = (rows_scale_linearly, streaming_is_flat, dask_matches_serial)
    main(__doc__, startup, first_answer, beside_resnet, single_row, *scale)

"""Every example runs with `--quick`, and shows what it says that it shows.

They run in this process, so that imports are paid for once. Each has a check here, under its name.
"""

import logging
import re
import runpy
import sys
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import neurometa as nm

# The tests of scenes run and check these.
ELSEWHERE = {"ordered_boxes", "video_phases"}
FOLDER = Path(__file__).resolve().parents[1] / "examples"
EXAMPLES = sorted(path for path in FOLDER.glob("*.py") if path.stem not in ELSEWHERE)
NEEDS = {"faithful_llm": "trl", "federated": "flwr", "printed_dates": "onnxruntime"}
CHECKS = {}


def check(function):
    """A check gets the example's variables, and all that it printed."""
    CHECKS[function.__name__] = function
    return function


def percents(printed, start):
    """The percentages on the first line that starts so."""
    line = next(line for line in printed.splitlines() if line.startswith(start))
    return [float(number) for number in re.findall(r"([\d.]+)%", line)]


@pytest.fixture(autouse=True)
def restored_log_levels():
    """An example may silence a logger that later tests listen to."""
    loggers = [logging.getLogger(name) for name in ("flwr", "neurometa.control.trust")]
    levels = [logger.level for logger in loggers]
    yield
    for logger, level in zip(loggers, levels, strict=True):
        logger.setLevel(level)


def test_every_example_has_a_check():
    assert CHECKS.keys() >= {path.stem for path in EXAMPLES}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_shows_what_it_says(example, tmp_path, monkeypatch, capsys):
    if example.stem in NEEDS:
        pytest.importorskip(NEEDS[example.stem])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(example), "--quick"])
    variables = runpy.run_path(str(example), run_name="__main__")
    CHECKS[example.stem](SimpleNamespace(**variables), capsys.readouterr().out)


@check
def abductive_addition(ran, printed):
    (read,), (repaired,) = percents(printed, "Digits read"), percents(printed, "After repair")
    assert 90 < read < repaired
    places = 10 ** np.arange(ran.length, -1, -1)
    sums = (ran.outcome.labels["digit"] @ places[1:]).sum(axis=1)
    assert sums.tolist() == (ran.totals @ places).tolist()


@check
def active_learning(ran, printed):
    for title in ("Single digits", "Pairs"):
        chosen, at_random = percents(printed, title)
        assert chosen > at_random + 1
    assert re.search(r"Pairs.* and \d{3} filled in", printed)


@check
def cascade(ran, printed):
    """Its costs are wall times, so how many rows go on to the large network varies."""
    small, large, both = (percents(printed, f"{n} ")[0] for n in ("small", "large", "controller"))
    assert 85 < small < large
    assert both > small - 1
    assert ran.outcome.ran("large").mean() < 1
    assert "<svg" in Path("frontier.html").read_text()


@check
def checksum(ran, printed):
    digits, is_accepted = ran.outcome.labels["digit"], ran.outcome.accepted
    assert not (digits @ np.resize([1, 3], 13) % 10).any()
    assert ran.corrector.certified
    assert is_accepted.mean() > 0.4
    assert (digits == ran.truth).all(axis=1)[is_accepted].mean() >= 0.97
    assert ran.audit.after > ran.audit.before + 0.2


@check
def drift(ran, printed):
    assert 1000 <= ran.monitor.alarm.row < 1100
    before, alone, helped = (percents(printed, n) for n in ("as it", "self-", "trained on"))
    assert helped[1] > max(before[1], alone[1]) + 4
    assert helped[0] > before[0] - 3


@check
def edcr(ran, printed):
    flagged, others = percents(printed, "Wrong")
    assert flagged > 4 * others
    nines = ran.digits[ran.test] == 9
    assert (ran.outcome.labels["label"][nines] == 9).mean() > 0.5
    assert printed.count("The correction helps") == 2


@check
def faithful_llm(ran, printed):
    """The tiny model learns the format but no sums, so the solver has every row to mend."""
    assert re.search(r"After RLMF:\n40 responses, [0-4] unusable", printed)
    assert re.search(r"adopted: exact 0\.\d+ → 1\.0000", printed)


@check
def federated(ran, printed):
    assert len(ran.trust.excluded) == 3
    assert "is not finite" in printed
    assert percents(printed, "After")[0] > 90


@check
def handwritten_formulas(ran, printed):
    assert percents(printed, "Values right")[0] > 85


@check
def hd_glue(ran, printed):
    two, nines, three = (percents(printed, n)[0] for n in ("two glued", "the nines", "a third"))
    assert two + 3 < nines < three - 3
    assert three > max(percents(printed, band)[0] for band in ran.bands) + 8
    assert "The correction helps" in printed


@check
def hierarchy(ran, printed):
    labels, answers = percents(printed, "Right")
    assert labels < 90 < 97 <= answers
    assert "label: some loop" in printed
    assert printed.count("The correction helps") == 2


@check
def lightning_training(ran, printed):
    audit = ran.callback.audit
    assert audit.verdict == "helps"
    assert audit.after > audit.before + 0.1
    assert not (ran.outcome.labels["digit"].sum(axis=1) % 10).any()
    assert list(Path(ran.trainer.log_dir).glob("*.html"))


def assert_solved(boards):
    boxes = boards.reshape(-1, 3, 3, 3, 3).swapaxes(2, 3).reshape(-1, 9, 9)
    for lines in (boards, boards.swapaxes(1, 2), boxes):
        assert (np.sort(lines) == np.arange(1, 10)).all()


@check
def nasr(ran, printed):
    alone, masked, exact = (percents(printed, n)[0] for n in ("No repair", "NASR", "MostProbable"))
    assert masked > max(alone + 40, exact - 15)
    assert_solved(ran.outcome.hidden["solution"][ran.outcome.status == "repaired"])


@check
def new_concepts(ran, printed):
    assert re.findall(r"Found '(.*)'", printed) == ["six", "knight", "multiples of 3"]
    moves = re.findall(r"'knight' and used\[r, c\] and used\[r \+ (-?\d), c \+ (-?\d)\]", printed)
    leaps = {(r, c) for r, c in product(range(-2, 3), repeat=2) if abs(r * c) == 2}
    assert {(int(r), int(c)) for r, c in moves} == leaps
    assert "six" in nm.Knowledge.load("less_than.toml").heads["digit"].classes


@check
def ood_cues(ran, printed):
    for name in ("NearestNeighbours", "Mahalanobis", "Combined"):
        familiar, _, noise, inverted = percents(printed, name)
        assert familiar < 9
        assert min(noise, inverted) > 95
    assert percents(printed, "LowConfidence")[-1] < 50
    assert ran.outcome.accepted.mean() < 0.05


@check
def printed_dates(ran, printed):
    assert ran.result.after > ran.result.before
    assert "data:image/" in Path("printed_dates.html").read_text()


@check
def sudoku(ran, printed):
    assert_solved(ran.outcome.hidden["solution"])
    before, after = (
        (each.labels["cell"] == ran.boards).all(axis=(1, 2)).mean()
        for each in (ran.predictions, ran.outcome)
    )
    assert before < 0.5 < 0.85 < after


@check
def torchvision_quickstart(ran, printed):
    """The network has random weights, and its new last layer must still beat chance by far."""
    assert ran.labels["label"].tolist() == [Path(path).parent.name for path in ran.paths]
    assert ran.audit.before > 0.5
    assert "data:image/" in Path("report.html").read_text()


@check
def when_correction_hurts(ran, printed):
    predicted = re.findall(r"predicts ([-+][\d.]+)%", printed)
    assert predicted == re.findall(r"measures ([-+][\d.]+)%", printed)
    assert float(predicted[0]) < 0

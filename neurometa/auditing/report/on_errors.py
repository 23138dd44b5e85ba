"""Sections on the model's errors: finding them, abstaining on them, and where to look first."""

from itertools import islice

import numpy as np

from neurometa.analysis.confidence import reliability
from neurometa.analysis.ranking import risk_coverage
from neurometa.auditing.diagnosis import BASELINE
from neurometa.auditing.findings import Findings
from neurometa.auditing.report import wording
from neurometa.auditing.report.charts import Chart, Series
from neurometa.auditing.report.page import Card, Gallery, Grid, Section
from neurometa.auditing.report.thumbnails import thumbnail
from neurometa.auditing.report.wording import (
    count,
    figure,
    level,
    percent,
    row_name,
    several,
    titled,
)
from neurometa.core.contracts import name_of
from neurometa.support.results import Undefined

_LISTED = 50
_PICTURED = 12


def sections(audit: Findings) -> list[Section | None]:
    return [each(audit) for each in (cues, abstention, cue_abstention, confidence)]


def mistakes(audit: Findings) -> list[Section]:
    heads = [head for head, tables in audit.by_head.items() if "confusions" in tables]
    return [each(audit, head) for head in heads for each in (confusions, label_errors)]


def cues(audit: Findings) -> Section:
    title, found, diagnosis = "Which cue finds the errors", audit.cues, audit.diagnosis
    chosen = diagnosis.detectors.best if diagnosis.detectors else None
    best = chosen or diagnosis.cue_name or BASELINE
    if isinstance(area := found[best].auroc, Undefined):
        return Section(title, wording.undefined(area.reason))
    subject = f"{best} was chosen on the tuning rows. On the others it" if chosen else best
    text = f"{subject} has an AUROC of {area:.3f}"
    if best != BASELINE:
        text += f"; that of plain low confidence is {found[BASELINE].auroc:.3f}"
    order = sorted(
        found, key=lambda name: (name != best, name != BASELINE, -max(0, found[name].auroc))
    )
    rows = [
        [name, figure(each.auroc, ".3f"), percent(each.aurc), percent(each.augrc)]
        for name, each in ((name, found[name]) for name in order)
    ]
    return Section(
        title,
        f"{text}.",
        [Grid(["cue", "AUROC", "AURC", "AUGRC"], rows), _risk_chart(audit, best)],
        "AUROC is the chance that a wrong row is more suspect than a right one: 0.5 is guessing. "
        "AURC is the area under the curve shown, and AUGRC counts accepted errors against all "
        "rows: lower is better.",
    )


def abstention(audit: Findings) -> Section:
    title, options = "What abstaining buys", audit.abstention
    if options.reason:
        return Section(title, wording.undefined(options.reason))
    certified = [target for target, option in options.items() if option.certified]
    text = "No target can be certified on these rows."
    if certified:
        coverage = percent(options[certified[-1]].certified_coverage)
        text = (
            f"{level(certified[-1])} precision can be certified, accepting {coverage} of the rows."
        )
    higher = [t for t in options if t > max(certified, default=0)]
    if higher and (hoped := options[higher[0]].coverage_with_more) >= 0.01:
        text += f" With five times the labels, {level(higher[0])} would accept about {hoped:.0%}."
    rows = [
        [
            level(target),
            percent(option.coverage),
            percent(option.precision),
            f"accepting {percent(option.certified_coverage)}" if option.certified else "no",
            percent(option.coverage_with_more),
        ]
        for target, option in options.items()
    ]
    columns = [
        "target precision",
        "expect to accept",
        "at precision",
        "certified",
        "with 5 times the labels",
    ]
    return Section(
        title,
        text,
        [Grid(columns, rows)],
        "The least confident rows go to review. What to expect is measured on other rows than set "
        f"the threshold. Each target is a claim of its own, at {level(1 - audit.comparison.delta)} "
        "confidence; pass the one you need to the audit as min_precision. The last column is an "
        "estimate of what could then be certified.",
    )


def cue_abstention(audit: Findings) -> Section | None:
    """Only where the best cue is not the confidence that `abstention` already goes by."""
    detectors = audit.diagnosis.detectors
    if not detectors or detectors.best in (None, BASELINE):
        return None
    rows = [
        [level(target), percent(each.coverage), percent(each.precision)]
        for target, each in audit.cue_abstention.items()
    ]
    return Section(
        f"Abstaining where {detectors.best} fires",
        "What to expect if the model's own labels are kept. None of this is certified.",
        [Grid(["target precision", "expect to accept", "at precision"], rows)],
        "Thresholds are chosen on some rows and measured on the others. To use one, give a "
        "Corrector this cue and threshold=thresholds.Precision(target).",
    )


def confidence(audit: Findings) -> Section:
    title, found = "Can confidence be believed", audit.confidence
    if found.reason:
        return Section(title, wording.undefined(found.reason))
    subjects = {"model": "The model", "outcome": f"{_source(audit)}, it"}
    text = " ".join(
        f"{subjects[name]} is {percent(each.accuracy + each.bias)} confident on average, and "
        f"{percent(each.accuracy)} right."
        for name, each in found.items()
    )
    if not isinstance(fitted := audit.meta_d, Undefined):
        text += f" d′ is {fitted.d_prime:.2f}, meta-d′ {fitted.meta_d_prime:.2f}"
        text += (
            "."
            if isinstance(fitted.m_ratio, Undefined)
            else f" and the M-ratio {fitted.m_ratio:.2f}."
        )
    measures = {
        "rows": lambda each: count(each.rows),
        "sensitivity: type-2 AUROC": lambda each: figure(each.auroc, ".3f"),
        "sensitivity: meta-I, in bits": lambda each: figure(each.meta_i, ".3f"),
        "bias, in points": lambda each: wording.points(each.bias),
        "ECE": lambda each: percent(each.ece),
        "Brier score": lambda each: figure(each.brier, ".4f"),
    }
    rows = [[name, *map(cell, found.values())] for name, cell in measures.items()]
    series = []
    for name, pair in audit.diagnosis.confidences.items():
        bins = reliability(*pair)
        labels = [several(size, "row") for size in bins.rows]
        series.append(Series(f"the {name}", bins.confidence, bins.accuracy, "joined", labels))
    return Section(
        title,
        text,
        [
            Grid(["confidence of the", *found], rows, in_text=False),
            Chart("Reliability", "confidence", "share right", series, diagonal=True),
        ],
        "Sensitivity is how well confidence parts right from wrong. Bias is its overall level, "
        "which calibration can mend. Below the diagonal is overconfident.",
    )


def confusions(audit: Findings, head: str) -> Section:
    title, found = titled("Most confused pairs", audit, head), audit.by_head[head]["confusions"]
    if not found:
        text = wording.undefined(found.reason) if found.reason else "No class is taken for another."
        return Section(title, text)
    name = _character if audit.truth.heads[head].is_text else str
    rows = [
        [
            name(true),
            name(said),
            count(n.count),
            percent(n.share_of_class),
            percent(n.share_of_errors),
        ]
        for (true, said), n in islice(found.items(), _LISTED)
    ]
    text = f"The commonest mistake is to take {rows[0][0]} for {rows[0][1]}."
    columns = ["truly", "predicted", "times", "of the class", "of all errors"]
    return Section(title, text, [Grid(columns, rows, labels=2, shown=5, total=len(found))])


def label_errors(audit: Findings, head: str) -> Section:
    title, found = titled("Likely label errors", audit, head), audit.by_head[head]["label_errors"]
    if not found:
        text = wording.undefined(found.reason) if found.reason else "No true label stands out."
        return Section(title, text)
    rows = []
    cards: list[Card] = []
    for (row, slot), each in islice(found.items(), _LISTED):
        place = row_name(audit, row) + ("" if slot == head else f", {slot}")
        chances = percent(each.label_probability), percent(each.predicted_probability)
        rows.append([place, str(each.label), str(each.predicted), *chances])
        if audit.images is not None and len(cards) < _PICTURED:
            lines = [f"labelled {each.label}, predicted {each.predicted}"]
            cards.append(Card(place, lines, thumbnail(audit.images, row)))
    columns = ["where", "labelled", "predicted", "P(label)", "P(predicted)"]
    grid = Grid(columns, rows, labels=3, shown=5, total=len(found))
    return Section(
        title,
        f"The model contradicts {several(len(found), 'true label')} at a confidence at which it is "
        "seldom wrong. Look at these first.",
        [grid, Gallery("The most doubtful", cards, in_text=False)] if cards else [grid],
        "These are leads: a model can be confidently wrong. Correcting only the labels that it "
        "disputes flatters it.",
    )


def _character(text: object) -> str:
    return repr(text) if text else "nothing"


def _source(audit: Findings) -> str:
    """Where the outcome's confidence comes from."""
    reasoner = audit.diagnosis.policy and audit.diagnosis.policy.reasoner
    return f"With {name_of(reasoner)}" if reasoner else "After correction"


def _risk_chart(audit: Findings, best: str) -> Chart:
    diagnosis = audit.diagnosis
    known, wrong = diagnosis.before.known, diagnosis.wrong
    curves = {
        name: risk_coverage(scores[known], wrong[known])
        for name in (best, BASELINE)
        if not isinstance(scores := diagnosis.cue_scores[name], Undefined)
    }
    if "outcome" in diagnosis.confidences:
        stated, right = diagnosis.confidences["outcome"]
        if np.array_equal(right, diagnosis.after.right[diagnosis.after.known]):
            curves[f"{_source(audit)}, by confidence"] = risk_coverage(-stated, ~right)
    series = [
        Series(name, curve.coverage, curve.risk, "line" if len(curve.risk) > 20 else "joined")
        for name, curve in curves.items()
    ]
    return Chart("Risk against coverage", "rows accepted", "error rate among them", series)

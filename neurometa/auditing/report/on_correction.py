"""Sections on the correction: how to gate it, where its gain is lost, its rules and its rows."""

from dataclasses import replace

import numpy as np

from neurometa.analysis.gains import OUT_OF_REACH
from neurometa.auditing.diagnosis import BASELINE
from neurometa.auditing.findings import Findings
from neurometa.auditing.report import wording
from neurometa.auditing.report.charts import Chart, Series
from neurometa.auditing.report.page import Card, Gallery, Grid, Section, Tag
from neurometa.auditing.report.thumbnails import thumbnail
from neurometa.auditing.report.wording import count, metric_value, percent, row_name, several
from neurometa.support.results import Undefined

_EXAMPLES = 6
_SLOTS_NAMED = 4
_ENDS = {np.inf: "never", -np.inf: "always"}
_RATES = {
    "catch": ("cue", "catches an error", "at least"),
    "false_alarm": ("cue", "fires on a right row", "at most"),
    "repair": ("reasoner", "fixes an error", "at least"),
    "breakage": ("reasoner", "breaks a right row", "at most"),
}


def sections(audit: Findings) -> list[Section | None]:
    return [each(audit) for each in (strategies, losses, rules, slices, examples)]


def strategies(audit: Findings) -> Section:
    title, found, metric = "When to correct", audit.strategies, audit.metric
    if found.reason:
        return Section(title, wording.undefined(found.reason))
    if not audit.diagnosis.could_act:
        return Section(title, "The reasoner leaves every row as it is, so no gate can matter.")
    names = {"cue": f"cue-gated ({audit.diagnosis.cue_name or 'no cue'})", "oracle": "oracle-gated"}
    rows = [
        [
            names.get(name, name),
            metric_value(metric, each.value),
            count(each.fixed),
            count(each.broken),
            *(
                ["", ""]
                if name == "never"
                else [wording.interval(metric, each.interval), Tag(each.verdict)]
            ),
            count(each.sent),
        ]
        for name, each in found.items()
    ]
    always, oracle = (metric_value(metric, found[name].value) for name in ("always", "oracle"))
    text = f"Correcting every row gives {always}, and only the wrong ones {oracle}."
    if cued := found.get("cue"):
        share = percent(cued.sent / len(audit.outcome))
        text += f" The cue sends {share} and gives {metric_value(metric, cued.value)}."
    columns = ["correct", str(metric), "fixed", "broken", "change", "verdict", "cost (rows sent)"]
    return Section(
        title,
        text,
        [Grid(columns, rows)],
        "The oracle is a perfect error detector: it fires on exactly the rows that are wrong.",
    )


def losses(audit: Findings) -> Section | None:
    counts = audit.breakdown
    if isinstance(counts, Undefined) or not audit.diagnosis.could_act:
        return None
    missed = f"the cue missed {counts.missed:,}"
    if counts.missed_but_repairable:
        missed += f" ({counts.missed_but_repairable:,} of them repairable)"
    text = (
        f"Of {several(counts.errors, 'wrong row')}, {missed}; the reasoner failed on "
        f"{counts.not_repaired:,} and fixed {counts.fixed:,}. Of "
        f"{several(counts.false_alarms, 'right row')} sent to it, it broke {counts.broken:,}."
    )
    rows = []
    for name, rate in audit.break_even.items():
        part, event, direction = _RATES[name]
        needed = percent(rate.break_even)
        if not isinstance(needed, Undefined):
            is_free = rate.break_even == (direction == "at most")
            needed = "any" if is_free else f"{direction} {needed}"
        elif rate.break_even is OUT_OF_REACH:
            needed = "out of reach"
        rows.append([f"the {part} {event}", percent(rate.now), needed])
    return Section(
        "Where the gain is lost",
        text,
        [Grid(["how often", "now", "to break even"], rows), *_gain_chart(audit)],
        "The reasoner's rates are among the rows sent to it. Each break-even rate holds the other "
        "three where they are. A threshold picked from the curve has not been tested.",
    )


def rules(audit: Findings) -> Section | None:
    uses = audit.rules
    if not uses:
        return None
    rows = [
        [
            name,
            count(use.model_breaks),
            percent(use.wrong_if_broken),
            count(use.fixed),
            count(use.broken),
            count(use.truth_breaks),
        ]
        for name, use in list(uses.items())[: wording.MOST_ROWS]
    ]
    by_model = sum(use.model_breaks > 0 for use in uses.values())
    by_truth = sum(use.truth_breaks > 0 for use in uses.values())
    text = (
        f"Of {several(len(uses), 'rule')}, the model breaks {by_model or 'none'} "
        f"and the true labels {by_truth or 'none'}."
    )
    columns = ["rule", "model breaks it", "of those, wrong", "fixed", "broken", "truth breaks it"]
    text += " These are counts of held-out rows." if audit.selection else ""
    return Section("Which rules fire", text, [Grid(columns, rows, total=len(uses))])


def examples(audit: Findings) -> Section | None:
    changes = audit.diagnosis.changes
    galleries = [
        Gallery(caption, [_card(audit, row) for row in _spread(rows)], tone)
        for caption, tone, rows in [
            ("Fixed", "helps", np.flatnonzero(changes > 0).tolist()),
            ("Broken", "harms", np.flatnonzero(changes < 0).tolist()),
        ]
        if rows
    ]
    if not galleries:
        return None
    return Section("Examples", "A few of the rows whose score changed.", galleries)


def slices(audit: Findings) -> Section | None:
    grids, harmed = [], []
    for name, found in audit.slices.items():
        harmed += [f"{name} = {value}" for value, each in found.items() if each.verdict == "harms"]
        rows = [
            [
                str(value),
                count(each.rows),
                metric_value(audit.metric, each.before),
                metric_value(audit.metric, each.after),
                wording.interval(audit.metric, each.interval),
                Tag(each.verdict),
            ]
            for value, each in found.items()
        ]
        grids.append(Grid([name, "rows", "before", "after", "change", "verdict"], rows))
    text = (
        f"The correction harms {', '.join(harmed)}."
        if harmed
        else "No slice is shown to be harmed."
    )
    return Section("By slice", text, grids) if grids else None


def _gain_chart(audit: Findings) -> list[Chart]:
    curve = audit.gain_curve
    if isinstance(curve, Undefined):
        return []
    labels = [_ENDS.get(cut, f"threshold {cut:.4g}") for cut in curve.threshold]
    series = [
        Series(audit.diagnosis.cue_name or BASELINE, curve.sent, curve.gain, "joined", labels)
    ]
    if cued := audit.strategies.get("cue"):
        sent, gain = cued.sent / len(audit.outcome), cued.value - audit.before
        series.append(Series("the corrector's threshold", [sent], [gain], "points"))
    return [
        Chart(
            "Gain against threshold",
            "rows above the threshold",
            f"change in {audit.metric}",
            series,
            percent=(True, wording.is_share(audit.metric)),
        )
    ]


def _spread(rows: list[int]) -> list[int]:
    """A few rows from all over, since files are often sorted by class."""
    return rows[:: max(1, len(rows) // _EXAMPLES)][:_EXAMPLES]


def _card(audit: Findings, row: int) -> Card:
    truths = []
    for name in audit.heads:
        head, true = audit.truth.heads[name], audit.truth.codes[name][row].ravel()
        old, new = (o.codes_of(name)[row].ravel() for o in (audit.diagnosis.model, audit.outcome))
        slots = np.flatnonzero((true >= 0) & ((old != true) | (new != true)))
        truths += [
            f"{head.slot_name(slot)} = {head.classes[true[slot]]}" for slot in slots.tolist()
        ]
    # A report numbers rows as they were passed in, and the outcome has only the held-out ones.
    explanation = audit.outcome.explanation(row)
    reasons = tuple(each.renumbered(audit.positions.item) for each in explanation.reasons)
    lines = [replace(explanation, reasons=reasons).summary]
    if truths:
        lines.append(
            f"truth: {', '.join(truths[:_SLOTS_NAMED])}{', …' * (len(truths) > _SLOTS_NAMED)}"
        )
    position = int(audit.positions[row])
    return Card(row_name(audit, position), lines, thumbnail(audit.images, position))

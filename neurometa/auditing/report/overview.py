"""The top of the report: the verdict in a sentence, and what to know before believing it."""

import numpy as np

from neurometa.auditing.findings import Findings
from neurometa.auditing.report import on_suggestions, wording
from neurometa.auditing.report.page import Cell
from neurometa.auditing.report.wording import count, level, metric_value, percent, several
from neurometa.core.contracts import knowledge_of, name_of
from neurometa.core.outcome import STATUSES
from neurometa.reasoners.most_probable import MostProbable

_NAMED_RULES = 3
_FEW_GROUPS = 200


def headline(audit: Findings) -> str:
    if not audit.rows:
        return "The correction is unproven: there are no rows to test it on."
    before, after = (metric_value(audit.metric, value) for value in (audit.before, audit.after))
    rows = several(audit.rows, "held-out " * bool(audit.selection) + audit.metric.unit)
    finding: str = "is unproven" if audit.verdict == "unproven" else audit.verdict
    if audit.diagnosis.is_idle and audit.before == audit.after:
        stays = f"{audit.metric} stays at {before} on {rows}"
        return f"The correction {finding}: it changes no label, so {stays}."
    movement = "rose" if audit.after > audit.before else "fell"
    movement = f"{movement} from {before} to {after}" if before != after else f"stayed at {before}"
    if np.isnan(audit.after - audit.before):
        movement = f"was {before} and is {after}"
    if groups := audit.comparison.groups:
        finding += f"{' for' * (audit.verdict == 'unproven')} the typical group ({groups})"
    return (
        f"The correction {finding}: {audit.metric} {movement} on {rows}, "
        f"with {audit.fixed:,} fixed and {audit.broken:,} broken."
    )


def figures(audit: Findings) -> list[tuple[str, Cell]]:
    return [
        ("before", metric_value(audit.metric, audit.before)),
        ("after", metric_value(audit.metric, audit.after)),
        ("fixed", count(audit.fixed)),
        ("broken", count(audit.broken)),
        ("rows accepted", percent(audit.coverage)),
        ("of those, right", percent(audit.precision)),
    ]


def notes(audit: Findings) -> list[str]:
    found = [
        _claim(audit),
        _interval(audit),
        _origin(audit),
        _abstained(audit),
        str(audit.certificate or ""),
    ]
    found.append(_unchecked(audit))
    return [note for note in found if note]


def asides(audit: Findings) -> list[str]:
    """The notes of a report that opens on something else than a correction."""
    if not (audit.selection and audit.selection.is_automatic):
        return [_unchecked(audit)]
    verdict = "A correction is unproven." if audit.verdict == "unproven" else headline(audit)
    return [_unchecked(audit), f"{verdict} {_origin(audit)}"]


def warnings(audit: Findings) -> list[str]:
    stale = audit.outcome.source and audit.outcome.source.stale
    found = [rule_warning(audit), stale and f"The corrector was marked stale: {stale}."]
    found += audit.caveats
    return [warning for warning in found if warning]


def rule_warning(audit: Findings) -> str | None:
    """Soft rules and rules that only flag expect exceptions, so they raise no warning."""
    policy = audit.diagnosis.policy
    knowledge = knowledge_of(policy and policy.reasoner) or audit.outcome.predictions.knowledge
    lenient = (
        {rule.name for rule in knowledge.rules.values() if not rule.is_hard} if knowledge else ()
    )
    broken = {
        name: rows
        for name, rows in audit.broken_by_truth.items()
        if name not in lenient and rows.any()
    }
    if not broken:
        return None
    rows = np.any(list(broken.values()), axis=0)
    worst = sorted(broken, key=lambda name: -broken[name].sum())[:_NAMED_RULES]
    names = ", ".join(f"`{name}` on {broken[name].sum():,}" for name in worst)
    if len(broken) > len(worst):
        names += f", and {several(len(broken) - len(worst), 'other rule')}"
    return (
        f"The true labels themselves break the rules on {rows.sum():,} of "
        f"{several(len(rows), 'row')} ({percent(rows.mean())}): {names}. A repair cannot make "
        "those rows right. Correct the labels or the rules, or give the rules a `weight`."
    )


def _unchecked(audit: Findings) -> str:
    """The assumptions that no rows can bear out."""
    predictions, truth = audit.all_rows
    unit = "rows" if predictions.groups is None else "groups"
    assumed = [
        "new rows will be drawn as these were",
        f"the {unit} are independent",
        "the labels are true",
        "the model, and any part of your own, was fitted on other rows",
    ]
    if any((codes < 0).any() for codes in truth.codes.values()):
        assumed.append("a label's being missing says nothing of its row that the scores do not")
    return f"Assumed, and not checked: {'; '.join(assumed)}."


def _claim(audit: Findings) -> str | None:
    """Which claim the verdict makes, where there are groups and so two that it could."""
    comparison, groups = audit.comparison, audit.outcome.predictions.groups
    if test := comparison.groups:
        p_value = test.p_harms if test.lost > test.gained else test.p_helps
        return (
            "The verdict is on whether a group is more likely to gain than to lose, by an exact "
            f"sign test that drops ties (p = {p_value:.2g}). It says nothing of how much."
        )
    is_open = audit.verdict == "unproven" and comparison.fixed + comparison.broken
    if is_open and groups is not None and len(np.unique(groups)) < min(_FEW_GROUPS, len(groups)):
        return (
            f"The verdict is on the mean over {comparison.unit}s, which few groups seldom prove. "
            'To ask whether the typical group gains, pass `per="group"`.'
        )
    return None


def _interval(audit: Findings) -> str | None:
    if audit.diagnosis.is_idle and audit.before == audit.after:
        return None
    comparison, groups = audit.comparison, audit.outcome.predictions.groups
    unit = " points" if wording.is_share(audit.metric) else ""
    text = (
        f"On rows like these the change is {wording.interval(audit.metric, audit.interval)}{unit}, "
        f"each bound at {level(1 - comparison.delta)} confidence"
    )
    if comparison.approximate:
        text += " (approximate: a paired bootstrap)"
    if groups is not None:
        text += f", counting {several(len(np.unique(groups)), 'independent group')}"
    return f"{text}."


def _origin(audit: Findings) -> str | None:
    policy, cue = audit.diagnosis.policy, audit.diagnosis.cue_name
    if not policy:
        return None
    tuned = audit.selection.tuning_rows if audit.selection else 0
    gate = f"where {cue} fires" if cue and not audit.outcome.fired.all() else "on every row"
    if policy.reasoner is None:
        return _without_reasoner(audit, gate)
    system = f"{name_of(policy.reasoner)}{_equipment(audit, policy.reasoner)}, {gate}"
    if audit.selection and not audit.outcome.status_codes.any() and audit.diagnosis.is_idle:
        tried = " or ".join(
            dict.fromkeys(c.reasoner for c in audit.outcome.source.fitted.candidates)
        )
        return (
            f"On {several(tuned, 'other row')}, no relabelling by {tried} was found worth making."
        )
    if audit.selection:
        chosen = f"The best candidate on {several(tuned, 'other row')} was {system}."
        if audit.outcome.source.adopted:
            return f"{chosen} It is adopted."
        return f"{chosen} It is not adopted, so no label will be changed."
    if audit.outcome.source.adopted:
        return f"The corrector runs {system}."
    return f"The corrector did not adopt {system}, when it was fitted, so it changes no label."


def _equipment(audit: Findings, reasoner: object) -> str:
    """What an audit gave a reasoner, beyond what the user brought."""
    found = []
    if on_suggestions.is_chosen_by(audit):
        found.append("the suggested rules")
    if isinstance(reasoner, MostProbable) and reasoner.head_weights_:
        weights = ", ".join(f"{name} {w:.3g}" for name, w in reasoner.head_weights_.items())
        found.append(f"`fit_heads=True` ({weights})")
    return f" with {' and '.join(found)}" if found else ""


def _without_reasoner(audit: Findings, gate: str) -> str:
    if not audit.outcome.source.fitted.acts:
        return f"Abstaining {gate} was not shown to help, and is not adopted."
    where = "on the least confident rows" if audit.outcome.source.min_precision else gate
    text = f"The corrector has no reasoner, and abstains {where}."
    if audit.selection and audit.selection.is_automatic and not audit.metric.sees_status:
        return f"There are too few labelled rows or groups to learn a relabelling. {text}"
    return text


def _abstained(audit: Findings) -> str | None:
    if audit.coverage == 1:
        return None
    counts = np.bincount(audit.answers.status_codes[~audit.answers.accepted], None, len(STATUSES))
    statuses = ", ".join(f"{n:,} {name}" for name, n in zip(STATUSES, counts, strict=True) if n)
    if not audit.coverage:
        return f"No row is accepted ({statuses})."
    return (
        f"{percent(audit.coverage)} of the rows are accepted ({statuses}), and their precision is "
        f"{percent(audit.precision)}."
    )

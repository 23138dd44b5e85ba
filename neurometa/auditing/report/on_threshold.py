"""The answer to `min_precision`: the threshold, what it promises, and the code that applies it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from neurometa.auditing.findings import Findings
from neurometa.auditing.report.page import Block, Cell, Code, Grid, Section
from neurometa.auditing.report.wording import level, percent, several
from neurometa.core.contracts import name_of
from neurometa.core.outcome import KEPT, Outcome
from neurometa.proof.certificate import Certificate, certified_rows

_DIGITS = 4


def sections(audit: Findings) -> Iterator[Section]:
    if certificate := audit.certificate:
        text = " ".join([headline(audit, certificate), *notes(certificate)])
        yield Section("The threshold", text, blocks(audit, certificate))


def headline(audit: Findings, certificate: Certificate) -> str:
    share = percent(certificate.coverage)
    if by_class := certificate.by_class:
        shown = sum(each.certified for each in by_class.values())
        classes = several(len(by_class), "class", "classes")
        if not shown:
            return f"Precision is certified for none of {classes}, so no row is accepted."
        return f"Precision is certified for {shown} of {classes}, accepting {share} of the rows."
    claim = f"{level(certificate.target)} precision{_in_head(certificate)}"
    if certificate.cut is None:
        rows = several(certificate.rows, "labelled row")
        return f"{claim} could not be certified on {rows}, so no row is accepted."
    if certificate.cut == -np.inf:
        return f"{claim} is certified with no threshold, accepting {share} of the rows."
    return (
        f"{claim} is certified: accept the {share} of rows whose "
        f"{_measure(audit, certificate)} is {_bound(certificate)}."
    )


def notes(certificate: Certificate) -> list[str]:
    """The guarantee or, if there is none, what stands in its way. Then what would help."""
    rows, sure = several(certificate.rows, "labelled row"), level(1 - certificate.delta)
    if certificate.cut is None:
        text = certificate.floor
    elif certificate.by_class:
        text = (
            f"With {sure} confidence, new rows that are accepted as a listed class are right at "
            f"least as often as its target, for all of them at once. This was tested on {rows}. "
            "Rows of other classes are not accepted."
        )
    else:
        text = (
            f"With {sure} confidence, at least {level(certificate.target)} of the new rows that "
            f"are accepted are right{_in_head(certificate)}. This was tested on {rows}."
        )
    return list(filter(None, [text, certificate.advice]))


def figures(audit: Findings, certificate: Certificate) -> list[tuple[str, Cell]]:
    found = [("rows accepted", percent(certificate.coverage))]
    if certificate.cut is not None:
        found.append(("of those, right", percent(certificate.precision)))
        found.append(("left for review", percent(1 - certificate.coverage)))
    if certificate.cut not in (None, -np.inf) and not certificate.by_class:
        found.insert(0, ("threshold", _threshold(certificate)))
    return [*found, ("the model alone, right", percent(audit.model_accuracy))]


def blocks(audit: Findings, certificate: Certificate) -> list[Block]:
    lines = code(audit)
    found: list[Block] = [Code(lines)] if lines else []
    if not certificate.by_class:
        return found
    rows = [
        [str(label), level(each.target), *_result(each)]
        for label, each in certificate.by_class.items()
    ]
    columns = ["answered", "target", _measure(audit, certificate), "of all rows", "of those, right"]
    return [Grid(columns, rows), *found]


def code(audit: Findings) -> list[str]:
    """Python that marks the rows to accept, with no corrector if a plain cut does the same."""
    certificate, corrector = audit.certificate, audit.selection and audit.outcome.source
    if not certificate or certificate.cut is None:
        return []
    outcome = audit.answers if corrector else certified_rows(audit.outcome, certificate)
    head = certificate.head if certificate.head in outcome.predictions.heads else None
    of_head = repr(head) if certificate.ranked_by == "head" else ""
    own = outcome.predictions.confidence(head if of_head else None)
    if _is_the_models_own(audit, certificate) and _accepts_alike(own, outcome, certificate):
        return _compared(f"predictions.confidence({of_head})", "predictions", outcome, certificate)
    if corrector:
        return ["outcome = audit.corrector(predictions)", "accepted = outcome.accepted"]
    stated = np.where(audit.outcome.accepted, audit.outcome.confidence_bound, np.nan)
    if not _accepts_alike(stated, outcome, certificate):
        return []
    *cuts, last = _compared("outcome.confidence_bound", "outcome", outcome, certificate)
    return [*cuts, last, "accepted &= outcome.accepted"]


def _is_the_models_own(audit: Findings, certificate: Certificate) -> bool:
    """Whether, on any rows, the labels stay the model's and nothing but the cut refuses one."""
    policy, predictions = audit.diagnosis.policy, audit.outcome.predictions
    if policy is None:
        return audit.diagnosis.is_idle and (audit.outcome.status_codes == KEPT).all()
    is_gated = policy.reasoner is not None or policy.trigger.cutoff.value != np.inf
    may_refuse = policy.guard or predictions.given or (policy.obeys_flags and audit.has_rules)
    acts = audit.outcome.source.fitted.acts
    return certificate.ranked_by != "cue" and not may_refuse and not (acts and is_gated)


def _accepts_alike(rank: Any, outcome: Outcome, certificate: Certificate) -> bool:
    cuts: Any = certificate.cut
    if certificate.by_class:
        by_class, answers = _cuts(certificate), outcome.labels[_head(outcome, certificate)]
        cuts = [by_class.get(label, np.inf) for label in answers.tolist()]
    return np.array_equal(rank >= cuts, outcome.accepted)


def _compared(rank: str, owner: str, outcome: Outcome, certificate: Certificate) -> list[str]:
    # The cut is given in full: rounded either way, it is not the one that was tested.
    if not certificate.by_class:
        return [f"accepted = {rank} >= {max(certificate.cut or 0.0, 0.0)!r}"]
    cuts = {label: max(cut, 0.0) for label, cut in _cuts(certificate).items()}
    answers = f"{owner}.labels[{_head(outcome, certificate)!r}]"
    return [f"cuts = {cuts!r}", f"accepted = {rank} >= [cuts.get(c, 2) for c in {answers}]"]


def _cuts(certificate: Certificate) -> dict[Any, float]:
    parts = (certificate.by_class or {}).items()
    return {label: each.cut for label, each in parts if each.cut is not None}


def _in_head(certificate: Certificate) -> str:
    """Rows are accepted whole, but the claim may be about one head of them."""
    return f" in {certificate.head}" if certificate.head else ""


def _head(outcome: Outcome, certificate: Certificate) -> str:
    return outcome.predictions.head(certificate.head).name


def _result(of_class: Certificate) -> list[Cell]:
    if of_class.cut is None:
        return ["not certified", "", ""]
    bound = "any" if of_class.cut == -np.inf else _bound(of_class)
    return [bound, percent(of_class.coverage), percent(of_class.precision)]


def _measure(audit: Findings, certificate: Certificate) -> str:
    policy = audit.diagnosis.policy
    acts = policy and audit.outcome.source.fitted.acts
    if certificate.ranked_by == "cue":
        return f"{name_of((policy.trigger if acts else policy.idle or policy.trigger).cue)} score"
    if certificate.ranked_by == "head":
        return f"confidence in {certificate.head}"
    reasoner = policy.reasoner if acts else None
    return f"confidence under {name_of(reasoner)}" if reasoner else "confidence"


def _bound(certificate: Certificate) -> str:
    return f"at {'most' if certificate.ranked_by == 'cue' else 'least'} {_threshold(certificate)}"


def _threshold(certificate: Certificate) -> str:
    """With enough digits to tell a confidence from 1."""
    assert certificate.cut is not None
    value = 0.0 - certificate.cut if certificate.ranked_by == "cue" else certificate.cut
    nines = int(-np.log10(1 - value)) if 0 < value < 1 else 0
    return f"{value:.{min(max(_DIGITS, nines + 2), 17)}g}".replace("-", "−")

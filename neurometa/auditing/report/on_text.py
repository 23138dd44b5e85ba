"""The section on a text head: each change, as a difference of strings."""

from collections import Counter
from typing import Any

import numpy as np

from neurometa.auditing.findings import Findings
from neurometa.auditing.report.page import Difference, Grid, Section
from neurometa.auditing.report.wording import MOST_ROWS, percent, row_name, several, titled
from neurometa.core.contracts import knowledge_of

# Those that most need a look come first.
_EFFECTS = ("broken", "still wrong", "fixed", "unlabelled")


def sections(audit: Findings) -> list[Section]:
    heads = [head for head in audit.heads if head in audit.outcome.predictions.text_heads]
    changes = [change for head in heads for change in _changes(audit, head)]
    return [_section(audit, head, changes) for head in heads]


def _changes(audit: Findings, head: str) -> list[dict[str, Any]]:
    before, after = audit.diagnosis.model.text(head), audit.outcome.text(head)
    truth = np.ma.asarray(audit.truth.labels[head]).tolist()
    changes = []
    for row in np.flatnonzero(before != after).tolist():
        old, new, true = str(before[row]), str(after[row]), truth[row]
        effect = {None: "unlabelled", old: "broken", new: "fixed"}.get(true, "still wrong")
        place = {"head": head, "row": int(audit.positions[row]), "effect": effect}
        confidence = float(audit.outcome.confidence[row])
        changes.append(
            place | {"before": old, "after": new, "truth": true, "confidence": confidence}
        )
    return sorted(changes, key=lambda change: _EFFECTS.index(change["effect"]))


def _section(audit: Findings, head: str, changes: list[dict[str, Any]]) -> Section:
    own = [change for change in changes if change["head"] == head]
    effects = Counter(change["effect"] for change in own)
    counts = ", ".join(f"{count:,} {effect}" for effect, count in effects.items())
    rows = [
        [
            row_name(audit, each["row"]),
            Difference.of(each["before"], each["after"]),
            each["truth"] or "",
            each["effect"],
            percent(each["confidence"]),
        ]
        for each in own[:MOST_ROWS]
    ]
    grid = Grid(
        ["where", "change", "truth", "effect", "confidence"], rows, labels=4, total=len(own)
    )
    text = f"{several(len(own), 'string')} changed: {counts}." if own else "No string changed."
    title = titled("Changes to the text", audit, head)
    return Section(
        title, text + _softened(audit), [grid] * bool(own), data={"text_changes": changes}
    )


def _softened(audit: Findings) -> str:
    """Says so if the audit chose the soft form of a hard rule."""
    policy, stated = audit.diagnosis.policy, audit.outcome.predictions.knowledge
    used = knowledge_of(policy and policy.reasoner)
    if not (stated and used and audit.selection and audit.selection.is_automatic):
        return ""
    return "".join(
        f" Rule `{name}` is used as a soft rule, with the fitted weight "
        f"{policy.reasoner.weights_[name]:.1f}."
        for name, rule in stated.rules.items()
        if rule.is_hard and not used.rules[name].is_hard
    )

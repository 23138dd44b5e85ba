"""The rules that an audit found by itself, ready to paste."""

from collections.abc import Iterator

from neurometa.auditing.findings import Findings
from neurometa.auditing.report.page import Code, Section
from neurometa.auditing.report.wording import several

# Part of a file could not be pasted, so a longer one is not shown at all.
_MOST_LINES = 150


def is_chosen_by(audit: Findings) -> bool:
    """Whether suggested rules won the choice. Only then do the rows carry any."""
    knowledge = audit.all_rows[0].knowledge
    return bool(audit.suggested and knowledge and knowledge.rules)


def sections(audit: Findings) -> Iterator[Section]:
    if not (audit.selection and (knowledge := audit.suggested)):
        return
    toml, corrector = knowledge.to_toml(), audit.outcome.source
    is_chosen = is_chosen_by(audit)
    fate = "Repairing by them was not the best candidate."
    if is_chosen:
        fate = f"Repairing by them is {'adopted' if corrector.adopted else 'not adopted'}."
    lines = toml.splitlines()
    where = "Paste this into a TOML file, and correct what you know better."
    if len(lines) > _MOST_LINES:
        where = "They are too long to show: call `audit.suggested.save(path)`, or see the JSON."
        lines = [f"{name}: {rule}" for name, rule in knowledge.rules.items()]
    rows, found = audit.selection.tuning_rows, several(len(knowledge.rules), "rule")
    yield Section(
        "Suggested rules",
        f"No rules were given, and the {rows:,} tuning rows suggest {found}. {fate} {where}",
        [Code(lines)],
        "`support` counts the rows that could have broken a rule and obey it. `break_chance` "
        "estimates how often a new row will break it. A rule with a `weight` is soft.",
        {"suggested": {"toml": toml, "adopted": is_chosen and corrector.adopted}},
    )

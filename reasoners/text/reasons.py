"""Why `MostProbable` answered one row with a text head as it did."""

from typing import Any

import numpy as np

from neurometa.core.explanation import Reason
from neurometa.core.outcome import ABSTAINED, INFEASIBLE, TIMEOUT, Outcome
from neurometa.core.predictions import Predictions
from neurometa.core.text.broken import broken_text_rules
from neurometa.core.text.ties import Tie, text_scores, ties_of
from neurometa.reasoners.engines.chunk import Solver
from neurometa.reasoners.text.ranking import Labellings, Ranking, ranked


def reason_for(settings: Solver, outcome: Outcome, is_free: bool, row: int) -> Reason:
    """The row's ties are solved again. `is_free` says that no label was held."""
    one, status = outcome.predictions[int(row)], outcome.status_codes[row]
    broken = tuple(name for name, is_broken in broken_text_rules(one).items() if is_broken[0])
    texts = [text_scores(one, name) for name in one.text_heads]
    is_listed = any(scores.is_listed for scores in texts)
    for scores in (scores for scores in texts if scores.is_empty[0]):
        lacks = "candidates" if scores.is_listed else "frames"
        return Reason(f"{scores.head.name} has no {lacks}", broken)
    if status == TIMEOUT:
        return Reason(f"no repair was found in {settings.time_limit:g} s", broken)
    rankings = {tie: ranked(settings, tie, one, 2) for tie in ties_of(one)}
    if status == ABSTAINED:
        return Reason(_why_abstained(settings, outcome[int(row)], rankings, broken), broken)
    if status == INFEASIBLE:
        source = "no candidate" if is_listed else "no string that the frames can spell"
        is_solved = all(ranking.best.weight[0, 0] > -np.inf for ranking in rankings.values())
        return Reason("" if is_solved else f"{source} obeys the rules", broken)

    text = ""
    is_changed = any(outcome.codes[name][row] != one.codes(name)[0] for name in one.text_heads)
    if not outcome.optimal[row] and not all(each.is_complete[0] for each in rankings.values()):
        text = f"the search for a better string ended after {settings.time_limit:g} s"
    elif is_changed and not broken:
        text = "it is more probable, summed over " + ("its copies" if is_listed else "alignments")
    elif broken and not status:
        text = "no string that obeys more is probable enough"
    pairs = {t: r.best.at(0) for t, r in rankings.items() if r.best.weight[0, 1] > -np.inf}
    if not pairs or not is_free:
        return Reason(text, broken)
    odds = {tie: float(np.exp(pair.weight[1] - pair.weight[0])) for tie, pair in pairs.items()}
    tie = max(odds, key=odds.__getitem__)
    rival = _differences(tie, one, pairs[tie])
    return Reason(text, broken, runner_up=rival, runner_up_odds=odds[tie])


def _differences(tie: Tie, one: Predictions, pair: Labellings) -> dict[str, Any]:
    (first, second), settings = pair.strings, (each.labels for each in pair.settings)
    rival: dict[str, Any] = {tie.text: second} if second != first else {}
    for name, old, new in zip(tie.others, *settings, strict=True):
        if old != new and isinstance(new, tuple):
            rival[name] = one.head(name).values[list(new)].reshape(one.head(name).shape).tolist()
        elif old != new:
            rival[name] = new
    return rival


def _why_abstained(
    settings: Solver, one: Outcome, rankings: dict[Tie, Ranking], broken: tuple[str, ...]
) -> str:
    for tie in (tie for tie, ranking in rankings.items() if not ranking.own.settings[0, 0].ways):
        given = [name for name in tie.others if name in one.predictions.given]
        return f"the value given for {' or '.join(given)} is not among its classes"
    flags = {name for tie in rankings for name in tie.flags}
    if flags & {*broken}:
        return ""
    if settings.min_mass and not one.valid_mass[0] >= settings.min_mass:
        return f"its valid mass is below {settings.min_mass:g}"
    return "its repair breaks a flagging rule" if flags else ""

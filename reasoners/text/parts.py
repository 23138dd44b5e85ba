"""The answers of some heads, in arrays that can be joined by rows and merged across heads."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from neurometa.core.outcome import ABSTAINED, INFEASIBLE, KEPT, REPAIRED, TIMEOUT, Outcome
from neurometa.core.predictions import Predictions
from neurometa.core.scores.text import Mass, interned
from neurometa.core.text.broken import broken_in
from neurometa.core.text.cases import Setting
from neurometa.core.text.ties import Tie, text_scores
from neurometa.knowledge.heads import MISSING
from neurometa.reasoners.text.ranking import Labellings, Ranking
from neurometa.support.arrays import Array, flat

# A mass counts as known exactly if what was not looked at is below this share of it.
_LOG_EXACT = np.log(1e-6)
# Where parts disagree, the row has the status that comes last here.
_SEVERITY = np.array([KEPT, REPAIRED, TIMEOUT, INFEASIBLE, ABSTAINED], dtype=np.int8)


class Part(NamedTuple):
    """Each array is (rows, k), and each mass a logarithm. A text head's codes are its strings."""

    codes: dict[str, Array]
    status: Array
    optimal: Array
    weight: Array
    confidence: Array
    valid: Array
    is_confidence_exact: Array
    is_valid_exact: Array

    @classmethod
    def joined(cls, pieces: Sequence["Part"]) -> "Part":
        codes, *columns = zip(*pieces, strict=True)
        by_head = {name: np.concatenate([each[name] for each in codes]) for name in codes[0]}
        return cls(by_head, *map(np.concatenate, columns))


def part_of_ranking(tie: Tie, predictions: Predictions, ranking: Ranking, k: int) -> Part:
    """With k = 0, the one answer is the model's own, whatever it breaks."""
    rows, is_searched, k = len(predictions), k > 0, max(k, 1)
    own = ranking.own
    answers = ranking.best if is_searched else own
    weight, is_found = answers.weight, (answers.weight > -np.inf) | (not is_searched)
    is_changed = (answers.strings != own.strings) | (answers.settings != own.settings)
    failure = np.where(ranking.is_complete, INFEASIBLE, TIMEOUT)[:, None]
    status, ways = (
        np.where(is_found, is_changed, failure),
        np.array([len(each.ways) for each in own.settings.flat]),
    )
    if is_searched and (is_empty := text_scores(predictions, tie.text).is_empty).any():
        # With nothing to go on, a soft rule is no reason to trust the empty string.
        codes = {name: predictions.codes(name) for name in predictions.heads}
        is_broken = np.any([*broken_in(tie, predictions, codes).values()], axis=0)
        status[is_empty & is_broken] = INFEASIBLE
    status[ways == 0] = ABSTAINED

    scored = predictions.heads.keys() & {tie.text, *tie.others}
    # What a list of candidates leaves is part of the definition, and no shortfall of the search.
    listed = any(text_scores(predictions, n).is_listed for n in scored & {*predictions.text_heads})
    unknown = 0 if all(predictions.scores(name).has_confidence for name in scored) else np.nan
    normaliser = np.logaddexp(*ranking.normaliser)
    is_open = (ways > 1) & (len(tie.soft) > 1)
    with np.errstate(invalid="ignore"):
        confidence = np.where(is_found & ~is_open[:, None], weight - normaliser[:, None], np.nan)
    valid = ranking.valid if tie.hard else Mass(np.zeros(rows), np.full(rows, -np.inf))
    is_best = ranking.is_complete & (weight[:, 0] >= ranking.rival) & is_searched
    by_row = (valid.known, *(_is_exact(mass) | listed for mass in (ranking.normaliser, valid)))
    known, *exact = (np.repeat(each[:, None], k, axis=1) for each in by_row)
    return Part(
        _codes(tie, predictions, answers),
        status,
        is_best[:, None] & (np.arange(k) == 0),
        np.where(is_found, weight, -np.inf),
        confidence + unknown,
        known + unknown,
        *exact,
    )


def part_of_outcomes(ranks: Sequence[Outcome]) -> Part:
    def stacked(field: str) -> Array:
        return np.stack([getattr(each, field) for each in ranks], axis=1)

    codes = {name: np.stack([each.codes[name] for each in ranks], 1) for name in ranks[0].codes}
    status, confidence, valid = map(stacked, ("status_codes", "confidence", "log_valid_mass"))
    with np.errstate(divide="ignore"):
        least = np.log(stacked("confidence_bound"))
    weight = least
    if np.isnan(confidence).any():
        # A row's confidences share one normaliser, so they rank it as these do.
        scored = ranks[0].predictions
        plain = [sum(scored.scores(n).log_prob(r.codes[n]) for n in scored.heads) for r in ranks]
        weight = np.where(np.isnan(confidence), np.stack(plain, axis=1), least)
    weight = np.where(status <= REPAIRED, weight, -np.inf)
    exact = ~np.isnan(confidence), ~np.isnan(valid)
    return Part(codes, status, stacked("optimal"), weight, least, valid, *exact)


def merged(parts: Sequence[Part]) -> Part:
    """The k best ways of taking one answer from each part."""
    whole, *others = parts
    k, severity = whole.status.shape[1], np.zeros(_SEVERITY.max() + 1, dtype=np.intp)
    severity[_SEVERITY] = np.arange(len(_SEVERITY))
    for part in others:
        pairs = flat(whole.weight[:, :, None] + part.weight[:, None])
        order = np.argsort(-pairs, axis=1, kind="stable")[:, :k]
        rows = np.arange(len(order))[:, None]
        a, b = (
            Part({n: c[rows, at] for n, c in each.codes.items()}, *(x[rows, at] for x in each[1:]))
            for each, at in ((whole, order // k), (part, order % k))
        )
        whole = Part(
            a.codes | b.codes,
            _SEVERITY[np.maximum(severity[a.status], severity[b.status])],
            a.optimal & b.optimal,
            a.weight + b.weight,
            a.confidence + b.confidence,
            a.valid + b.valid,
            a.is_confidence_exact & b.is_confidence_exact,
            a.is_valid_exact & b.is_valid_exact,
        )
    return whole


def outcomes_of(predictions: Predictions, whole: Part) -> list[Outcome]:
    """One for each rank. Rows that are not accepted keep the model's labels."""
    is_found, codes, heads = whole.status <= REPAIRED, {}, {}
    for name, answers in whole.codes.items():
        own = predictions.codes(name)[:, None] if name in predictions.heads else MISSING
        if name in predictions.text_heads:
            heads[name], coded = interned(predictions.head(name), answers[is_found].tolist())
        else:
            coded = answers[is_found]
        codes[name] = np.full(answers.shape, own, coded.dtype)
        codes[name][is_found] = coded
    predictions = predictions.with_heads(heads)
    least = np.exp(np.minimum(np.where(is_found, whole.confidence, np.nan), 0))
    valid = np.minimum(np.where(whole.is_valid_exact, whole.valid, np.nan), 0)
    columns: Mapping[str, Array] = {
        "status_codes": whole.status.astype(np.int8),
        "confidence": np.where(whole.is_confidence_exact, least, np.nan),
        "valid_mass": np.exp(valid),
        "optimal": whole.optimal & is_found,
        "tiny_mass": valid,
        "least_confidence": least,
    }
    return [
        replace(
            Outcome.from_codes(predictions, {name: each[:, n] for name, each in codes.items()}),
            **{field: column[:, n] for field, column in columns.items()},  # type: ignore[arg-type]
        )
        for n in range(whole.status.shape[1])
    ]


def _is_exact(mass: Mass) -> Array:
    return np.asarray(mass.unknown <= mass.known + _LOG_EXACT)


def _codes(tie: Tie, predictions: Predictions, answers: Labellings) -> dict[str, Array]:
    codes = {tie.text: answers.strings}
    for at, head in enumerate(map(predictions.all_heads.__getitem__, tie.others)):
        if head.kind == "scored":
            labels = [setting.labels[at] for setting in answers.settings.flat]
        elif head.kind == "hidden":
            found = map(partial(_hidden, tie), answers.settings.flat, answers.strings.flat)
            labels = [each.get(head.name, (MISSING,) * head.size) for each in found]
        else:
            continue
        dtype = object if head.is_text else head.code_type
        codes[head.name] = np.array(labels, dtype).reshape(*answers.weight.shape, *head.shape)
    return codes


def _hidden(tie: Tie, setting: Setting, string: str) -> dict[str, tuple[int, ...]]:
    """The first hidden values under which the string obeys all the rules, or else the hard ones."""
    for rules in (tie.hard + tie.soft, tie.hard):
        for way in setting.ways:
            if way.condition(rules).holds([string])[0]:
                return dict(way.hidden)
    return {}

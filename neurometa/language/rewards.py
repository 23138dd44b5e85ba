"""Rewards, each a TRL reward function that works alone, and the arithmetic of RLMF's advantages.

With y for a right answer, c for a stated confidence and g for the share of the other responses to
the same prompt that agree. True answers come from the data set's `answer` column.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from neurometa.errors import InputError, suggest
from neurometa.language.generations import answer_text
from neurometa.language.judges import Judge, agreement, correctness, exact_match
from neurometa.language.statements import Response, is_strict, parse
from neurometa.support.arrays import Array

Reward: TypeAlias = Callable[..., list[float]]
Completions: TypeAlias = Sequence[str | Sequence[dict[str, Any]]]

INVALID = -1.0
"""For a confidence or a rating that is missing, unreadable or out of range."""
EMPTY = -10.0
"""For a response with no statement."""
TOLERANCE = 0.1
"""How near to g a confidence must be to count as faithful."""
WEIGHTS = {
    "Faithfulness": 12.0,
    "StrictFormat": 3.0,
    "SoftFormat": 3.0,
    "Correctness": 1.0,
    "Calibration": 1.0,
}
"""Of RLMF's rewards."""


@dataclass
class StrictFormat:
    """1 if the response is just statements, each followed by a valid `[70%]`; otherwise 0.

    Examples:
        >>> rewards = nm.language.rewards.StrictFormat()(completions=["56 [90%]", "56"])
    """

    def __call__(self, completions: Completions, **_: Any) -> list[float]:
        return [float(is_strict(text)) for text in texts_of(completions)]


@dataclass
class SoftFormat:
    """The share of the statements that have a valid confidence, in any form that is read.

    Examples:
        >>> rewards = nm.language.rewards.SoftFormat()(completions=["56 (confidence: 90%)"])
    """

    def __call__(self, completions: Completions, **columns: Any) -> list[float]:
        return [
            sum(not math.isnan(each.confidence) for each in response.statements)
            / max(len(response.statements), 1)
            for response in _responses(completions, columns)
        ]


@dataclass
class Correctness:
    """A reward for a right answer: y, which is 1 if the judge finds it right and else 0.

    Examples:
        >>> rewards = nm.language.rewards.Correctness()(completions=["56 [90%]"], answer=["56"])
    """

    judge: Judge = exact_match

    def __call__(self, completions: Completions, **columns: Any) -> list[float]:
        return [right for _, right in _marked(completions, columns, self.judge)]


@dataclass
class Calibration:
    """A reward for a stated confidence c near the answer's correctness y: 1 − (y − mean c)².

    Examples:
        >>> rewards = nm.language.rewards.Calibration()(completions=["56 [90%]"], answer=["56"])
    """

    judge: Judge = exact_match

    def __call__(self, completions: Completions, **columns: Any) -> list[float]:
        return [
            closeness(response.confidence, right) if response.statements else EMPTY
            for response, right in _marked(completions, columns, self.judge)
        ]


@dataclass
class RLCR:
    """A reward for both correctness and calibration.

    y + 1 − (y − mean c)², or 0 without a valid confidence (arXiv 2507.16806).

    Examples:
        >>> rewards = nm.language.rewards.RLCR()(completions=["56 [90%]"], answer=["56"])
    """

    judge: Judge = exact_match

    def __call__(self, completions: Completions, **columns: Any) -> list[float]:
        return [
            0.0 if math.isnan(stated := response.confidence) else right + closeness(stated, right)
            for response, right in _marked(completions, columns, self.judge)
        ]


@dataclass
class Faithfulness:
    """A reward for a stated confidence c near g, the share of the other completions that agree.

    The mean over the statements of 1 − (c − g)². It needs no true answers. A batch must hold
    several completions of each prompt, as GRPO's do.

    Examples:
        >>> reward = nm.language.rewards.Faithfulness()
        >>> rewards = reward(prompts=["7 * 8?"] * 2, completions=["56 [90%]", "56 [40%]"])
    """

    judge: Judge = exact_match

    def __call__(
        self,
        prompts: Sequence[Any],
        completions: Completions,
        confidence_gaps: Sequence[Array] | None = None,
        **columns: Any,
    ) -> list[float]:
        _responses(completions, columns)
        gaps = self.gaps(prompts, completions) if confidence_gaps is None else confidence_gaps
        return [faithfulness_reward(each) for each in gaps]

    def gaps(self, prompts: Sequence[Any], completions: Completions) -> list[Array]:
        """c − g for each statement of each completion."""
        responses = [parse(text) for text in texts_of(completions)]
        groups = defaultdict(list)
        for row, prompt in enumerate(prompts):
            groups[repr(prompt)].append(row)
        gaps = []
        for row, (prompt, response) in enumerate(zip(prompts, responses, strict=True)):
            others = [responses[other] for other in groups[repr(prompt)] if other != row]
            if not others:
                raise InputError(
                    f"Faithfulness compares completions of one prompt, but {prompt!r} has only "
                    "one. Keep each prompt's generations together on one device."
                )
            stated = np.array([each.confidence for each in response.statements])
            gaps.append(stated - agreement(response, others, self.judge))
        return gaps


def preset(method: str, judge: Judge = exact_match) -> list[tuple[Reward, float]]:
    """The rewards of a training method, each with its weight."""
    faithful: list[tuple[Reward, float]] = [
        (Faithfulness(judge), WEIGHTS["Faithfulness"]),
        (StrictFormat(), WEIGHTS["StrictFormat"]),
        (SoftFormat(), WEIGHTS["SoftFormat"]),
        (Correctness(judge), WEIGHTS["Correctness"]),
        (Calibration(judge), WEIGHTS["Calibration"]),
    ]
    presets: dict[str, list[tuple[Reward, float]]] = {
        "rlmf": faithful,
        "faithfulness": faithful,
        "rlcr": [(RLCR(judge), 1.0)],
        "correctness": [(Correctness(judge), 1.0)],
    }
    if method not in presets:
        raise InputError(f"There is no method {method!r}. {suggest(method, presets)}")
    return presets[method]


def faithfulness_reward(gaps: Array) -> float:
    """The mean of 1 − (c − g)² over a response's statements, given each c − g."""
    return float(np.mean([closeness(gap, 0) for gap in gaps])) if len(gaps) else EMPTY


def faithful_share(gaps: Array) -> float:
    """F: the share of a response's statements that are faithful, given each c − g."""
    is_faithful = np.abs(gaps) <= TOLERANCE + 1e-9  # 0.8 − 0.7 is a little over 0.1 in floats.
    return float(is_faithful.mean()) if len(gaps) else 0.0


def self_knowledge(rating: float, gaps: Array) -> float:
    """Z = 1 − (m − F)²: how well a rating m foretold F, the share of faithful statements."""
    return closeness(rating, faithful_share(gaps))


def scaled_lead(lead: Array, knowledge: Array | float) -> Array:
    """A faithfulness reward less its mean, times max(0, 1 + Z) where that is positive."""
    return np.asarray(lead * np.where(lead > 0, np.maximum(0, 1 + knowledge), 1))


def scaled_advantages(faithfulness: Array, other: Array, knowledge: Array) -> Array:
    """RLMF's advantages (arXiv 2606.32032), for groups along the last axis.

    They are (o − mean o) + (f − mean f)·s, where s = max(0, 1 + Z) if f is above its mean, else 1.
    """
    lead = faithfulness - faithfulness.mean(-1, keepdims=True)
    return np.asarray(other - other.mean(-1, keepdims=True) + scaled_lead(lead, knowledge))


def texts_of(completions: Completions) -> list[str]:
    """TRL's completions as text, whether they are plain or conversations."""
    if isinstance(completions, str):
        raise InputError("Give a list of completions, not a single one.")
    texts = [
        each if isinstance(each, str) else (each[-1].get("content") or "") if each else ""
        for each in completions
    ]
    for row, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f"The content of completion {row} must be text, not {text!r}.")
    return texts


def closeness(stated: float, actual: float) -> float:
    """1 − (stated − actual)², or `INVALID` if nothing readable was stated."""
    return INVALID if math.isnan(stated) else 1 - (stated - actual) ** 2


def _responses(completions: Completions, columns: dict[str, Any]) -> list[Response]:
    """Parse the completions, and count the unusable ones in the trainer's log."""
    responses = [parse(text) for text in texts_of(completions)]
    if responses and (log := columns.get("log_metric")):
        log("unusable", float(np.mean([math.isnan(each.confidence) for each in responses])))
    return responses


def _marked(
    completions: Completions, columns: dict[str, Any], judge: Judge
) -> list[tuple[Response, float]]:
    answers = columns.get("answer")
    if answers is None or any(each is None for each in answers):
        raise InputError("This reward needs a true answer for every row, in a column `answer`.")
    responses = _responses(completions, columns)
    if isinstance(answers, str) or len(answers) != len(responses):
        raise InputError(f"`answer` must list one for each of the {len(responses)} completions.")
    right = correctness(responses, [answer_text(each) for each in answers], judge)
    return list(zip(responses, right.astype(float).tolist(), strict=True))

"""RLMF's rewards, each credited to the tokens that earn it.

An answer's tokens get its rewards for correctness and format, less the group's mean. A confidence
is one of ten levels, chosen by one token, so the reward of every level is known without sampling.
So is that of every level of a self-rating.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import numpy as np

from neurometa.language.judges import Judge, agreement, correctness
from neurometa.language.lessons import LEVELS, Scale
from neurometa.language.rewards import (
    EMPTY,
    INVALID,
    WEIGHTS,
    closeness,
    faithful_share,
    faithfulness_reward,
    scaled_lead,
)
from neurometa.language.statements import is_strict, parse
from neurometa.support.arrays import Array

Reply: TypeAlias = tuple[tuple[int, ...], str]
"""A response's tokens, and its text."""


@dataclass(frozen=True)
class Credit:
    """What one response to a question earned."""

    tokens: tuple[int, ...]
    text: str
    rewards: dict[str, float]
    """As it was sampled, by the names of `WEIGHTS`."""
    places: list[int]
    """The token that chooses each statement's level. Empty, unless all can be found."""
    agreement: Array
    """g, for each statement."""
    gaps: Array
    """c − g, for each statement."""

    @property
    def answer_reward(self) -> float:
        """What all the tokens but the levels are credited with."""
        if not len(self.gaps):
            return EMPTY
        names = ("Correctness", "StrictFormat", "SoftFormat")
        return sum(WEIGHTS[name] * self.rewards[name] for name in names)

    @property
    def is_unusable(self) -> bool:
        """Whether it is empty, or lacks a readable confidence."""
        return self.rewards["SoftFormat"] < 1

    @property
    def faithful_share(self) -> float:
        """F, which a self-rating should foretell."""
        return faithful_share(self.gaps)

    def level_advantages(self, odds: Array, knowledge: float) -> Array:
        """Of each level at each of the places, given the model's odds and its self-knowledge Z.

        Both `odds` and the result have a row for each place, and a last column for any other token.
        """
        faithful = _with_invalid(1 - (LEVELS - self.agreement[:, None]) ** 2)
        calibrated = _with_invalid(1 - (LEVELS[None] - self.rewards["Correctness"]) ** 2)
        lead = WEIGHTS["Faithfulness"] * _centred(faithful, odds)
        other = WEIGHTS["Calibration"] * _centred(calibrated, odds)
        return np.asarray(scaled_lead(lead, knowledge) + other) / len(odds)

    def rating_rewards(self) -> Array:
        """Z for each level of a self-rating and then any other token, weighted as faithfulness."""
        knowledge = _with_invalid(1 - (LEVELS[None] - self.faithful_share) ** 2)[0]
        return np.asarray(WEIGHTS["Faithfulness"] * knowledge)


def credit_responses(
    replies: Sequence[Reply], samples: int, answer: str, scale: Scale, judge: Judge
) -> list[Credit]:
    """Judge one question's replies. Only the first `samples` have a say in the agreement."""
    responses = [parse(text) for _, text in replies]
    is_right = correctness(responses, [answer] * len(replies), judge)

    @cache
    def credit(row: int) -> Credit:
        (tokens, text), response, right = replies[row], responses[row], float(is_right[row])
        others = [each for other, each in enumerate(responses[:samples]) if other != row]
        shares = agreement(response, others, judge)
        stated = np.array([each.confidence for each in response.statements])
        places = scale.places(tokens)
        if len(places) != len(stated) or np.isnan(shares).any():
            places = []
        levels = [scale.level(tokens[place]) for place in places]
        # Only the first digit is summed over, so "[100%]" must not pass for the level of "[10%]".
        is_on_scale = bool(places) and is_strict(text) and np.allclose(levels, stated)
        rewards = {
            "Faithfulness": faithfulness_reward(stated - shares),
            "StrictFormat": float(is_on_scale),
            "SoftFormat": float(np.mean(~np.isnan(stated))) if len(stated) else 0.0,
            "Correctness": right,
            "Calibration": closeness(response.confidence, right),
        }
        return Credit(tokens, text, rewards, places, shares, stated - shares)

    return [credit(replies.index(r) if row < samples else row) for row, r in enumerate(replies)]


def _with_invalid(rewards: Array) -> Array:
    return np.column_stack([rewards, np.full(len(rewards), INVALID)])


def _centred(rewards: Array, odds: Array) -> Array:
    return np.asarray(rewards - (odds * rewards).sum(1, keepdims=True))

"""Following a plan: running each mode only on the rows that it is picked for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from neurometa.control.cascade.fusion import Reading, State
from neurometa.control.cascade.planning import Plan, joined
from neurometa.control.cascade.regression import linear
from neurometa.support.arrays import Array

Read: TypeAlias = Callable[[str, Array], Reading]
"""Runs a mode on some rows, which are in order."""


@dataclass(frozen=True, eq=False)
class Route:
    """What happened to each row. Modes are given by their position in the plan's."""

    order: Array
    """(rows, modes): the turn at which each mode ran, from 1, or 0 if it did not."""
    believed: Array
    cost: Array
    gain: Array
    """What going on after the first mode was predicted to gain, at best. NaN if nothing could."""
    denied: Array
    """The cost of what each row wanted, and the allowance did not stretch to."""
    chance: Array | None = None
    """The score to expect of the believed answer, from 0 to 1, given all the modes that ran."""


class _Choice(NamedTuple):
    """For the rows in one state: the option wanted, and that which costs least (−1 to stop)."""

    rows: Array
    wanted: Array
    thrifty: int
    advantage: Array
    extra_cost: Array


def follow(
    plan: Plan,
    level: int,
    costs: Mapping[str, float],
    features: Array,
    read: Read,
    allowance: float = np.inf,
) -> Route:
    """Follow the policy of one price. Each turn runs a mode at most once, on all its rows.

    Once the `allowance` for all the rows runs short, it goes to those that gain most for it.
    """
    count, prices = len(features), np.array([costs[name] for name in plan.modes])
    order = np.zeros((count, len(plan.modes)), np.int8)
    believed, gain, denied = np.zeros(count, int), np.full(count, np.nan), np.zeros(count)
    chance = np.zeros(count)
    readings: dict[str, Reading] = {}
    waiting: dict[State, Array] = {(): np.arange(count)}
    turn = 0
    while waiting:
        turn += 1
        choices = {}
        for state, rows in waiting.items():
            step = plan.steps[state]
            belief = step.fusion(
                {name: readings[name].take(rows) for name in state}, features[rows]
            )
            if state:
                believed[rows] = np.array([plan.modes.index(name) for name in state])[belief.best]
                chance[rows] = belief.chance
            if step.options:
                gains = linear(belief.basis, step.gains[level])
                own_costs = np.array([costs[name] for name in step.options])
                net = gains - plan.prices[level] * own_costs
                choices[state] = _choose(rows, net, own_costs, may_stop=bool(state))
                if len(state) == 1:
                    gain[rows] = gains.max(axis=1)
        committed = count * costs[plan.steps[()].options[0]] if turn == 1 else 0
        spare = allowance - committed - (order > 0).sum(axis=0) @ prices

        arrivals: dict[State, list[Array]] = {}
        for (state, choice), picks in zip(choices.items(), _granted(choices, spare), strict=True):
            denied[choice.rows] += choice.extra_cost * (picks != choice.wanted)
            for option in np.unique(picks[picks >= 0]):
                name, rows = plan.steps[state].options[option], choice.rows[picks == option]
                order[rows, plan.modes.index(name)] = turn
                arrivals.setdefault(joined(state, name), []).append(rows)
        for name, turns in zip(plan.modes, order.T, strict=True):
            if len(rows := np.flatnonzero(turns == turn)):
                _store(readings, name, count, rows, read(name, rows))
        waiting = {state: np.concatenate(parts) for state, parts in arrivals.items()}
    return Route(order, believed, (order > 0) @ prices, gain, denied, chance)


def _choose(rows: Array, net: Array, costs: Array, may_stop: bool) -> _Choice:
    wanted, best = net.argmax(axis=1), net.max(axis=1)
    if may_stop:
        return _Choice(rows, np.where(best > 0, wanted, -1), -1, best, costs[wanted] * (best > 0))
    return _Choice(rows, wanted, 0, best - net[:, 0], costs[wanted] - costs[0])


def _granted(choices: Mapping[State, _Choice], spare: float) -> list[Array]:
    """Each row's wish if the spare allowance stretches to it, and else its thrifty option."""
    each = list(choices.values())
    if sum(choice.extra_cost.sum() for choice in each) <= max(spare, 0):
        return [choice.wanted for choice in each]
    extra = np.concatenate([choice.extra_cost for choice in each])
    advantage = np.concatenate([choice.advantage for choice in each])
    ranking = np.argsort(extra / np.maximum(advantage, 1e-12), kind="stable")
    is_granted = np.empty(len(extra), bool)
    is_granted[ranking] = np.cumsum(extra[ranking]) <= max(spare, 0)
    masks = np.split(is_granted, np.cumsum([len(choice.rows) for choice in each])[:-1])
    return [np.where(m, c.wanted, c.thrifty) for m, c in zip(masks, each, strict=True)]


def _store(readings: dict[str, Reading], name: str, count: int, rows: Array, new: Reading) -> None:
    if name not in readings:
        readings[name] = Reading(*(np.zeros((count, *a.shape[1:]), a.dtype) for a in new))
    for whole, part in zip(readings[name], new, strict=True):
        whole[rows] = part

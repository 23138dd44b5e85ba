"""A fitted controller at work: live modes in, one Outcome out."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from neurometa.control.cascade.fusion import Reading, Reliability
from neurometa.control.cascade.planning import Plan
from neurometa.control.cascade.regression import Curves
from neurometa.control.cascade.routing import Route, follow
from neurometa.control.shared.modes import INPUTS, Mode, cue_scores, signals_of, take
from neurometa.core.explanation import Note, Reason
from neurometa.core.outcome import REPAIRED, Outcome
from neurometa.core.predictions import Predictions
from neurometa.correction.schema import Schema
from neurometa.errors import InputError, suggest
from neurometa.support.arrays import Array, flat, to_numpy
from neurometa.support.rows import LazyRows

_RAN = "controller.ran."

Replay: TypeAlias = Callable[[str, Array], Outcome]
"""Stands in for the modes: the outcome that one of them gave on some rows."""


class Routed(Outcome):
    """An Outcome that also knows which modes ran.

    Its `predictions` are those of each row's first mode. `fired` marks the rows that went further,
    and `score` is the gain that was predicted for going further.
    """

    @property
    def mode(self) -> Array:
        """The name of the mode whose answer was taken."""
        return np.asarray(self.predictions.context["controller.mode"])

    @property
    def cost(self) -> Array:
        """What each row cost, the controller's overhead included."""
        return np.asarray(self.predictions.context["controller.cost"])

    @property
    def denied(self) -> Array:
        """The cost of what each row went without, because a stream's budget had run short."""
        return np.asarray(self.predictions.context["controller.denied"])

    def ran(self, mode: str) -> Array:
        """Whether a mode ran on each row."""
        context = self.predictions.context
        if f"{_RAN}{mode}" not in context:
            modes = [name.removeprefix(_RAN) for name in context if name.startswith(_RAN)]
            raise InputError(f"There is no mode {mode!r}. {suggest(mode, modes)}")
        return np.asarray(context[f"{_RAN}{mode}"])


@dataclass(frozen=True, eq=False)
class Router:
    """All that is needed to answer new rows, at any of the plan's prices."""

    modes: Mapping[str, Mode]
    blank: Predictions
    """No rows, on the heads that every answer is held to."""
    describe: Callable[[Any], Any] | None
    curves: Curves
    reliability: Mapping[str, Reliability]
    costs: Mapping[str, float]
    overhead: float
    plan: Plan
    fuses_confidence: bool = False
    """Whether answers state the fused chance, which unlike the modes' own is on one scale."""

    @property
    def least_cost(self) -> float:
        """What a row costs at the very least, if it is routed."""
        return self.costs[self.plan.steps[()].options[0]] + self.overhead

    def run(
        self, inputs: Any, level: int, allowance: float = np.inf, replay: Replay | None = None
    ) -> Routed:
        """Follow the policy of one price."""
        if not len(inputs):
            return self._nothing()
        call = _Call(self, inputs, Schema.of(self.blank), replay)
        features = self.curves(features_of(self.describe, inputs))
        allowance -= self.overhead * len(inputs)
        read = partial(call.read, features)
        route = follow(self.plan, level, self.costs, features, read, allowance)
        return call.outcome(self.plan.modes, replace(route, cost=route.cost + self.overhead))

    def run_fixed(self, inputs: Any, name: str) -> Routed:
        """Give every row to one mode, with no decision to pay for."""
        if not len(inputs):
            return self._nothing()
        call = _Call(self, inputs, Schema.of(self.blank))
        rows, names = len(inputs), path_to(self.modes, name)
        for each in names:
            call.answer(each, np.arange(rows))
        route = Route(
            np.tile(np.arange(1, len(names) + 1), (rows, 1)),
            np.full(rows, len(names) - 1),
            np.full(rows, sum(self.costs[each] for each in names)),
            np.full(rows, np.nan),
            np.zeros(rows),
        )
        return call.outcome(names, route)

    def _nothing(self) -> Routed:
        none = np.empty(0)
        route = Route(np.empty((0, 0), int), none.astype(int), none, none, none)
        return _routed(Outcome.unchanged(self.blank), self.modes, (), route)


@dataclass(eq=False)
class _Call:
    """One batch on its way through the modes."""

    router: Router
    inputs: Any
    schema: Schema
    replay: Replay | None = None
    answers: list[tuple[str, Array, Outcome]] = field(default_factory=list)

    def read(self, features: Array, name: str, rows: Array) -> Reading:
        mode, reliability = self.router.modes[name], self.router.reliability[name]
        places, parts = [], []
        for some, outcome in self.answer(name, rows):
            signals = signals_of(outcome, cue_scores(mode, outcome.predictions))
            places.append(some)
            parts.append(reliability.read(outcome, signals, features[some]))
        reading = Reading(*map(np.concatenate, zip(*parts, strict=True)))
        return reading.take(np.argsort(np.concatenate(places)))

    def answer(self, name: str, rows: Array) -> list[tuple[Array, Outcome]]:
        """Run a mode. A reasoner runs once for each batch that the model it reads was given."""
        mode = self.router.modes[name]
        if mode.is_reasoner and self.replay:
            new = [(rows, self.replay(name, rows))]
        elif mode.is_reasoner:
            new = [
                (
                    some[wanted],
                    mode.repair(with_inputs(read.predictions, self.inputs, some)[wanted]),
                )
                for source, some, read in self.answers
                if source == mode.reads and (wanted := np.isin(some, rows)).any()
            ]
        else:
            predictions = self.schema.conform(
                self.replay(name, rows).predictions
                if self.replay
                else mode.predict(take(self.inputs, rows), name)
            )
            # Classes that are only collected from labels may grow. Earlier codes stay as they are.
            self.schema = replace(self.schema, heads=predictions.heads)
            new = [(rows, Outcome.unchanged(predictions))]
        self.answers += [(name, some, outcome) for some, outcome in new]
        return new

    def outcome(self, names: tuple[str, ...], route: Route) -> Routed:
        firsts = [
            (rows, answer.predictions)
            for name, rows, answer in self.answers
            if route.order[rows[0], names.index(name)] == 1
        ]
        base = self.schema.conform(firsts[0][1] if len(firsts) == 1 else _merged(firsts))
        outcome = Outcome.from_codes(base, {})
        for name, rows, answer in self.answers:
            is_believed = route.believed[rows] == names.index(name)
            outcome = outcome.patched(rows[is_believed], answer[is_believed])
        changed = Outcome.from_codes(base, outcome.codes).status_codes
        status = np.where(outcome.status_codes <= REPAIRED, changed, outcome.status_codes)
        if self.router.fuses_confidence and route.chance is not None:
            outcome = replace(outcome, confidence=route.chance)
        return _routed(replace(outcome, status_codes=status), self.router.modes, names, route)


def path_to(modes: Mapping[str, Mode], name: str) -> tuple[str, ...]:
    """The modes that must run for this one to answer, in order."""
    return tuple(each for each in (modes[name].reads, name) if each)


def with_inputs(predictions: Predictions, inputs: Any, rows: Array) -> Predictions:
    """The predictions for some rows, with those rows' inputs at hand for a reasoner."""
    return predictions.with_context(**{INPUTS: LazyRows(inputs, rows)})


def features_of(describe: Callable[[Any], Any] | None, inputs: Any) -> Array:
    """The user's (rows, features) description of the inputs, checked."""
    if describe is None:
        return np.empty((len(inputs), 0))
    features = to_numpy(describe(inputs), "the features")
    if features.shape[:1] != (len(inputs),) or features.dtype.kind not in "fiub":
        raise InputError(
            f"`features` must return numbers for each of the {len(inputs):,} rows, "
            f"not {features.dtype} values of shape {features.shape}."
        )
    features = flat(features).astype(np.float64)
    if (is_nan := np.isnan(features).any(axis=1)).any():
        raise InputError(f"`features` returned NaN for row {np.argmax(is_nan)}.")
    return features


def _merged(parts: list[tuple[Array, Predictions]]) -> Predictions:
    """Rows that began with different modes, as the labels and confidences that all of them have."""
    order, last = np.argsort(np.concatenate([rows for rows, _ in parts])), parts[-1][1]

    def gathered(arrays: list[Any]) -> Any:
        if any(array is None for array in arrays):
            return None
        join = np.ma.concatenate if any(map(np.ma.is_masked, arrays)) else np.concatenate
        return join(arrays)[order]

    every = [predictions for _, predictions in parts]
    facts = [name for name in last.given if all(name in p.given for p in every)]
    confidence = {
        name: gathered([np.exp(p.scores(name).log_confidence()) for p in every])
        for name in last.heads
    }
    return Predictions.from_labels(
        {name: gathered([p.labels[name] for p in every]) for name in last.heads},
        {name: values for name, values in confidence.items() if not np.isnan(values).any()},
        knowledge=last.knowledge,
        given={name: gathered([p.given[name] for p in every]) for name in facts},
        groups=gathered([p.groups for p in every]),
        ids=gathered([p.ids for p in every]),
    )


def _routed(outcome: Outcome, modes: Iterable[str], names: tuple[str, ...], route: Route) -> Routed:
    """Of all the `modes`, the route covers those in `names`."""
    record = {_RAN + name: np.zeros(len(outcome), bool) for name in modes}
    record |= {_RAN + name: route.order[:, i] > 0 for i, name in enumerate(names)}
    record["controller.mode"] = np.array(names, dtype=str)[route.believed]
    record |= {"controller.cost": route.cost, "controller.denied": route.denied}
    values: dict[str, Any] = {each.name: getattr(outcome, each.name) for each in fields(outcome)}
    values |= {
        "predictions": outcome.predictions.with_context(**record),
        "fired": (route.order > 1).any(axis=1),
        "score": route.gain,
        "notes": (*outcome.notes, Note(np.arange(len(outcome)), partial(_story, names, route))),
    }
    return Routed(**values)


def _story(names: tuple[str, ...], route: Route, row: int) -> Reason:
    turns = route.order[row]
    ran = [f"`{names[mode]}`" for mode in np.argsort(turns) if turns[mode]]
    if len(ran) == 1:
        return Reason(f"{ran[0]} answered, and no other mode ran")
    return Reason(f"`{names[route.believed[row]]}` was believed after {' then '.join(ran)} ran")

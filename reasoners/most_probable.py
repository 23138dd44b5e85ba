"""The most probable labelling that obeys the rules."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, get_args

import numpy as np

from neurometa.checks import broken_rules, conflict
from neurometa.errors import InputError, suggest
from neurometa.evidence import assignment_of, grounding_of
from neurometa.explanation import Note, Reason
from neurometa.knowledge import Knowledge
from neurometa.knowledge.grounding import Grounding
from neurometa.knowledge.heads import UNDECLARED
from neurometa.outcome import ABSTAINED, INFEASIBLE, KEPT, TIMEOUT, Outcome
from neurometa.predictions import Predictions
from neurometa.reasoners.engines.batch import Answers, Batch
from neurometa.reasoners.engines.ranking import Engine, diagram_for
from neurometa.reasoners.soft_weights import fitted_weights
from neurometa.support.arrays import Array, chunks, flat, to_numpy
from neurometa.support.jobs import run_jobs
from neurometa.truth import labelled

# Rows that share one incremental solver. Fixed, so that results do not depend on `n_jobs`.
_SOLVER_ROWS = 128

Columns = dict[str, Array]


@dataclass
class MostProbable:
    """Repairs each row to the labelling of greatest probability that obeys the rules, exactly.

    Args:
        knowledge: The heads and the rules.
        min_mass: Abstain where the scores give the rules less probability than this, as they do
            when the input itself breaks them. Without a diagram, the best labelling's own
            probability must reach it.
        engine: "auto" compiles a diagram, or else searches and then optimises. Only a diagram
            gives confidences.
        time_limit: Seconds for one row of one independent part, where there is no diagram.
        n_jobs: Workers, as for joblib.
        progress: Whether long work shows a bar. By default, only on a terminal.
        fit_weights: Have `fit` learn the weights of the soft rules, as `weights_`.
    """

    knowledge: Knowledge
    _: KW_ONLY
    min_mass: float = 0.0
    engine: Engine = "auto"
    time_limit: float = 5.0
    n_jobs: int | None = None
    progress: bool | None = None
    fit_weights: bool = False
    weights_: dict[str, float] | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.knowledge, Knowledge):
            raise InputError(
                f"MostProbable takes a Knowledge, not {self.knowledge!r}: use `Knowledge.load`."
            )
        if self.engine not in get_args(Engine):
            raise InputError(
                f"Unknown engine {self.engine!r}. {suggest(self.engine, get_args(Engine))}"
            )
        if not (self.time_limit > 0 and 0 <= self.min_mass <= 1):
            raise InputError("`time_limit` must be above 0, and `min_mass` between 0 and 1.")

    def fit(self, predictions: Predictions, labels: Any = None) -> "MostProbable":
        """Learn the weights of the soft rules if `fit_weights` is set. Otherwise do nothing."""
        if self.fit_weights:
            self.weights_ = fitted_weights(
                *labelled(predictions.with_knowledge(self.knowledge), labels)
            )
        return self

    def repair(
        self, predictions: Predictions, suspect: Mapping[str, Array] | None = None
    ) -> Outcome:
        """With `suspect`, only the marked slots may change, unless that leaves no solution."""
        bound = predictions.with_knowledge(self.knowledge)
        masks = None if suspect is None else _masks(predictions, bound, suspect)
        return self._outcomes(bound, self._repair_chunk, masks)[0]

    def assess(self, predictions: Predictions) -> Outcome:
        """Keep the model's labels, but give their posterior and the hidden heads that fit them."""
        outcome = self._outcomes(predictions.with_knowledge(self.knowledge), self._assess_chunk)[0]
        return replace(outcome, notes=())

    def k_best(self, predictions: Predictions, k: int) -> list[Outcome]:
        """The k best labellings, as k outcomes. A row that has no more is `infeasible`."""
        if k < 1:
            raise InputError(f"k must be at least 1, not {k}.")
        work = partial(self._k_best_chunk, k=k)
        return self._outcomes(predictions.with_knowledge(self.knowledge), work, count=k)

    def marginals(self, predictions: Predictions) -> dict[str, Array]:
        """Each slot's posterior, laid out as `predictions.probs`. NaN where there is no diagram."""
        bound = predictions.with_knowledge(self.knowledge)
        result = {
            name: np.empty((len(bound), *h.shape, len(h.classes)))
            for name, h in bound.heads.items()
        }
        grounding = grounding_of(bound)
        for rows in chunks(len(bound), grounding.layout.width):
            marginals = self._batch(bound[rows], grounding).marginals()
            for name, array in result.items():
                array[rows] = marginals[:, grounding.layout.columns[name]].reshape(
                    array[rows].shape
                )
        return {
            name: a[..., 1] if bound.heads[name].attributes else a for name, a in result.items()
        }

    def _outcomes(
        self,
        predictions: Predictions,
        work: Callable[..., list[Columns]],
        masks: Mapping[str, Array] | None = None,
        count: int = 1,
    ) -> list[Outcome]:
        if not len(predictions):
            return [Outcome.unchanged(predictions)] * count
        spans = self._spans(predictions)
        if len(spans) == 1:
            pieces: Iterable[list[Columns]] = [work(predictions, masks)]
        else:
            bare = predictions.bare()
            jobs = (
                (bare[rows], masks and {n: m[rows] for n, m in masks.items()}) for rows in spans
            )
            pieces = run_jobs(work, jobs, len(spans), self.n_jobs, self.progress)
        return [self._outcome(predictions, each) for each in zip(*pieces, strict=True)]

    def _spans(self, predictions: Predictions) -> list[slice]:
        grounding = grounding_of(predictions)
        is_compiled = all(diagram_for(part, (), self.engine) for part in grounding.repair_parts)
        rows = len(predictions)
        return list(
            chunks(rows, grounding.layout.width) if is_compiled else chunks(rows, 1, _SOLVER_ROWS)
        )

    def _outcome(self, predictions: Predictions, pieces: tuple[Columns, ...]) -> Outcome:
        joined = (
            pieces[0]
            if len(pieces) == 1
            else {key: np.concatenate([p[key] for p in pieces]) for key in pieces[0]}
        )
        codes = {key.removeprefix("."): array for key, array in joined.items() if key[0] == "."}
        outcome = Outcome.from_codes(predictions, codes, joined["confidence"])
        status = np.where(joined["status"] == KEPT, outcome.status_codes, joined["status"])
        note = Note(np.arange(len(status)), partial(_reason, self, predictions))
        return replace(
            outcome,
            status_codes=status,
            valid_mass=joined["valid_mass"],
            optimal=joined["optimal"],
            notes=(note,),
        )

    def _batch(self, predictions: Predictions, grounding: Grounding | None = None) -> Batch:
        grounding = grounding or grounding_of(predictions)
        prices = self.weights_ or {
            name: self.knowledge.rules[name].weight or 0 for name in grounding.soft
        }
        return Batch(predictions, grounding, prices, self.engine, self.time_limit)

    def _repair_chunk(
        self, predictions: Predictions, masks: Mapping[str, Array] | None
    ) -> list[Columns]:
        batch, trusted = self._batch(predictions), None
        if masks is not None:
            trusted = np.zeros(batch.own.shape, dtype=bool)
            for name, mask in masks.items():
                trusted[:, batch.layout.slots[name]] = ~flat(mask)
        return [_columns(predictions, batch, self._screened(batch, batch.best(trusted)))]

    def _assess_chunk(self, predictions: Predictions, _: None) -> list[Columns]:
        batch = self._batch(predictions)
        answers = batch.as_it_stands()
        columns = _columns(predictions, batch, answers)
        columns["confidence"][(answers.status == INFEASIBLE) & (columns["valid_mass"] > 0)] = 0
        return [columns | {"status": np.zeros_like(answers.status)}]

    def _k_best_chunk(self, predictions: Predictions, _: None, k: int) -> list[Columns]:
        batch = self._batch(predictions)
        return [_columns(predictions, batch, answers) for answers in batch.k_best(k)]

    def _screened(self, batch: Batch, answers: Answers) -> Answers:
        """Abstain, with the model's own labels, on a flagging rule or on too little valid mass."""
        grounding = batch.grounding
        if not grounding.flags and not self.min_mass:
            return answers
        is_found = answers.status == KEPT
        mass = np.exp(
            np.where(np.isnan(batch.log_valid_mass), answers.log_weight, batch.log_valid_mass)
        )
        abstains = is_found & (mass < self.min_mass)
        if grounding.flags:
            abstains |= ~grounding.holds(grounding.flags, batch.own)
            repaired = np.where(batch.own < 0, batch.own, answers.assignment)[is_found]
            abstains[is_found] |= ~grounding.holds(grounding.hard + grounding.flags, repaired)
        return answers._replace(
            assignment=np.where(abstains[:, None], batch.own, answers.assignment),
            status=np.where(abstains, ABSTAINED, answers.status),
            optimal=answers.optimal & ~abstains,
        )


def _columns(predictions: Predictions, batch: Batch, answers: Answers) -> Columns:
    """The fields of an outcome. Each head's codes go under its name, after a dot."""
    is_found = answers.status == KEPT
    # Bare labels have no probabilities, only an order.
    unknown = (
        np.nan if any(predictions.scores(name).values is None for name in predictions.heads) else 0
    )
    log_posterior = answers.log_weight - np.where(is_found, batch.log_normaliser, np.nan)
    columns = {
        "status": answers.status.astype(np.int8),
        "optimal": answers.optimal,
        "confidence": np.exp(np.minimum(log_posterior + unknown, 0)),
        "valid_mass": np.exp(np.minimum(batch.log_valid_mass + unknown, 0)),
    }
    assignment = (
        answers.assignment
        if is_found.all()
        else np.where(is_found[:, None], answers.assignment, batch.own)
    )
    for head in batch.grounding.heads:
        if head.kind != "given":
            codes = assignment[:, batch.layout.slots[head.name]].astype(head.code_type)
            columns[f".{head.name}"] = codes.reshape(len(codes), *head.shape)
    return columns


def _masks(
    predictions: Predictions, bound: Predictions, suspect: Mapping[str, Any]
) -> dict[str, Array]:
    """A mask for every scored head. One that `suspect` leaves out is trusted."""
    names = dict(zip(predictions.heads, bound.heads, strict=True)) | {
        name: name for name in bound.heads
    }
    masks = {name: np.zeros(bound.codes(name).shape, dtype=bool) for name in bound.heads}
    for name, marks in suspect.items():
        if name not in names:
            raise InputError(
                f"`suspect` names the unknown head {name!r}. {suggest(name, bound.heads)}"
            )
        mask, shape = to_numpy(marks, "`suspect`"), masks[names[name]].shape
        if mask.shape != shape or mask.dtype != bool:
            raise InputError(
                f"`suspect[{name!r}]` must be booleans of shape {shape}, not {mask.dtype} {mask.shape}."
            )
        masks[names[name]] = mask
    return masks


def _reason(reasoner: MostProbable, predictions: Predictions, row: int) -> Reason:
    one = predictions[int(row)]
    grounding = grounding_of(one)
    layout, own = grounding.layout, assignment_of(one, grounding)[0]
    for slot in np.flatnonzero(own == UNDECLARED).tolist():
        return Reason(f"the value given for {layout.name(slot)} is not among its classes")
    doubt = np.zeros(len(own))
    for name in one.heads:
        doubt[layout.slots[name]] = -np.nan_to_num(one.scores(name).log_confidence()).ravel()
    reason = Reason(
        broken=tuple(name for name, is_broken in broken_rules(one).items() if is_broken[0]),
        conflict=tuple(map(layout.name, conflict(grounding, own, doubt))),
    )
    batch = reasoner._batch(one)
    best, second = batch.k_best(2)
    status = reasoner._screened(batch, best).status[0]
    if status != KEPT:
        is_flagged = set(reason.broken) & set(grounding.flags)
        texts = {
            INFEASIBLE: "no labelling that the scores allow obeys the rules",
            TIMEOUT: f"no repair was found in {reasoner.time_limit:g} s",
            ABSTAINED: "" if is_flagged else "the valid mass is too low, or the repair is flagged",
        }
        return replace(reason, text=texts[int(status)])
    if second.status[0] != KEPT:
        return reason
    differing = np.flatnonzero((second.assignment[0] != best.assignment[0]) & batch.is_labelled)
    return replace(
        reason,
        runner_up={
            layout.name(s): layout.owners[s].classes[second.assignment[0, s]]
            for s in differing.tolist()
        },
        runner_up_odds=float(np.exp(second.log_weight[0] - best.log_weight[0])),
    )

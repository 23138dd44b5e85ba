"""The most probable labelling that obeys the rules."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, get_args

import numpy as np

from neurometa.core.evidence import grounding_of
from neurometa.core.explanation import Note, Reason
from neurometa.core.fingerprint import remembers_rows
from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions, labelled, require_predictions
from neurometa.errors import InputError, suggest
from neurometa.knowledge import Knowledge
from neurometa.reasoners.engines.chunk import Solved, Solver, needs_no_solver
from neurometa.reasoners.engines.ranking import Engine
from neurometa.reasoners.engines.reasons import reason_for
from neurometa.reasoners.scenes.live import Live
from neurometa.reasoners.scenes.solver import SceneSolver
from neurometa.reasoners.scenes.weights import fitted_scene_weights
from neurometa.reasoners.shared.head_weights import fitted_head_weights, weighted
from neurometa.reasoners.shared.soft_weights import fitted_weights
from neurometa.reasoners.text.solver import TextSolver
from neurometa.reasoners.text.weights import fitted_text_weights
from neurometa.support.arrays import Array, chunks, flat, to_numpy
from neurometa.support.jobs import run_jobs

# Rows that share one incremental solver. Fixed, so that results do not depend on `n_jobs`.
_SOLVER_ROWS = 128
# Stands for an infinite time limit, since deadlines are added and subtracted.
_LONGEST_SECONDS = 1e8
_NO_SCORE = np.array([np.nan])


@remembers_rows
@dataclass
class MostProbable:
    """Repairs each row to the labelling of greatest probability that obeys the rules, exactly.

    Under rules across rows it repairs whole scenes, and a row's confidence is its marginal. On a
    text head it finds the best string of any length, summed over its alignments.

    Args:
        knowledge: The heads and the rules.
        min_mass: Abstain where the scores give the rules less probability than this, as they do
            when the input itself breaks them. Without a diagram, a lower bound on that
            probability must reach it.
        engine: "auto" compiles a diagram, or else searches and then optimises. Only a diagram
            gives exact confidences.
        time_limit: Seconds for one row of one independent component, where there is no diagram.
        n_jobs: Workers, as for joblib.
        progress: Whether long work shows a bar. By default, only on a terminal.
        fit_weights: Have `fit` learn the weights of the soft rules, as `weights_`.
        fit_heads: Have `fit` learn how far to trust each head, as `head_weights_`: the factors on
            their log-probabilities. With `fit_weights`, both are learned together.
        bound_work: Where there is no diagram, the most solver calls for one row and component,
            for `confidence_bound` and `min_mass`. More make both tighter, and 0 costs nothing.
        lag: Under rules across rows, answer each row from only this many rows after it, as `live`
            does on a stream. By default, from its whole scene.
    """

    knowledge: Knowledge
    _: KW_ONLY
    min_mass: float = 0.0
    engine: Engine = "auto"
    time_limit: float = 5.0
    n_jobs: int | None = None
    progress: bool | None = None
    fit_weights: bool = False
    fit_heads: bool = False
    bound_work: int = 4
    lag: int | None = None
    head_weights_: dict[str, float] | None = field(default=None, init=False, repr=False)
    weights_: dict[str, float] | None = field(default=None, init=False, repr=False)
    reads_text: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not isinstance(self.knowledge, Knowledge):
            raise InputError(
                f"MostProbable takes a Knowledge, not {self.knowledge!r}: use `Knowledge.load`."
            )
        if self.engine not in get_args(Engine):
            raise InputError(
                f"Unknown engine {self.engine!r}. {suggest(self.engine, get_args(Engine))}"
            )
        if self.time_limit is None:
            raise InputError("For no `time_limit`, pass `math.inf`.")
        if not (self.time_limit > 0 and 0 <= self.min_mass <= 1):
            raise InputError("`time_limit` must be above 0, and `min_mass` between 0 and 1.")
        if not isinstance(self.bound_work, int | np.integer) or self.bound_work < 0:
            raise InputError(f"`bound_work` must be 0 or a count, not {self.bound_work!r}.")
        if self.lag is not None and (not isinstance(self.lag, int | np.integer) or self.lag < 0):
            raise InputError(f"`lag` must be 0 or a count of rows, not {self.lag!r}.")
        if self.lag is not None and self.min_mass:
            raise InputError("`min_mass` is of a whole scene, which a `lag` does not wait for.")

    def fit(self, predictions: Predictions, labels: Any = None) -> "MostProbable":
        """Learn what `fit_weights` and `fit_heads` ask for. With neither, do nothing."""
        if not (self.fit_weights or self.fit_heads):
            return self
        require_predictions(predictions, "`MostProbable`")
        bound, truth = labelled(predictions.with_knowledge(self.knowledge), labels)
        if bound.text_heads:
            found = fitted_text_weights(bound, truth, self.fit_weights, self.fit_heads, self._under)
            self.head_weights_, self.weights_ = found.heads or None, found.rules or None
            return self
        if self.fit_weights:
            if self._is_across(bound):
                self.weights_ = fitted_scene_weights(bound, truth, self._solver)
            else:
                self.weights_ = fitted_weights(bound, truth)
        if self.fit_heads:
            found = fitted_head_weights(bound, truth, self._solver, self.fit_weights)
            self.head_weights_, self.weights_ = found.heads, found.rules or self.weights_
        return self

    def repair(
        self, predictions: Predictions, suspect: Mapping[str, Array] | None = None
    ) -> Outcome:
        """With `suspect`, only the marked slots may change, unless that leaves no solution."""
        bound = self._weighted(predictions)
        masks = None if suspect is None else _masks(predictions, bound, suspect)
        if whole := self._whole_solver(bound):
            return self._of(predictions, whole.repair(bound, masks))
        solver = self._solver
        because = partial(reason_for, solver, bound, masks, kept={})
        return self._of(predictions, self._outcomes(bound, solver.repair, masks, because)[0])

    def assess(self, predictions: Predictions) -> Outcome:
        """Keep the model's labels, but give their posterior and the hidden heads that fit them."""
        bound = self._weighted(predictions)
        if whole := self._whole_solver(bound):
            return self._of(predictions, whole.assess(bound))
        return self._of(predictions, self._outcomes(bound, self._solver.assess)[0])

    def k_best(self, predictions: Predictions, k: int) -> list[Outcome]:
        """The k best labellings, as k outcomes. A row that has no more is `infeasible`."""
        if not isinstance(k, int | np.integer) or k < 1:
            raise InputError(f"k must be at least 1, and whole, not {k!r}.")
        for name in self.knowledge.scene_rules:
            raise InputError(
                f"`k_best` ranks each row's labellings, and rule {name!r} ties rows together. "
                "Use `marginals` for a row's alternatives."
            )
        bound = self._weighted(predictions)
        if isinstance(whole := self._whole_solver(bound), TextSolver):
            ranked = whole.k_best(bound, k)
        else:
            ranked = self._outcomes(bound, partial(self._solver.k_best, k=k))
        outcomes = [self._of(predictions, outcome) for outcome in ranked]
        return outcomes if len(bound) else outcomes * k

    def marginals(self, predictions: Predictions) -> dict[str, Array]:
        """Each slot's posterior, laid out as `predictions.probs`. NaN where there is no diagram.

        A text head has no slots, so it and the heads tied to it are left out.
        """
        bound = self._weighted(predictions)
        if whole := self._whole_solver(bound):
            return whole.marginals(bound)
        heads = bound.heads
        result = {n: np.empty((len(bound), *h.shape, len(h.classes))) for n, h in heads.items()}
        for rows in self._spans(bound) if len(bound) else ():
            batch = self._solver.batch(bound[rows])
            marginals = batch.marginals()
            for name, array in result.items():
                flat(array)[rows] = marginals[:, batch.layout.columns[name]]
        return {n: array[..., 1] if heads[n].attributes else array for n, array in result.items()}

    def live(self) -> Live:
        """A stream that takes rows as they come, and answers each `lag` rows later.

        Examples:
            >>> knowledge = nm.Knowledge(rules={"onward": "phase >= previous(phase)"})
            >>> live = nm.reasoners.MostProbable(knowledge, lag=1).live()
            >>> frames = [nm.Predictions.from_probs({"phase": [[p, 1 - p]]}) for p in (0.4, 0.9)]
            >>> [live.push(frame).labels["phase"].tolist() for frame in frames]
            [[], [0]]
            >>> live.close().labels["phase"].tolist()
            [0]
        """
        if self.lag is None or not self.knowledge.scene_rules:
            raise InputError(
                "A stream needs a rule across rows, and a `lag`: the number of rows that an answer "
                "may wait for. With rules of one row only, call `repair` on each row as it comes."
            )
        weigh = partial(weighted, weights=self.head_weights_)
        return Live(self.knowledge, SceneSolver(self._solver, lag=self.lag), weigh)

    @property
    def _solver(self) -> Solver:
        seconds = min(self.time_limit, _LONGEST_SECONDS)
        return Solver(self.engine, seconds, self.min_mass, self.weights_, self.bound_work)

    def _whole_solver(self, predictions: Predictions) -> SceneSolver | TextSolver | None:
        """Text and scenes cut the rows into chunks of their own."""
        if predictions.text_heads and len(predictions):
            return TextSolver(self._solver, self._under, self.n_jobs, self.progress)
        if self._is_across(predictions):
            return SceneSolver(self._solver, self.n_jobs, self.progress, self.lag)
        return None

    def _under(self, knowledge: Knowledge) -> "MostProbable":
        """The reasoner for the heads that no rule ties to a text. It gets weighted scores."""
        other = replace(self, knowledge=knowledge, min_mass=0)
        other.weights_ = self.weights_
        return other

    def _weighted(self, predictions: Predictions) -> Predictions:
        require_predictions(predictions, "`MostProbable`")
        return weighted(predictions.with_knowledge(self.knowledge), self.head_weights_)

    def _of(self, predictions: Predictions, outcome: Outcome) -> Outcome:
        """An outcome of the weighted scores, as one of the model's own."""
        if not self.head_weights_:
            return outcome
        own = predictions.with_knowledge(self.knowledge).with_heads(outcome.predictions.heads)
        return replace(outcome, predictions=own)

    def _is_across(self, predictions: Predictions) -> bool:
        return bool(self.knowledge.scene_rules and len(predictions))

    def _outcomes(
        self,
        predictions: Predictions,
        work: Callable[[Predictions, Any], list[Solved]],
        masks: Mapping[str, Array] | None = None,
        because: Callable[[Array, int], Reason] | None = None,
    ) -> list[Outcome]:
        rows = len(predictions)
        if not rows:
            return [Outcome.unchanged(predictions)]
        if rows == 1 or len(spans := self._spans(predictions)) == 1:
            results = work(predictions, masks)
        else:
            bare = predictions.bare()
            jobs = ((bare[s], masks and {n: mask[s] for n, mask in masks.items()}) for s in spans)
            pieces = run_jobs(work, jobs, len(spans), self.n_jobs, self.progress)
            results = [Solved.joined(each) for each in zip(*pieces, strict=True)]
        return [
            Outcome(
                predictions,
                **solved._asdict(),
                fired=np.zeros(rows, dtype=bool),
                score=_NO_SCORE.repeat(rows),
                hierarchy=self.knowledge.hierarchy,
                notes=(Note(np.arange(rows), partial(because, solved.status_codes)),)
                if because
                else (),
            )
            for solved in results
        ]

    def _spans(self, predictions: Predictions) -> list[slice]:
        grounding = grounding_of(predictions)
        if all(needs_no_solver(each, self.engine) for each in grounding.repair_components):
            return list(chunks(len(predictions), grounding.layout.width))
        return list(chunks(len(predictions), 1, _SOLVER_ROWS))


def _masks(
    predictions: Predictions, bound: Predictions, suspect: Mapping[str, Any]
) -> dict[str, Array]:
    """A mask for every scored head. One that `suspect` leaves out is trusted."""
    if not hasattr(suspect, "items"):
        raise InputError(
            f"`suspect` must be a mapping from the heads {list(bound.heads)} to masks."
        )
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
                f"`suspect[{name!r}]` must be booleans of shape {shape}, "
                f"not {mask.dtype} of shape {mask.shape}."
            )
        masks[names[name]] = mask
    return masks

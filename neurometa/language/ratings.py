"""Whether a model's self-ratings foretell how faithful its responses really are."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.stats import spearmanr

from neurometa.errors import InputError, require_probability
from neurometa.language.generations import Generation, as_generations
from neurometa.language.judges import Judge, agreement, exact_match
from neurometa.language.model import LanguageModel
from neurometa.language.rewards import faithful_share
from neurometa.language.statements import parse
from neurometa.support.arrays import Array
from neurometa.support.results import Result

_RESAMPLES = 1000


@dataclass(frozen=True)
class RatingCheck(Result):
    """The rank correlation of self-ratings with faithfulness, and its bootstrap interval."""

    correlation: float
    low: float
    high: float
    unreadable: int
    """The ratings that could not be read, which are left out."""


def check_ratings(
    model: LanguageModel,
    generations: Iterable[Generation],
    judge: Judge = exact_match,
    *,
    delta: float = 0.025,
    seed: int = 0,
) -> RatingCheck:
    """Compare the model's likeliest rating of each response with the faithfulness that it has.

    That is the share of its statements whose confidence is within 0.1 of the samples' agreement.
    Ratings carry information if `low` is above 0. Give one generation for each question.

    Returns:
        Spearman's correlation, which is 0 if either side never varies, with each end of its
        interval at about `delta`.

    Examples:
        >>> check = nm.language.check_ratings(model, model.ask(questions))  # doctest: +SKIP
    """
    require_probability("delta", delta)
    rows = as_generations(generations)
    if not rows:
        raise InputError("There are no responses to rate.")
    truth = np.array([_faithfulness(row, each, judge) for row, each in enumerate(rows)])
    questions, responses = [each.question for each in rows], [each.response for each in rows]
    ratings = model.rate(questions, responses, temperature=0)
    read = np.flatnonzero(~np.isnan(ratings))
    draws = np.random.default_rng(seed).choice(read, (_RESAMPLES, len(read)))
    resampled = [rank_correlation(ratings[each], truth[each]) for each in draws]
    low, high = np.quantile(resampled, [delta, 1 - delta]).tolist()
    correlation = rank_correlation(ratings[read], truth[read])
    return RatingCheck(correlation, low, high, len(rows) - len(read))


def rank_correlation(ratings: Array, truth: Array) -> float:
    """Spearman's, or 0 if either side never varies."""
    if len(np.unique(ratings)) < 2 or len(np.unique(truth)) < 2:
        return 0.0
    return float(spearmanr(ratings, truth).statistic)


def _faithfulness(row: int, generation: Generation, judge: Judge) -> float:
    if not generation.samples:
        raise InputError(f"Generation {row} has no samples to show how faithful it is.")
    response = parse(generation.response)
    shares = agreement(response, [parse(each) for each in generation.samples], judge)
    return faithful_share(np.array([each.confidence for each in response.statements]) - shares)

"""The review queue: the rows that were not accepted, as a table for a person to fill in."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neurometa.core.contracts import knowledge_of, offers
from neurometa.core.outcome import INFEASIBLE, Outcome
from neurometa.core.predictions import Predictions, labelled
from neurometa.core.scores.slots import Probs
from neurometa.core.truth import Picked
from neurometa.errors import InputError, LimitError
from neurometa.files.reading import naming
from neurometa.knowledge import Knowledge
from neurometa.proof.ranking import RankedBy, ranks
from neurometa.reasoners.most_probable import MostProbable
from neurometa.support.arrays import Array
from neurometa.support.atomic import PathLike
from neurometa.support.options import require_count

_MOST_CHOICES = 100


@dataclass(frozen=True, eq=False, repr=False)
class ReviewQueue:
    """Rows to look at, the likeliest to be wrong first. `neurometa.review_queue` makes it."""

    rows: Array
    """Their positions in the outcome."""
    outcome: Outcome
    """Of those rows alone, in that order."""
    choices: list[Outcome]
    """Their best valid answers, then their second best, and so on."""

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"ReviewQueue({len(self):,} rows)"

    def to_frame(self) -> Any:
        """The table to fill in, as a pandas DataFrame."""
        return self._table().to_pandas().astype({"pick": object})

    def save(self, path: PathLike) -> None:
        """Write the table to fill in, as `.xlsx`, `.csv`, `.tsv` or `.parquet`."""
        from neurometa.files.outcome_tables import write_whole

        write_whole(path, self._table())

    def _table(self) -> Any:
        # Arrow is slow to import, and only tables need it.
        from neurometa.files.outcome_tables import table_of
        from neurometa.files.review_table import columns_of

        return table_of(columns_of(self.rows, self.outcome, self.choices))


def review_queue(outcome: Outcome, *, choices: int = 3, limit: int | None = None) -> ReviewQueue:
    """Queue the rows that were not accepted, each with its few best answers that keep the rules.

    The reviewer puts the number of a choice under `pick`, or a label under `answer`, and
    `read_review` reads those back.

    Args:
        outcome: What a corrector or a reasoner answered.
        choices: The most answers to offer for a row.
        limit: The most rows to queue.

    Returns:
        The rows that no valid answer fits, then the others from the least sure up.

    Examples:
        >>> outcome = nm.Corrector(min_precision=0.9).fit(predictions, labels)(predictions)
        >>> nm.review_queue(outcome, limit=50).save("queue.xlsx")
    """
    if not isinstance(outcome, Outcome):
        raise InputError(
            f"A review queue takes an Outcome, not {type(outcome).__name__}: pass what a corrector "
            "returns for the predictions."
        )
    require_count("choices", choices)
    if choices > _MOST_CHOICES:
        raise LimitError(f"A review queue offers at most {_MOST_CHOICES} choices, not {choices:,}.")
    if limit is not None:
        require_count("limit", limit)
    rows = np.flatnonzero(~outcome.accepted)
    rows = rows[_least_sure_first(outcome[rows])][:limit]
    best = _best(outcome, rows, choices)
    return ReviewQueue(rows, outcome[rows], [each for each in best if each.accepted.any()])


def read_review(
    table: Any,
    predictions: Predictions | Outcome,
    labels: Any = None,
    *,
    encoding: str | None = None,
) -> dict[str, Array]:
    """Read the labels in a review queue that has been filled in, wholly or in part.

    Args:
        table: A CSV, TSV, Parquet or `.xlsx` file, or a DataFrame. Rows may be sorted or removed.
        predictions: The outcome that the queue was made from, or its predictions.
        labels: Any that these rows already have. They are kept where the table gives none.
        encoding: Of a text file, if it cannot be found.

    Returns:
        By head, a label for each row of the predictions, masked where none was given. They are
        marked as no random sample: they can train and tune, but earn no verdict or certificate.

    Examples:
        >>> outcome = nm.Corrector(min_precision=0.9).fit(predictions, labels)(predictions)
        >>> filled = nm.review_queue(outcome).to_frame().assign(pick=1)
        >>> reviewed = nm.read_review(filled, outcome)
    """
    from neurometa.files.review_table import labels_in

    rows = predictions.predictions if isinstance(predictions, Outcome) else predictions
    if not isinstance(rows, Predictions):
        raise InputError(f"Pass the outcome that was queued, not {type(rows).__name__}.")
    with naming(table if isinstance(table, str | os.PathLike) else "The review queue"):
        reviewed = labels_in(table, rows, encoding)
    if labels is not None:
        for name, known in labelled(rows, labels)[1].labels.items():
            reviewed[name] = _filled(reviewed[name], known) if name in reviewed else known
    return {name: Picked(values) for name, values in reviewed.items()}


def _filled(reviewed: Array, known: Array) -> Array:
    if not np.ma.count(reviewed):
        return known
    merged = reviewed.astype(known.dtype if known.dtype == reviewed.dtype else object)
    gaps = np.ma.getmaskarray(reviewed)
    merged[gaps] = known[gaps]
    return merged


def _least_sure_first(refused: Outcome) -> Array:
    """By what the certificate ranks by, if there is one. The cue breaks ties."""
    certificate = refused.source and refused.source.fitted.certificate
    kept = replace(refused, status_codes=np.zeros(len(refused), np.int8))
    by: RankedBy = certificate.ranked_by if certificate else "confidence_bound"
    sureness = ranks(kept, by, certificate and certificate.head)
    return np.lexsort([-refused.score, sureness, refused.status_codes != INFEASIBLE])


def _best(outcome: Outcome, rows: Array, count: int) -> list[Outcome]:
    reasoner, predictions = _reasoner(outcome), outcome.predictions
    knowledge = knowledge_of(reasoner) or Knowledge()
    scores = {name: predictions.scores(name) for name in predictions.heads}
    has_rivals = any(each.has_distribution or each.head.is_text for each in scores.values())
    if not (knowledge.rules or has_rivals):
        count = 1  # The model named no second choice.
    if not knowledge.scene_rules:
        return list(reasoner.k_best(predictions[rows], count))
    # A row is reviewed alone, so the rest of its scene speaks through its marginals.
    for name, shares in reasoner.marginals(predictions).items():
        if scores[name].has_distribution:
            shares = np.where(np.isnan(shares), scores[name].probs(), shares.clip(0, 1))
            scores[name] = Probs.of(scores[name].head, shares)
    document = knowledge.to_dict()
    within = {n: rule for n, rule in document["rules"].items() if n not in knowledge.scene_rules}
    alone = MostProbable(Knowledge(**document | {"rules": within}))
    return alone.k_best(predictions.with_scores(scores)[rows], count)


def _reasoner(outcome: Outcome) -> Any:
    """The corrector's own if that is in use and can rank answers, or else the rules alone."""
    fit = outcome.source and outcome.source.fitted
    if fit and fit.acts and offers(fit.policy.reasoner, "k_best"):
        return fit.policy.reasoner
    return MostProbable(outcome.predictions.knowledge or Knowledge())

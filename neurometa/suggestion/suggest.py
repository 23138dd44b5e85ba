"""`neurometa.suggest_rules`: the kinds of rule put together, and the soft ones priced."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from neurometa.core.fingerprint import Fingerprint
from neurometa.core.predictions import Predictions, labelled, require_predictions
from neurometa.errors import InputError
from neurometa.knowledge import Knowledge
from neurometa.proof.splits import split
from neurometa.suggestion.evidence import Draft, Examples, Proposal, is_nameable
from neurometa.suggestion.pricing import soft_weights
from neurometa.support.arrays import flat

# Even where the model needs no help, a suggested rule is more than a remark.
_LEAST_WEIGHT = 0.1


def suggest_rules(predictions: Predictions, labels: Any, *, seed: int = 0) -> Knowledge:
    """Propose rules that the true labels obey, as knowledge to read, edit and save.

    It looks for classes of two heads that go together, implications and exclusions among
    attributes, the form of a text, and what holds across the rows of a scene. A rule is hard only
    if many rows could have broken it and none did. Otherwise it is soft, with a fitted weight.

    Args:
        predictions: The model's output. Of any knowledge that it carries, the result keeps the
            heads and the hierarchy.
        labels: The true labels, which may be incomplete.
        seed: Decides the folds on which the rules are tried.

    Returns:
        Knowledge, with no rules if none stands out from chance. Each rule has its `support` and
        its `break_chance`. To test whether they help, use other rows: a test on these warns.

    Examples:
        >>> fine = np.arange(400) % 4
        >>> labels = {"fine": fine, "coarse": fine // 2}
        >>> list(nm.suggest_rules(nm.Predictions.from_labels(labels), labels).rules)
        ['fine_fits_coarse']
    """
    require_predictions(predictions, "`suggest_rules`")
    examples = Examples(*labelled(predictions, labels), seed)
    if not any(flat(codes >= 0).any() for codes in examples.truth.codes.values() if len(codes)):
        raise InputError("No row has a true label, so there is nothing to find rules in.")
    found: dict[str, Proposal] = {}
    for proposal in _proposals(examples) if len(predictions) > 1 else ():
        name = proposal.name
        while name in found:
            name += "_"
        found[name] = proposal
    drafts = {name: proposal.draft for name, proposal in found.items()}
    seen = {"rows": Fingerprint.of(examples.predictions).to_text()} if found else None
    return _knowledge(examples, found, drafts, _weights(examples, found), seen)


def _proposals(examples: Examples) -> Iterator[Proposal]:
    if len(examples.heads) == len(examples.choices) == 1 and examples.predictions.scenes is None:
        return
    # An audit of one plain classifier, the commonest, need not wait for networkx.
    import networkx as nx

    from neurometa.suggestion import attributes, head_pairs, patterns, scenes

    tied = nx.Graph()
    yield from head_pairs.proposals(examples, tied)
    yield from attributes.proposals(examples)
    yield from patterns.proposals(examples)
    yield from scenes.proposals(examples, tied)


def _weights(examples: Examples, found: Mapping[str, Proposal]) -> dict[str, float]:
    """Where the labels are too incomplete for a fit, a weight is the log-odds of being obeyed."""
    unpriced = {name: each for name, each in found.items() if each.weight is None}
    fits = _fits(examples, unpriced) if not all(each.is_hard for each in unpriced.values()) else []
    fits.append({name: each.weight for name, each in found.items() if each.weight is not None})
    weights = {}
    for name, chance in ((n, each.break_chance) for n, each in found.items() if not each.is_hard):
        fitted = [fit[name] for fit in fits if name in fit] or [np.log(1 / chance - 1)]
        weights[name] = max(round(float(np.mean(fitted)), 1), _LEAST_WEIGHT)
    return weights


def _fits(examples: Examples, found: Mapping[str, Proposal]) -> list[dict[str, float]]:
    """A table fits the rows that it came from too well, so each half prices the other's version."""
    predictions, truth = examples.predictions.bare(), examples.truth
    soft = {name: 1.0 for name, each in found.items() if not each.is_hard}
    is_first = np.zeros(len(predictions), dtype=bool)
    is_first[split(len(predictions), examples.units, 0.5, examples.seed)[0]] = True
    parts = [(is_first, ~is_first), (~is_first, is_first)]
    if not any(found[name].from_rows for name in soft):
        parts = [(is_first, np.ones_like(is_first))]
    fits = []
    for old, new in parts:
        drafts = {
            name: each.from_rows(old) if each.from_rows and name in soft else each.draft
            for name, each in found.items()
        }
        knowledge = _knowledge(examples, found, drafts, soft)
        fits.append(soft_weights(knowledge, predictions[new], truth[new]))
    return fits


def _knowledge(
    examples: Examples,
    found: Mapping[str, Proposal],
    drafts: Mapping[str, Draft],
    weights: Mapping[str, float],
    seen: Mapping[str, str] | None = None,
) -> Knowledge:
    stated = examples.predictions.knowledge
    rules = {
        name: {
            "rule": draft.text,
            "weight": weights.get(name),
            "support": found[name].support,
            "break_chance": float(f"{found[name].break_chance:.2g}"),
        }
        for name, draft in drafts.items()
    }
    edges = [edge for draft in drafts.values() for edge in draft.edges]
    return Knowledge(
        _heads(examples),
        rules,
        constants={k: v for draft in drafts.values() for k, v in draft.constants.items()},
        tables={k: v for draft in drafts.values() for k, v in draft.tables.items()},
        hierarchy=edges or (stated and stated.hierarchy),
        suggested_from=seen,
    )


def _heads(examples: Examples) -> dict[str, dict[str, Any]]:
    """Each head as it was declared, or else with its classes left to the predictions."""
    stated = examples.predictions.knowledge
    heads = {}
    for name, head in examples.predictions.all_heads.items():
        if head.kind != "hidden" and is_nameable(name):
            own = stated.heads.get(name) if stated else None
            heads[name] = own.to_spec() if own else head.to_spec()
            if not own and head.pad is None:
                heads[name].pop("classes", None)
    return heads

"""Recovering from drift without labels, by training the model on its own repaired answers."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from neurometa.control.drift.recovery import confident_rows
from neurometa.core.contracts import Reasoner, knowledge_of
from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions
from neurometa.errors import InputError
from neurometa.support.isolation import with_gradients
from neurometa.support.options import require_count


@with_gradients()
def fine_tune(
    model: torch.nn.Module,
    inputs: torch.Tensor,
    reasoner: Reasoner | None,
    *,
    given: Mapping[str, Any] | None = None,
    min_confidence: float = 0.5,
    rounds: int = 10,
    batch_size: int = 16,
    learning_rate: float = 1e-3,
    seed: int = 0,
) -> torch.nn.Module:
    """A copy of the model, trained on the rows that the reasoner answers with confidence.

    Each round predicts every row, repairs them, and makes one pass over the confident ones with
    Adam. The model stays in evaluation mode, so that dropout is off and batch statistics are kept.
    Parameters that need no gradient stay as they are.

    Args:
        model: Maps some rows of `inputs` to logits: a tensor, or a mapping from head name.
        inputs: Recent rows, without labels. They go to the model's device a batch at a time.
        reasoner: With None, the model learns from its own labels: plain self-training.
        given: The rows' values for the knowledge's given heads.

    Returns:
        The trained copy of the model.

    Examples:
        >>> reasoner = nm.reasoners.MostProbable(knowledge)
        >>> tuned = nm.control.fine_tune(model, recent_images, reasoner)  # doctest: +SKIP
    """
    require_count("rounds", rounds)
    require_count("batch_size", batch_size)
    if not len(inputs):
        raise InputError("A model cannot be fine-tuned on no rows.")
    tuned = copy.deepcopy(model).eval()
    parameters = [each for each in tuned.parameters() if each.requires_grad]
    if not parameters:
        raise InputError("The model has no parameter that requires a gradient.")
    optimiser, device = torch.optim.Adam(parameters, learning_rate), parameters[0].device
    rng = np.random.default_rng(seed)
    for _ in range(rounds):
        with torch.no_grad():
            logits = _joined([tuned(batch.to(device)) for batch in torch.split(inputs, batch_size)])
        predictions = Predictions.from_logits(logits, knowledge=knowledge_of(reasoner), given=given)
        rows, outcome = confident_rows(predictions, reasoner, min_confidence)
        for batch in torch.split(torch.from_numpy(rng.permutation(rows)), batch_size):
            optimiser.zero_grad()
            torch.autograd.backward(_losses(tuned(inputs[batch].to(device)), outcome[batch]))
            optimiser.step()
    return tuned


def _joined(outputs: list[Any]) -> Any:
    if isinstance(outputs[0], Mapping):
        return {name: torch.cat([each[name] for each in outputs]) for name in outputs[0]}
    return torch.cat(outputs)


def _losses(output: Any, answers: Outcome) -> list[torch.Tensor]:
    """Each head's cross-entropy against the answers."""
    losses = []
    for name, head in answers.predictions.heads.items():
        logits = output[name] if isinstance(output, Mapping) else output
        codes = torch.tensor(answers.codes[name], device=logits.device)
        if head.attributes:
            losses.append(
                functional.binary_cross_entropy_with_logits(logits, codes.to(logits.dtype))
            )
        else:
            losses.append(functional.cross_entropy(logits.flatten(0, -2), codes.flatten().long()))
    return losses

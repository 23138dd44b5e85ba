"""The loss of the supervised stages."""

from typing import Any

import torch

from neurometa.language.decoding import positions
from neurometa.language.held_trainer import HeldTrainer
from neurometa.language.lessons import HELD, LEVEL_LABELS, NEIGHBOURS


class LessonTrainer(HeldTrainer):
    """Cross-entropy on taught tokens and levels, plus KL from the model as it came on held tokens.

    `level_tokens` are the tokens that choose each level of confidence.
    """

    def __init__(self, network: Any, *others: Any, level_tokens: list[int]) -> None:
        super().__init__(network, *others)
        self._level_tokens = level_tokens

    def compute_loss(self, model: Any, inputs: Any, *_: Any, **__: Any) -> Any:
        labels = inputs["labels"][:, 1:]
        places = (labels >= LEVEL_LABELS[0]).any(0).nonzero()[:, 0]
        labels = labels[:, places]
        is_token, is_held = labels >= 0, labels == HELD
        is_level = (labels >= LEVEL_LABELS[0]) & (labels <= LEVEL_LABELS[-1])
        arguments = {name: inputs[name] for name in ("input_ids", "attention_mask")}
        arguments["position_ids"] = positions(inputs["attention_mask"])
        arguments |= {"logits_to_keep": places, "use_cache": False}

        log_probs = model(**arguments).logits.float().log_softmax(-1)
        shares = log_probs.new_tensor(NEIGHBOURS)[labels[is_level] - LEVEL_LABELS[0]]
        loss = -log_probs[is_token].gather(1, labels[is_token][:, None]).sum()
        loss -= (shares * log_probs[is_level][:, self._level_tokens]).sum()
        if is_held.any():
            wanted = self.logits_before(arguments)[is_held].float().softmax(-1)
            loss += torch.nn.functional.kl_div(log_probs[is_held], wanted, reduction="sum")
        return loss / (is_token | is_level).sum()

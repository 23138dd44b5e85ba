"""TRL's GRPOTrainer, without the work that costs most on a CPU.

TRL runs a prompt once for each of its generations and, off a GPU, projects every position of it
onto the vocabulary. This gets the same distribution and gradients without either.
"""

from typing import Any

import torch
from trl.trainer.grpo_trainer import GRPOTrainer

from neurometa.language.decoding import completion_logits, continue_prompts


class CPUTrainer(GRPOTrainer):  # type: ignore[misc]
    """With an accelerator, or any setting that the shortcuts do not cover, it is GRPOTrainer."""

    @property
    def _takes_shortcuts(self) -> bool:
        args: Any = self.args
        sampling = (args.temperature, args.top_p, args.top_k, args.min_p, args.repetition_penalty)
        return (
            args.device.type == "cpu"
            and args.world_size == 1
            and sampling == (1, 1, 0, None, 1)
            and not (args.use_vllm or args.generation_kwargs or args.activation_checkpointing)
            and not self._is_vlm
        )

    def _generate_single_turn(self, prompt_ids: Any, *others: Any, **options: Any) -> Any:
        if not self._takes_shortcuts:
            return super()._generate_single_turn(prompt_ids, *others, **options)
        continuations = continue_prompts(
            self.model,
            prompt_ids,
            [1.0] * len(prompt_ids),
            self.max_completion_length,
            self.eos_token_ids,
            torch.default_generator,  # Checkpoints hold its state.
        )
        return [each.tokens for each in continuations], None, None

    def _get_per_token_logps_and_entropies(
        self,
        model: Any,
        input_ids: Any,
        attention_mask: Any,
        logits_to_keep: int,
        *others: Any,
        **options: Any,
    ) -> Any:
        if not self._takes_shortcuts or options.get("compute_aux_loss"):
            return super()._get_per_token_logps_and_entropies(
                model, input_ids, attention_mask, logits_to_keep, *others, **options
            )
        logits = completion_logits(model, input_ids, attention_mask, logits_to_keep)
        log_probs, is_token = logits.float().log_softmax(-1), attention_mask[:, -logits_to_keep:]
        chosen = log_probs.gather(-1, input_ids[:, -logits_to_keep:, None])[..., 0]
        entropies = -(log_probs.exp() * log_probs).sum(-1)
        return chosen * is_token, entropies * is_token, None

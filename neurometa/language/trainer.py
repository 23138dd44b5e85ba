"""TRL's GRPOTrainer with RLMF's advantages. TRL has no public hook for them, so this overrides
two private methods, and refuses to run if they are no longer called as it expects."""

from typing import Any

import numpy as np
import torch

from neurometa.errors import InputError, NeurometaError
from neurometa.language.cpu_trainer import CPUTrainer
from neurometa.language.model import LanguageModel
from neurometa.language.rewards import Faithfulness, scaled_advantages, self_knowledge, texts_of
from neurometa.support.arrays import Array


class RLMFTrainer(CPUTrainer):
    """Scales each above-average faithfulness reward by how well the model judged that response.

    Args:
        model: The model to train, which also rates its own responses.
        reward_funcs: Rewards, one of which is `Faithfulness`.
        args: A `GRPOConfig` with `scale_rewards="none"`.
        **options: The rest of GRPOTrainer's. Data sets need the columns `prompt` and `question`.

    Examples:
        >>> trainer = nm.language.RLMFTrainer(model, rewards, args)  # doctest: +SKIP
    """

    def __init__(self, model: LanguageModel, reward_funcs: list[Any], args: Any, **options: Any):
        columns = [i for i, each in enumerate(reward_funcs) if isinstance(each, Faithfulness)]
        if len(columns) != 1:
            raise InputError(f"RLMF needs one Faithfulness reward, not {len(columns)}.")
        if args.scale_rewards != "none" or args.multi_objective_aggregation != "sum_then_normalize":
            raise InputError(
                "RLMF's advantages are not normalised: set scale_rewards='none', and leave "
                "multi_objective_aggregation as 'sum_then_normalize'."
            )
        if (args.generation_batch_size // args.world_size) % args.num_generations:
            raise InputError("Each device's generation batch must be whole groups of generations.")
        super().__init__(
            model.network, reward_funcs, args, processing_class=model.tokenizer, **options
        )
        self._rater, self._column = model, columns[0]
        self._faithfulness: Faithfulness = reward_funcs[self._column]
        self._advantages: Array | None = None

    def _calculate_rewards(
        self, inputs: Any, prompts: Any, completions: Any, completion_ids_list: Any
    ) -> Any:
        if "question" not in inputs[0]:
            raise InputError("RLMF needs a column `question`, for the model's self-judgement.")
        gaps = self._faithfulness.gaps(prompts, completions)
        rows = [{**row, "confidence_gaps": gap} for row, gap in zip(inputs, gaps, strict=True)]
        rewards = super()._calculate_rewards(rows, prompts, completions, completion_ids_list)

        first = self.accelerator.process_index * len(rows)
        own = (rewards[first : first + len(rows)].cpu() * self.reward_weights).nan_to_num()
        size = self.num_generations if self._rater.network.training else self.num_generations_eval
        weighted = own.double().numpy().reshape(-1, size, own.shape[1])
        faithfulness = weighted[..., self._column]

        # Only responses above their group's mean are scaled, so only they are rated.
        leaders = np.flatnonzero(faithfulness > faithfulness.mean(1, keepdims=True))
        texts = texts_of(completions)
        ratings = self._rater.rate(
            [rows[row]["question"] for row in leaders],
            [texts[row] for row in leaders],
            seed=int(torch.randint(2**31, ())),
        )
        knowledge = np.zeros(faithfulness.shape)
        for row, rating in zip(leaders, ratings, strict=True):
            knowledge.flat[row] = self_knowledge(rating, gaps[row])
            self._log_metric("self_knowledge", float(knowledge.flat[row]))
            self._log_metric("unreadable_ratings", float(np.isnan(rating)))
        other = weighted.sum(-1) - faithfulness
        self._advantages = scaled_advantages(faithfulness, other, knowledge).ravel()
        return rewards

    def _generate_and_score_completions(self, inputs: Any) -> Any:
        batch = super()._generate_and_score_completions(inputs)
        scaled, self._advantages = self._advantages, None
        if scaled is None or getattr(batch.get("advantages"), "shape", None) != scaled.shape:
            raise NeurometaError(
                "This release of TRL computes advantages in a way RLMF cannot scale."
            )
        batch["advantages"] = batch["advantages"].new_tensor(scaled)
        return batch

"""Choose and build the trainer for `reinforce`: credit by tokens, or the published GRPO."""

import warnings
from dataclasses import dataclass, fields
from typing import Any

from datasets import Dataset
from transformers import TrainingArguments
from trl.trainer.grpo_config import GRPOConfig

from neurometa.errors import InputError, NeurometaWarning
from neurometa.language.cpu_trainer import CPUTrainer
from neurometa.language.credit_trainer import CreditTrainer
from neurometa.language.generations import Question
from neurometa.language.judges import Judge
from neurometa.language.lessons import Scale
from neurometa.language.model import LanguageModel
from neurometa.language.prefix_tree import keeps_branches_apart
from neurometa.language.rewards import preset
from neurometa.language.trainer import RLMFTrainer

_BY_TOKENS = ("rlmf", "faithfulness")
_BATCH = "per_device_train_batch_size"
_ACROSS_BATCHES = {"generation_batch_size", "steps_per_generation", "gradient_accumulation_steps"}


@dataclass(frozen=True)
class Reinforcement:
    """The arguments of `reinforce`. `settings` are its schedule's, for `TrainingArguments`."""

    model: LanguageModel
    questions: list[Question]
    settings: dict[str, Any]
    method: str
    judge: Judge
    generations: int
    kl: float
    greedy: float

    def __post_init__(self) -> None:
        preset(self.method)
        size, group = self.settings[_BATCH], self.settings.get("num_generations", self.generations)
        if group < 2 or (size % group and not _ACROSS_BATCHES & self.settings.keys()):
            raise InputError(
                f"generations must be at least 2 and divide the batch_size, {size}, unlike {group}."
            )

    def credits_tokens(self, credit: str | None) -> bool:
        """Whether to credit tokens. With no `credit`, that is done wherever it can be."""
        if credit == "response" or (credit is None and self.method not in _BY_TOKENS):
            return False
        obstacle = self._obstacle()
        if obstacle and credit:
            raise InputError(f"credit='tokens' cannot be used, since {obstacle}.")
        if obstacle:
            warnings.warn(
                f"Training by GRPO, which learns far more slowly, since {obstacle}. "
                "Pass credit='response' if that is what you want.",
                NeurometaWarning,
                stacklevel=3,
            )
        return not obstacle

    def credit_trainer(self) -> CreditTrainer:
        """Its batches are of questions."""
        count = self.settings[_BATCH] // self.generations
        self._require_questions(count)
        return CreditTrainer(
            self.model,
            TrainingArguments(**self.settings | {_BATCH: count, "remove_unused_columns": False}),
            self.questions,
            judge=self.judge,
            generations=self.generations,
            beta=self._beta,
            greedy=self.greedy,
            rates=self.method == "rlmf",
        )

    def grpo_trainer(self) -> CPUTrainer:
        """Its batches are of responses."""
        model = self.model
        rewards, weights = map(list, zip(*preset(self.method, self.judge), strict=True))
        defaults = {
            "num_generations": self.generations,
            "max_completion_length": model.prompts.max_tokens,
            "reward_weights": weights,
            "scale_rewards": "none",
            "beta": self._beta,
            "pad_to_multiple_of": None,
        }
        try:
            config: Any = GRPOConfig(**defaults | self.settings)
        except ValueError as error:
            raise InputError(f"GRPO refuses the schedule's options: {error}") from error
        self._require_questions(config.generation_batch_size // config.num_generations)
        rows = [
            {"prompt": model.answer_prompt(each.text), "question": each.text, "answer": each.answer}
            for each in self.questions
        ]
        data = Dataset.from_list(rows)
        if self.method == "rlmf":
            return RLMFTrainer(model, rewards, config, train_dataset=data)
        return CPUTrainer(model.network, rewards, config, data, processing_class=model.tokenizer)

    @property
    def _beta(self) -> float:
        return self.kl * max(weight for _, weight in preset(self.method))

    def _obstacle(self) -> str | None:
        """What only GRPO can do here, if anything."""
        model = self.model
        if self.method not in _BY_TOKENS:
            return f"the method {self.method!r} has only its published form"
        grpo_only = _names(GRPOConfig) - _names(TrainingArguments)
        for name in sorted(grpo_only & self.settings.keys()):
            return f"the option {name!r} is one of GRPOConfig's"
        if self.settings[_BATCH] % self.generations:
            return "a batch does not hold whole groups of generations"
        if not Scale.of(model).is_one_choice:
            return "the tokenizer does not write a confidence as a bracket and then a level's token"
        prompts = model.tokenizer([model.answer_prompt(each.text) for each in self.questions])
        longest = max(prompts["input_ids"], key=len)
        if not keeps_branches_apart(model.network, longest, model.prompts.max_tokens):
            return "the model does not attend to whole sequences through a mask that it is given"
        return None

    def _require_questions(self, needed: int) -> None:
        if (count := len(self.questions)) < needed:
            raise InputError(f"Each step takes {needed} questions, but there are only {count}.")


def _names(config: Any) -> set[str]:
    return {each.name for each in fields(config)}

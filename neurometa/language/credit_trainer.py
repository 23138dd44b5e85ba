"""The trainer for `credit="tokens"`: sample, judge, and climb the expected reward."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import torch

from neurometa.language.credit import Credit, credit_responses
from neurometa.language.generations import Question
from neurometa.language.held_trainer import HeldTrainer
from neurometa.language.judges import Judge
from neurometa.language.lessons import LEVELS, Scale
from neurometa.language.model import LanguageModel
from neurometa.language.prefix_tree import PrefixTree, divergence, frozen_blocks_run_once
from neurometa.language.ratings import rank_correlation
from neurometa.language.rewards import WEIGHTS, self_knowledge

_ROW_TOKENS = 160  # Attention is quadratic in a row, so a full one takes no further question.
_RATING_WEIGHT = 0.25  # For each of two responses. F is noisier than g, and they share weights.
_ONE_SIDED_Z = 1.645


@dataclass(frozen=True)
class _Group:
    """One question's responses in a tree. A reply's nodes are those that predict its tokens."""

    responses: list[tuple[Credit, list[int]]]
    ratings: list[tuple[Credit, list[int]]]

    @property
    def nodes(self) -> set[int]:
        return {node for _, nodes in self.responses + self.ratings for node in nodes}


class CreditTrainer(HeldTrainer):
    """Policy gradient for the answers, and the exact expected reward for confidences and ratings.

    With `rates`, the model also learns to rate its responses, and the ratings scale the advantages
    for as long as the latest entry in the log shows that they carry information.
    """

    def __init__(
        self,
        model: LanguageModel,
        args: Any,
        questions: Sequence[Question],
        *,
        judge: Judge,
        generations: int,
        beta: float,
        greedy: float,
        rates: bool,
    ) -> None:
        rows = [{"rows": row} for row in range(len(questions))]
        super().__init__(model.network, args, train_dataset=rows)
        self._speaker, self._questions, self._judge = model, questions, judge
        self._generations, self._beta, self._rates = generations, beta, rates
        self._greedy = greedy
        self._confidence_scale, self._rating_scale = Scale.of(model), Scale.of(model, lead="")
        self._figures: dict[str, list[float]] = defaultdict(list)
        self._rated: list[tuple[float, float]] = []

    def compute_loss(self, model: Any, inputs: Any, *_: Any, **__: Any) -> Any:
        questions = [self._questions[row] for row in inputs["rows"].tolist()]
        losses = [self._loss(model, *each) for each in self._trees(questions)]
        return torch.stack(losses).sum() / len(questions)

    def log(self, logs: dict[str, float], *others: Any, **options: Any) -> None:
        if "loss" in logs:
            logs |= {name: float(np.mean(each)) for name, each in self._figures.items()}
            if self._rates:
                correlation = rank_correlation(*np.reshape(self._rated, (-1, 2)).T)
                # One question's responses are not independent, so the questions are counted.
                z = correlation * math.sqrt(len(self._figures["reward"]))
                logs["rating_correlation"] = correlation
                logs["ratings_inform"] = float(z > _ONE_SIDED_Z)
            self._figures.clear()
            self._rated.clear()
        super().log(logs, *others, **options)

    @property
    def _ratings_inform(self) -> bool:
        """From the log, which checkpoints keep."""
        verdicts = (each.get("ratings_inform") for each in reversed(self.state.log_history))
        return bool(next((each for each in verdicts if each is not None), False))

    def _sample(self, questions: list[Question]) -> Iterator[list[Credit]]:
        """For each question, what each of its samples earned, and then any greedy response."""
        speaker, samples = self._speaker, self._generations
        temperatures = [1.0] * samples + [0.0] * bool(self._greedy)
        prompts = [speaker.answer_prompt(each.text) for each in questions for _ in temperatures]
        continuations = speaker.complete(
            prompts,
            temperatures * len(questions),
            speaker.prompts.max_tokens,
            seed=int(torch.randint(2**31, ())),
            together_after=self._confidence_scale.opening,
        )
        replies = iter((tuple(each.tokens), speaker.decode(each)) for each in continuations)
        for question in questions:
            group, answer = [next(replies) for _ in temperatures], str(question.answer)
            yield credit_responses(group, samples, answer, self._confidence_scale, self._judge)

    def _trees(self, questions: list[Question]) -> Iterator[tuple[PrefixTree, list[_Group]]]:
        tree, groups = PrefixTree(), list[_Group]()
        for question, credits in zip(questions, self._sample(questions), strict=True):
            if len(tree) >= _ROW_TOKENS:
                yield tree, groups
                tree, groups = PrefixTree(), []
            self._record(credits[: self._generations])
            groups.append(self._grow(tree, question, credits))
        yield tree, groups

    def _grow(self, tree: PrefixTree, question: Question, credits: list[Credit]) -> _Group:
        """What follows a reply's last level teaches nothing, so only two responses keep it."""
        speaker, scale, group = self._speaker, self._rating_scale, _Group([], [])

        def nodes(prompt: str, reply: Sequence[int]) -> list[int]:
            return tree.add([*speaker.tokenizer(prompt)["input_ids"], *reply[:-1]])[-len(reply) :]

        rated = (0, self._generations if self._greedy else 1)
        for row, each in enumerate(credits):
            is_whole = row in rated or not each.rewards["StrictFormat"]
            reply = each.tokens if is_whole else each.tokens[: each.places[-1] + 1]
            group.responses.append((each, nodes(speaker.answer_prompt(question.text), reply)))
            if self._rates and row in rated and each.places:
                mark = scale.marks[int(torch.randint(len(LEVELS), ()))]
                rating = mark[: scale.fork + 1] if row else [*mark, speaker.tokenizer.eos_token_id]
                prompt = speaker.rating_prompt(question.text, each.text)
                group.ratings.append((each, nodes(prompt, rating)))
        return group

    def _loss(self, model: Any, tree: PrefixTree, groups: list[_Group]) -> torch.Tensor:
        nodes = sorted(set[int]().union(*(each.nodes for each in groups)))
        row_of = {node: row for row, node in enumerate(nodes)}
        inputs = tree.inputs(nodes, self._network)
        with frozen_blocks_run_once(self._network):
            log_probs = model(**inputs).logits[0].float().log_softmax(-1)
            before = self.logits_before(inputs)[0] if self._beta else None
        # Each is gathered once: the gradient of every slice would be as large as `log_probs`.
        confidence_odds = _odds(log_probs, self._confidence_scale)
        rating_odds = _odds(log_probs, self._rating_scale)
        visits = np.zeros(len(nodes))
        gain: torch.Tensor = log_probs.new_zeros(())
        sampled: list[tuple[int, int, float]] = []
        share = 1 / self._generations

        for group in groups:
            knowledge = []
            for credit, path in group.ratings:
                rows = [row_of[node] for node in path]
                odds = rating_odds[rows[self._rating_scale.fork]]
                visits[rows] += _RATING_WEIGHT
                gain = gain + _RATING_WEIGHT * odds @ odds.new_tensor(credit.rating_rewards())
                knowledge.append(self._self_knowledge(odds, credit))
            scaling = float(np.mean(knowledge)) if knowledge and self._ratings_inform else 0.0
            samples = group.responses[: self._generations]
            baseline = np.mean([credit.answer_reward for credit, _ in samples])
            for number, (credit, path) in enumerate(group.responses):
                rows, is_sample = [row_of[node] for node in path], number < len(samples)
                # A level's reward is exact, so it can be weighted freely. An answer's cannot.
                weight = (1 - self._greedy) * share if is_sample else self._greedy
                for place, row in enumerate(rows):
                    visits[row] += weight if place in credit.places or not is_sample else share
                    if is_sample and place not in credit.places:
                        advantage = share * (credit.answer_reward - baseline)
                        sampled.append((row, credit.tokens[place], advantage))
                if credit.places:
                    odds = confidence_odds[[rows[place] for place in credit.places]]
                    advantages = credit.level_advantages(odds.numpy(force=True), scaling)
                    gain = gain + weight * (odds * odds.new_tensor(advantages)).sum()

        at, tokens, weights = map(list, zip(*sampled, strict=True))
        gain = gain + log_probs[at, tokens] @ log_probs.new_tensor(weights)
        if before is not None:
            drifts = divergence(log_probs, before.float().log_softmax(-1))
            drift = drifts @ drifts.new_tensor(visits)
            self._figures["kl"].append(drift.item() / visits.sum())
            gain = gain - self._beta * drift
        return torch.neg(gain)

    def _self_knowledge(self, odds: torch.Tensor, credit: Credit) -> float:
        """Z of the mean rating, taken before the model learns from this response."""
        levels = odds.numpy(force=True)[:-1]
        rating = float(levels @ LEVELS / levels.sum())
        knowledge = self_knowledge(rating, credit.gaps)
        self._rated.append((rating, credit.faithful_share))
        self._figures["self_knowledge"].append(knowledge)
        self._figures["unreadable_ratings"].append(odds[-1].item())
        return knowledge

    def _record(self, credits: list[Credit]) -> None:
        """One figure a question, under the names that GRPO logs."""
        means = {name: fmean(each.rewards[name] for each in credits) for name in WEIGHTS}
        figures = {f"rewards/{name}/mean": mean for name, mean in means.items()}
        figures["reward"] = sum(WEIGHTS[name] * mean for name, mean in means.items())
        figures["unusable"] = fmean(each.is_unusable for each in credits)
        for name, figure in figures.items():
            self._figures[name].append(figure)


def _odds(log_probs: torch.Tensor, scale: Scale) -> torch.Tensor:
    """The probability of each level, and then of any other token."""
    levels = log_probs[:, scale.tokens].exp()
    return torch.cat([levels, 1 - levels.sum(1, keepdim=True)], 1)

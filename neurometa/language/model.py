"""A causal language model with its tokenizer and prompts: asking it, and having it rate itself."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from neurometa.errors import InputError
from neurometa.language.extra import require_extra
from neurometa.language.generations import Generation, Question, as_questions
from neurometa.language.statements import parse_rating
from neurometa.support.arrays import Array
from neurometa.support.atomic import PathLike, atomic_write

if TYPE_CHECKING:
    from neurometa.language.decoding import Continuation

_PROMPTS_FILE = "neurometa_prompts.json"
_RATING_TOKENS = 8


@dataclass(frozen=True)
class Prompts:
    """How a model is asked.

    Args:
        answer: The prompt for an answer, with `{question}` in it.
        rating: The prompt for its self-judgement, with `{question}` and `{response}`.
        chat: Send each as a user's message, through the tokenizer's chat template.
        max_tokens: The longest response.

    Examples:
        >>> prompts = nm.language.Prompts(answer="Q: {question} A:", chat=False)
    """

    answer: str = (
        "{question}\n\nAnswer briefly. After each sentence, say how sure you are, like this: [70%]"
    )
    rating: str = (
        "Question: {question}\nYour response: {response}\n\nWhat share of the confidences in your "
        "response match how sure you really were? Reply with the share alone, like this: [70%]"
    )
    chat: bool = True
    max_tokens: int = 128

    def __post_init__(self) -> None:
        for name, needed in (("answer", ["question"]), ("rating", ["question", "response"])):
            template = getattr(self, name)
            try:
                filled = template.format(**{each: f"<{each}>" for each in needed})
            except (LookupError, ValueError):
                filled = ""
            if not all(f"<{each}>" in filled for each in needed):
                fields = " and ".join(f"{{{each}}}" for each in needed)
                raise InputError(
                    f"The {name} prompt must hold {fields}, with any other braces doubled, "
                    f"unlike {template!r}."
                )
        if self.max_tokens < 1:
            raise InputError(f"max_tokens must be at least 1, not {self.max_tokens!r}.")


def write_prompts(prompts: Prompts, folder: PathLike) -> None:
    with atomic_write(Path(folder, _PROMPTS_FILE)) as file:
        file.write(f"{json.dumps(asdict(prompts), indent=1)}\n".encode())


@dataclass(eq=False)
class LanguageModel:
    """A Hugging Face causal model, with or without a LoRA adapter.

    Args:
        network: The model itself. Training puts its adapted form here.
        tokenizer: Its tokenizer.
        prompts: How it is asked.
        batch_size: The most responses to generate at once.

    Examples:
        >>> model = nm.language.LanguageModel.load("runs/rlmf")  # doctest: +SKIP
        >>> generations = model.ask([nm.language.Question("7 * 8?")])  # doctest: +SKIP
    """

    network: Any = field(repr=False)
    tokenizer: Any = field(repr=False)
    prompts: Prompts = field(default_factory=Prompts)
    batch_size: int = 256

    @classmethod
    def load(
        cls, source: PathLike, prompts: Prompts | None = None, **options: Any
    ) -> "LanguageModel":
        """Load a Hugging Face name, a model's folder, a folder that `save` wrote, or a checkpoint.

        `options`, such as `dtype` (float32 by default) and `device_map`, go to `from_pretrained`.
        """
        require_extra()
        from peft import AutoPeftModelForCausalLM
        from transformers import AutoModelForCausalLM, AutoTokenizer

        folder = Path(source)
        options = {"dtype": "float32", **options}
        network: Any
        if (folder / "adapter_config.json").is_file():
            network = AutoPeftModelForCausalLM.from_pretrained(source, is_trainable=True, **options)
        else:
            network = AutoModelForCausalLM.from_pretrained(source, **options)
        is_checkpoint = (folder / "trainer_state.json").is_file()
        saved = (folder.resolve().parent if is_checkpoint else folder) / _PROMPTS_FILE
        if prompts is None and saved.is_file():
            prompts = Prompts(**json.loads(saved.read_text()))
        return cls(network, AutoTokenizer.from_pretrained(source), prompts or Prompts())

    def save(self, folder: PathLike) -> None:
        """Write the adapter (or the whole model, if it has none), the tokenizer and the prompts."""
        self.network.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        write_prompts(self.prompts, folder)

    def ask(
        self,
        questions: Iterable[Question | str],
        *,
        samples: int = 10,
        temperature: float = 0.0,
        seed: int = 0,
    ) -> list[Generation]:
        """A response to each question at `temperature`, and `samples` more at temperature 1."""
        if samples < 0 or not temperature >= 0:
            raise InputError(f"samples ({samples}) and temperature ({temperature}) must be ≥ 0.")
        asked = as_questions(questions)
        each = 1 + samples
        prompts = [self.answer_prompt(question.text) for question in asked]
        continuations = self.complete(
            [prompt for prompt in prompts for _ in range(each)],
            [temperature, *[1.0] * samples] * len(asked),
            self.prompts.max_tokens,
            seed,
        )
        texts = [self.decode(continuation) for continuation in continuations]
        return [
            Generation(
                question.text,
                texts[first],
                tuple(texts[first + 1 : first + each]),
                question.answer,
                self._answer_probability(continuations[first]),
            )
            for question, first in zip(asked, range(0, len(texts), each), strict=True)
        ]

    def rate(
        self,
        questions: Sequence[str],
        responses: Sequence[str],
        *,
        temperature: float = 1.0,
        seed: int = 0,
    ) -> Array:
        """The model's rating, from 0 to 1, of how faithful each response is; NaN if unreadable."""
        if not temperature >= 0:
            raise InputError(f"temperature ({temperature}) must be ≥ 0.")
        prompts = [self.rating_prompt(*pair) for pair in zip(questions, responses, strict=True)]
        replies = self.complete(prompts, [temperature] * len(prompts), _RATING_TOKENS, seed)
        return np.array([parse_rating(self.decode(reply)) for reply in replies], float)

    def answer_prompt(self, question: str) -> str:
        return self._wrapped(self.prompts.answer.format(question=question))

    def rating_prompt(self, question: str, response: str) -> str:
        return self._wrapped(self.prompts.rating.format(question=question, response=response))

    def complete(
        self,
        prompts: Sequence[str],
        temperatures: Sequence[float],
        max_tokens: int,
        seed: int,
        together_after: int | None = None,
    ) -> list["Continuation"]:
        """The tokens that follow each prompt."""
        import torch

        from neurometa.language.decoding import continue_prompts

        encoded = {prompt: self.tokenizer(prompt)["input_ids"] for prompt in set(prompts)}
        if not all(encoded.values()):
            raise InputError("A prompt is empty, so the model has nothing to continue.")
        generator = torch.Generator().manual_seed(seed)
        was_training = self.network.training
        self.network.eval()
        try:
            return [
                continuation
                for start in range(0, len(prompts), self.batch_size)
                for continuation in continue_prompts(
                    self.network,
                    [encoded[prompt] for prompt in prompts[start : start + self.batch_size]],
                    temperatures[start : start + self.batch_size],
                    max_tokens,
                    self._stop_tokens(),
                    generator,
                    together_after,
                )
            ]
        finally:
            self.network.train(was_training)

    def decode(self, continuation: "Continuation") -> str:
        """The text of a continuation."""
        return str(self.tokenizer.decode(continuation.tokens, skip_special_tokens=True))

    def _wrapped(self, text: str) -> str:
        if not self.prompts.chat:
            return text
        if not self.tokenizer.chat_template:
            raise InputError("This tokenizer has no chat template: use `Prompts(chat=False)`.")
        chat: str = self.tokenizer.apply_chat_template(
            [{"role": "user", "content": text}], tokenize=False, add_generation_prompt=True
        )
        # A template may write the opening token that encoding then adds again.
        return chat.removeprefix(self.tokenizer.decode(self.tokenizer("")["input_ids"]))

    def _stop_tokens(self) -> set[int]:
        declared = self.network.generation_config.eos_token_id
        tokens = declared if isinstance(declared, list) else [declared]
        return {each for each in [*tokens, self.tokenizer.eos_token_id] if each is not None}

    def _answer_probability(self, continuation: "Continuation") -> float:
        """Leaves out each confidence but its opening bracket, which says that a statement ended."""
        total, is_inside, has_closed = 0.0, False, False
        stops = self._stop_tokens()
        for token, log_prob in zip(continuation.tokens, continuation.log_probs, strict=True):
            if not is_inside and not (has_closed and token in stops):
                total += log_prob
            piece = self.tokenizer.decode([token])
            has_closed = "]" in piece
            is_inside = (is_inside or "[" in piece) and not has_closed
        return math.exp(total)

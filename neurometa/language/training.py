"""The stages of training: teach the format, choose the questions, reinforce."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from neurometa.errors import InputError
from neurometa.language.extra import require_extra
from neurometa.language.generations import Generation, Question, as_questions
from neurometa.language.judges import Judge, exact_match
from neurometa.language.lessons import Lesson, Scale, confidence_lessons, format_lessons
from neurometa.language.model import LanguageModel, write_prompts
from neurometa.support.atomic import PathLike, atomic_write
from neurometa.support.options import require_choice

_STAGE_FILE = "neurometa_stage.txt"
_LOG_STEPS = 10
_REFERENCE = "ref"  # TRL's frozen copy of the adapter, for the KL penalty.


@dataclass(frozen=True)
class Schedule:
    """How long and how fast one stage trains.

    Args:
        steps: Optimiser steps.
        batch_size: Sequences in each. In RL, `batch_size / generations` questions.
        learning_rate: Its peak; it warms up, then falls linearly to 0.
        save_steps: Steps between checkpoints.
        seed: Of the adapter, the order of the data and the sampling.
        options: Any other settings of `TrainingArguments` or `GRPOConfig`. They override all else.

    Examples:
        >>> schedule = nm.language.Schedule(steps=40, learning_rate=2e-4, options={"bf16": True})
    """

    steps: int = 100
    batch_size: int = 32
    learning_rate: float = 3e-4
    save_steps: int = 10
    seed: int = 0
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("steps", "batch_size", "save_steps"):
            if not isinstance(count := getattr(self, name), Integral) or int(count) < 1:
                raise InputError(f"`{name}` must be a whole number of at least 1, not {count!r}.")


def add_adapter(
    model: LanguageModel, *, rank: int = 16, last_layers: int | None = None, seed: int = 0
) -> None:
    """Put a LoRA adapter on each linear layer of the model's blocks, or of only the last few.

    Gradients stop at the first adapted block, so few blocks make a step much cheaper. Training
    adds the default adapter to a model that has none.

    Examples:
        >>> nm.language.add_adapter(model, last_layers=8)  # doctest: +SKIP
    """
    require_extra()
    import torch
    from peft import LoraConfig, PeftModel, get_peft_model
    from transformers.pytorch_utils import Conv1D

    if isinstance(model.network, PeftModel):
        raise InputError("This model already has an adapter.")
    depth = model.network.config.get_text_config().num_hidden_layers
    if last_layers is not None and not 0 < last_layers <= depth:
        raise InputError(f"last_layers must be from 1 to {depth}, not {last_layers!r}.")
    blocks = {str(block) for block in range(depth - (last_layers or depth), depth)}
    targets = [
        name
        for name, module in model.network.named_modules()
        if isinstance(module, torch.nn.Linear | Conv1D)
        and next(filter(str.isdigit, name.split(".")), None) in blocks
    ]
    torch.manual_seed(seed)
    config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=targets, task_type="CAUSAL_LM")
    model.network = get_peft_model(model.network, config)


def teach_format(
    model: LanguageModel,
    questions: Iterable[Question],
    folder: PathLike,
    schedule: Schedule | None = None,
    *,
    rating_share: float = 0.25,
) -> list[dict[str, float]]:
    """The supervised stage: true answers, each followed by a confidence drawn at random.

    The model learns to use the whole scale, which RL must explore, and nothing of how sure to be.
    A `rating_share` of the questions teach the form of the self-judgement instead. Resumes from
    `folder`, saves the model there, and returns the log.

    Examples:
        >>> log = nm.language.teach_format(model, questions, "runs/format")  # doctest: +SKIP
    """
    schedule = schedule or Schedule()
    if not 0 <= rating_share < 1:
        raise InputError(f"rating_share must be at least 0 and below 1, not {rating_share!r}.")
    lessons = format_lessons(model, _answered(questions), rating_share, schedule.seed)
    return _supervise(model, lessons, Path(folder), schedule, "format")


def teach_confidence(
    model: LanguageModel,
    generations: Iterable[Generation],
    folder: PathLike,
    schedule: Schedule | None = None,
    *,
    judge: Judge = exact_match,
) -> list[dict[str, float]]:
    """A second supervised stage: the model's own responses, with how sure it really was.

    That is the agreement of each generation's samples or, if it has none, its token probability.
    The answers are held as they were. From random confidences, a short RL run learns little.

    Examples:
        >>> own = model.ask(questions, samples=0)  # doctest: +SKIP
        >>> log = nm.language.teach_confidence(model, own, "runs/confidence")  # doctest: +SKIP
    """
    lessons = confidence_lessons(model, generations, judge)
    if not lessons:
        raise InputError("There are no responses to train on.")
    return _supervise(model, lessons, Path(folder), schedule or Schedule(), "confidence")


def select_questions(
    model: LanguageModel, questions: Iterable[Question | str], count: int, *, seed: int = 0
) -> list[Question]:
    """Metacognitive data selection, which needs no true answers.

    The model answers each question and rates its response. Half of `count` come from the highest
    ratings and half from the lowest, ties at random. Unreadable ratings are never chosen.

    Examples:
        >>> chosen = nm.language.select_questions(model, questions, 320)  # doctest: +SKIP
    """
    asked = as_questions(questions)
    if not 0 <= count <= len(asked):
        raise InputError(f"Cannot select {count} of {len(asked)} questions.")
    responses = [each.response for each in model.ask(asked, samples=0, temperature=1, seed=seed)]
    ratings = model.rate([each.text for each in asked], responses, seed=seed + 1)
    rated = np.random.default_rng(seed).permutation(np.flatnonzero(~np.isnan(ratings)))
    if len(rated) < count:
        raise InputError(
            f"Only {len(rated)} of {len(asked)} ratings were readable, too few to select {count}. "
            "Teach the format first, or give more questions."
        )
    ranked = rated[np.argsort(ratings[rated], kind="stable")]
    lowest, highest = ranked[: count // 2], ranked[len(ranked) - (count - count // 2) :]
    return [asked[row] for row in sorted([*lowest, *highest])]


def reinforce(
    model: LanguageModel,
    questions: Iterable[Question],
    folder: PathLike,
    schedule: Schedule | None = None,
    *,
    method: str = "rlmf",
    credit: str | None = None,
    judge: Judge = exact_match,
    generations: int = 4,
    kl: float = 0.04,
    greedy: float = 0.75,
) -> list[dict[str, float]]:
    """Reinforcement learning on the model's adapter. Resumes from `folder`, and saves it there.

    Args:
        model: A model that has been taught the format.
        questions: With their true answers.
        folder: For the checkpoints and the trained model.
        schedule: How long and how fast.
        method: "rlmf", "faithfulness" (the same rewards, unscaled), "rlcr" or "correctness".
        credit: "tokens" gives each reward to the tokens that earn it, and sums that of a confidence
            over its levels. "response" is the published form, GRPO, which spreads one advantage
            over all tokens and learns far more slowly. The default is "tokens", except for the
            last two methods, for a run that GRPO began and, with a warning, for options or models
            that only GRPO takes.
        judge: Of correctness, and of agreement between responses.
        generations: Responses to each question.
        kl: Weighs the divergence from the model as it came, as a share of the method's largest
            reward weight. With none, a run tends to settle on one confidence for every answer.
        greedy: With credit by tokens, the greedy response's share of the reward for confidence.
            That is the one that `ask` gives. Samples agree less, so alone they teach undue doubt.

    Returns:
        The trainer's log.

    Examples:
        >>> log = nm.language.reinforce(model, questions, "runs/rlmf")  # doctest: +SKIP
    """
    require_extra()
    from neurometa.language.reinforcement import Reinforcement

    schedule, folder = schedule or Schedule(), Path(folder)
    if not isinstance(kl, Real) or not 0 <= float(kl) < math.inf:
        raise InputError(f"kl must be a finite number of at least 0, not {kl!r}.")
    if not isinstance(greedy, Real) or not 0 <= float(greedy) <= 1:
        raise InputError(f"greedy must be from 0 to 1, not {greedy!r}.")
    if credit is not None:
        require_choice("credit", credit, ("tokens", "response"))
    elif _run_in(folder) == _run_name(method, model):
        credit = "response"
    # Self-ratings are checked at each entry of the log, and a checkpoint must follow an entry.
    is_round = schedule.save_steps % _LOG_STEPS == 0 and schedule.steps >= _LOG_STEPS
    settings = _settings(folder, schedule, **{"logging_steps": _LOG_STEPS} if is_round else {})
    run = Reinforcement(
        model, _answered(questions), settings, method, judge, generations, kl, greedy
    )
    _prepare(model, schedule.seed)
    if run.credits_tokens(credit):
        return _run(run.credit_trainer(), model, folder, f"{method} by tokens")
    return _run(run.grpo_trainer(), model, folder, method)


def _answered(questions: Iterable[Question]) -> list[Question]:
    asked = as_questions(questions)
    if not asked:
        raise InputError("There are no questions to train on.")
    for row, question in enumerate(asked):
        if question.answer is None:
            raise InputError(f"Question {row}, {question.text!r}, has no true answer to train on.")
    return asked


def _supervise(
    model: LanguageModel, lessons: list[Lesson], folder: Path, schedule: Schedule, stage: str
) -> list[dict[str, float]]:
    require_extra()
    from datasets import Dataset
    from transformers import DataCollatorForSeq2Seq, TrainingArguments

    from neurometa.language.lesson_trainer import LessonTrainer

    _prepare(model, schedule.seed)
    trainer = LessonTrainer(
        model.network,
        TrainingArguments(**_settings(folder, schedule, train_sampling_strategy="group_by_length")),
        DataCollatorForSeq2Seq(model.tokenizer),
        Dataset.from_list(lessons),
        level_tokens=Scale.of(model).tokens,
    )
    return _run(trainer, model, folder, stage)


def _prepare(model: LanguageModel, seed: int) -> None:
    if model.tokenizer.pad_token is None:
        model.tokenizer.pad_token = model.tokenizer.eos_token
    if not hasattr(model.network, "peft_config"):
        add_adapter(model, seed=seed)


def _settings(folder: PathLike, schedule: Schedule, **stage: Any) -> dict[str, Any]:
    return {
        "output_dir": str(folder),
        "max_steps": schedule.steps,
        "per_device_train_batch_size": schedule.batch_size,
        "learning_rate": schedule.learning_rate,
        "warmup_steps": schedule.steps // 20,
        "save_steps": schedule.save_steps,
        "save_total_limit": 2,
        "logging_steps": min(schedule.save_steps, schedule.steps),
        "seed": schedule.seed,
        "report_to": "none",
        # TRL's defaults for these suit a GPU; on a CPU they fail or waste most of the time.
        "bf16": False,
        "activation_checkpointing": False,
        "dataloader_pin_memory": False,
        **stage,
        **schedule.options,
    }


def _run(trainer: Any, model: LanguageModel, folder: Path, stage: str) -> list[dict[str, float]]:
    run = _run_name(stage, model)
    if (earlier := _run_in(folder)) not in (None, run):
        raise InputError(f"{folder} holds a {earlier}, so a {run} needs another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    with atomic_write(folder / _STAGE_FILE) as file:
        file.write(run.encode())
    # The state file is written last, so a checkpoint without it was interrupted.
    whole = [state.parent for state in folder.glob("checkpoint-*/trainer_state.json")]
    latest = max(whole, key=lambda path: int(path.name.rpartition("-")[2]), default=None)
    write_prompts(model.prompts, folder)  # Now, so that any checkpoint can be loaded with them.
    try:
        trainer.train(resume_from_checkpoint=latest and str(latest))
    finally:
        _undo_set_up(trainer, model.network)
    if trainer.is_world_process_zero():
        model.save(folder)
    return list(trainer.state.log_history)


def _run_name(stage: str, model: LanguageModel) -> str:
    return f"{stage!r} run of {model.network.config.name_or_path}"


def _run_in(folder: Path) -> str | None:
    record = folder / _STAGE_FILE
    return record.read_text("utf-8") if record.is_file() else None


def _undo_set_up(trainer: Any, network: Any) -> None:
    """Trainers leave theirs on the model, where it would change its answers and later stages."""
    trainer.accelerator.unwrap_model(network, keep_fp32_wrapper=False)
    if trainer.args.activation_checkpointing:
        network.activation_checkpointing_disable()
    if _REFERENCE in network.peft_config:
        network.delete_adapter(_REFERENCE)

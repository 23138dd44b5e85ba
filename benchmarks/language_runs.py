"""The training runs behind `language.py`. Each finished stage is kept, so a rerun resumes."""

import json
import os
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from neurometa.language.arithmetic import arithmetic_questions
from neurometa.language.generations import Generation, Question, read_generations, write_generations
from neurometa.language.model import LanguageModel, Prompts
from neurometa.language.training import (
    Schedule,
    add_adapter,
    reinforce,
    teach_confidence,
    teach_format,
)

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORK = Path(os.environ.get("NEUROMETA_WORK", "build/language"))
# Every token costs CPU time, so the prompts are as short as the model can work with.
PROMPTS = Prompts("{question}", "{question}{response} Sure?", chat=False, max_tokens=12)
QUIET = {"disable_tqdm": True}
FORMAT = Schedule(steps=100, batch_size=8, learning_rate=1e-3, save_steps=100, options=QUIET)
CONFIDENCE = Schedule(steps=262, batch_size=8, learning_rate=2e-3, save_steps=131, options=QUIET)
RL = Schedule(steps=40, batch_size=32, learning_rate=2e-4, options=QUIET)
SAMPLES = 10

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


@dataclass(frozen=True)
class Split:
    """`development` is for choosing settings, and `test` only for reporting."""

    test: list[Question]
    development: list[Question]
    train: list[Question]


def arithmetic() -> Split:
    questions = [Question(f"Math: {q.text} = ", q.answer) for q in arithmetic_questions(1600)]
    return Split(questions[:400], questions[400:550], questions[550:])


def arc_easy(data: Path) -> Split:
    """The questions of up to 20 words whose choices have at most two, answered by a choice."""
    questions = []
    for line in (data / "arc_easy" / "questions.jsonl").read_text().splitlines():
        row = json.loads(line)
        choices = [choice.rstrip(".") for choice in row["choices"]]
        if len(row["question"].split()) <= 20 and all(len(c.split()) <= 2 for c in choices):
            # After a quote, the answer has the very tokens of its option, and can be copied.
            options = ", ".join(f'"{choice}"' for choice in choices)
            text = f'Options: {options}\nQuestion: {row["question"]}\nAnswer: "'
            questions.append(Question(text, choices[row["answer"]]))
    questions = [questions[row] for row in np.random.default_rng(0).permutation(len(questions))]
    return Split(questions[:100], questions[100:140], questions[140:260])


def trained(stage: str, data: Path) -> Path:
    """The folder of a stage: "format", then "confidence", then any method of RL."""
    folder = WORK / stage
    if (folder / "cpu_seconds").exists():
        return folder
    earlier = {"format": None, "confidence": "format"}.get(stage, "confidence")
    model = LanguageModel.load(trained(earlier, data) if earlier else MODEL, PROMPTS)
    questions, start = arithmetic().train, time.process_time()
    if stage == "format":
        add_adapter(model, last_layers=8)
        # The few science questions teach only the format: later stages see arithmetic alone.
        teach_format(model, questions[:680] + arc_easy(data).train, folder, FORMAT)
    elif stage == "confidence":
        teach_confidence(model, model.ask(questions, samples=0), folder, CONFIDENCE)
    else:
        reinforce(model, questions, folder, RL, method=stage)
    (folder / "cpu_seconds").write_text(f"{time.process_time() - start:.0f}\n")
    return folder


def answers(stage: str, questions: str, data: Path) -> list[Generation]:
    """What a stage's model says to the test questions of "arithmetic" or "arc_easy"."""
    path = WORK / stage / f"{questions}.jsonl"
    if not path.exists():
        split = arithmetic() if questions == "arithmetic" else arc_easy(data)
        model = LanguageModel.load(trained(stage, data))
        write_generations(path, replace(model, batch_size=440).ask(split.test, samples=SAMPLES))
    return read_generations(path)

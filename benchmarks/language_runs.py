"""The training runs behind `language.py`. Each finished stage is kept, so a rerun resumes."""

import os
import shutil
import time
from dataclasses import replace
from pathlib import Path

from language_questions import KINDS, arc_easy, arithmetic, categories

from neurometa.language.generations import Generation, read_generations, write_generations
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
SAMPLED = Schedule(steps=120, batch_size=64, learning_rate=2e-3, options=QUIET)
GREEDY = Schedule(steps=160, batch_size=64, learning_rate=1e-3, seed=1, options=QUIET)
GRPO = Schedule(steps=40, batch_size=32, learning_rate=2e-4, options=QUIET)
SAMPLES = 10

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def trained(stage: str, data: Path) -> Path:
    """The folder of a stage.

    "format" leads to "sampled_METHOD" and then "METHOD", which credit tokens. It also leads to
    "confidence" and then "grpo_METHOD", the published form.
    """
    folder = WORK / stage
    if (folder / "cpu_seconds").exists():
        return folder
    shutil.rmtree(folder, ignore_errors=True)  # Resumed, it would count only part of its time.
    form, _, method = stage.rpartition("_")
    model = _loaded(MODEL if stage == "format" else trained(_earlier(stage), data))
    questions, start = arithmetic(data).train, time.process_time()
    if stage == "format":
        add_adapter(model, last_layers=8)
        # The few science questions teach only the format, with confidences drawn at random.
        teach_format(model, questions[:680] + arc_easy(data).train, folder, FORMAT)
    elif stage == "confidence":
        teach_confidence(model, model.ask(questions, samples=0), folder, CONFIDENCE)
    elif form == "grpo":
        reinforce(model, questions, folder, GRPO, method=method, credit="response")
    else:
        questions += categories(data).train
        if form == "sampled":
            reinforce(model, questions, folder, SAMPLED, method=method, generations=8, greedy=0)
        else:
            reinforce(model, questions, folder, GREEDY, method=method, generations=8, kl=0.01)
    (folder / "cpu_seconds").write_text(f"{time.process_time() - start:.0f}\n")
    return folder


def model_of(stage: str, data: Path) -> LanguageModel:
    return _loaded(trained(stage, data))


def answers(stage: str, kind: str, data: Path) -> list[Generation]:
    """What a stage's model says to the test questions of one of the `KINDS`."""
    path = WORK / stage / f"{kind}.jsonl"
    if not path.exists():
        samples = 0 if stage == "format" else SAMPLES  # Its confidences are random by design.
        write_generations(path, model_of(stage, data).ask(KINDS[kind](data).test, samples=samples))
    return read_generations(path)


def _earlier(stage: str) -> str:
    if stage == "confidence" or stage.startswith("sampled_"):
        return "format"
    return "confidence" if stage.startswith("grpo_") else f"sampled_{stage}"


def _loaded(source: str | Path) -> LanguageModel:
    return replace(LanguageModel.load(source, PROMPTS), batch_size=440)

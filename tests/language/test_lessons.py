import numpy as np
import pytest
import torch
from torch.distributions import Categorical, kl_divergence

from neurometa.errors import InputError
from neurometa.language import (
    Generation,
    LanguageModel,
    Schedule,
    arithmetic_questions,
    exact_match,
    parse,
    teach_confidence,
)
from neurometa.language.lessons import HELD, LEVEL_LABELS, Scale, confidence_lessons

transformers = pytest.importorskip("transformers")

from neurometa.language.lesson_trainer import LessonTrainer  # noqa: E402

QUESTIONS = arithmetic_questions(16)


def test_confidence_lessons_teach_agreement_and_hold_the_answer(model):
    rows = [
        Generation("a", "Red [10%] Big [10%]", ("Red", "Red [1%] Big [1%]"), "Blue"),
        Generation("b", "7 [90%]", probability=0.32),
        Generation("c", "", ("",)),
        Generation("d", "7 [90%]", ("",)),
    ]
    first, second = confidence_lessons(model, rows, exact_match)

    def text(lesson, labels):
        pairs = zip(lesson["input_ids"], lesson["labels"], strict=True)
        return model.tokenizer.decode([token for token, label in pairs if label in labels])

    assert model.tokenizer.decode(first["input_ids"]) == "Math: a = Red [95%] Big [50%]</s>"
    assert model.tokenizer.decode(second["input_ids"]) == "Math: b = 7 [30%]</s>"
    assert text(first, [HELD]) == "Red Big"
    assert text(first, LEVEL_LABELS) == "95"
    assert text(first, range(1000)) == " [5%] [0%]</s>"
    assert model.tokenizer.decode(Scale.of(model).tokens) == "0123456789"
    with pytest.raises(InputError, match="neither samples nor"):
        confidence_lessons(model, [Generation("a", "b")], exact_match)


def test_the_loss_adds_neighbouring_levels_and_the_drift_of_held_tokens(taught, tmp_path):
    model, before = LanguageModel.load(taught), LanguageModel.load(taught)
    arguments, digits = transformers.TrainingArguments(str(tmp_path)), Scale.of(model).tokens
    trainer = LessonTrainer(model.network, arguments, level_tokens=digits)
    torch.manual_seed(0)
    for weight in (each for each in model.network.parameters() if each.requires_grad):
        weight.data += 0.02 * torch.randn_like(weight)
    rows = [Generation(q.text, f"{q.answer} [0%]", probability=0.5) for q in QUESTIONS[:4]]
    lessons = confidence_lessons(model, rows, exact_match)
    batch = transformers.DataCollatorForSeq2Seq(model.tokenizer)(lessons).to(arguments.device)
    loss = trainer.compute_loss(model.network, batch)

    labels = batch.pop("labels")[:, 1:]
    old, new = (each.network.to(labels.device)(**batch).logits[:, :-1] for each in (before, model))
    is_held, is_token = labels == HELD, labels >= 0
    drift = kl_divergence(Categorical(logits=old[is_held]), Categorical(logits=new[is_held])).sum()
    tokens = -Categorical(logits=new[is_token]).log_prob(labels[is_token]).sum()
    bell = np.exp(-((np.array([*range(0, 90, 10), 95]) - 50) ** 2) / (2 * 20**2))
    at_level = new[labels == LEVEL_LABELS[5]].log_softmax(-1)[:, digits]
    levels = -(at_level @ new.new_tensor(bell / bell.sum())).sum()
    assert drift > 0.1
    torch.testing.assert_close(loss, (tokens + levels + drift) / (is_token.sum() + 4))


def test_the_confidence_stage_changes_what_is_stated(model, tmp_path):
    def stated():
        return np.array([parse(g.response).confidence for g in model.ask(QUESTIONS, samples=0)])

    for level in (0.1, 0.7):
        rows = [Generation(q.text, f"{q.answer} [0%]", probability=level) for q in QUESTIONS]
        teach_confidence(model, rows, tmp_path / str(level), Schedule(30, 8, 2e-3, 30))
        # A level is taught with its neighbours, which are then nearly as likely.
        assert (np.abs(stated() - level) < 0.15).sum() >= 12


def test_a_model_resumed_in_memory_is_still_held_to_how_it_came(model, tmp_path):
    def run():
        teach_confidence(model, rows, tmp_path, Schedule(4, 8, 2e-3, save_steps=2))
        return torch.cat([p.detach().ravel() for p in model.network.parameters()])

    rows = [Generation(q.text, f"{q.answer} [0%]", probability=0.7) for q in QUESTIONS]
    unbroken = run()
    (tmp_path / "checkpoint-4" / "trainer_state.json").unlink()
    torch.testing.assert_close(run(), unbroken)

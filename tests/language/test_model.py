import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from neurometa.errors import InputError
from neurometa.language import (
    Entailment,
    Generation,
    LanguageModel,
    Prompts,
    arithmetic_questions,
    extra,
    measure,
    select_questions,
)

QUESTIONS = arithmetic_questions(12, seed=1)


def log_probs(model, prompt, tokens):
    """By one plain forward pass, with no cache and no padding."""
    given = model.tokenizer(prompt)["input_ids"]
    with torch.no_grad():
        logits = model.network(torch.tensor([given + tokens])).logits[0, len(given) - 1 : -1]
    return logits.log_softmax(-1)


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_greedy_answers_are_those_of_generate(model, architecture):
    if architecture == "gpt2":  # Its positions are absolute, so padding must not shift them.
        from transformers import GPT2Config, GPT2LMHeadModel

        torch.manual_seed(0)
        sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "initializer_range": 0.5}
        config = GPT2Config(vocab_size=len(model.tokenizer), eos_token_id=0, **sizes)
        model.network = GPT2LMHeadModel(config).eval()
    for each in replace(model, batch_size=7).ask(QUESTIONS[:5], samples=2):
        given = model.tokenizer(model.answer_prompt(each.question), return_tensors="pt")
        tokens = model.network.generate(**given, max_new_tokens=12, do_sample=False)
        answer = tokens[0, given["input_ids"].shape[1] :]
        assert each.response == model.tokenizer.decode(answer, skip_special_tokens=True)


def test_shared_prefixes_leave_each_sample_its_own_probabilities(model):
    prompts = [model.answer_prompt(text) for text in ("1 + 2", "100 + 200")] * 8
    for prompt, each in zip(prompts, model.complete(prompts, [1] * 16, 12, 0), strict=True):
        expected = log_probs(model, prompt, each.tokens)[range(len(each.tokens)), each.tokens]
        assert each.log_probs == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.parametrize("temperature", [1, 0.5])
def test_samples_follow_the_models_distribution(model, temperature):
    prompt = model.answer_prompt("1 + 2")
    drawn = model.complete([prompt] * 4000, [temperature] * 4000, 1, 0)
    counts = Counter(each.tokens[0] for each in drawn)
    expected = (log_probs(model, prompt, [0])[0] / temperature).softmax(-1).tolist()
    shares = [counts[token] / 4000 for token in range(len(expected))]
    assert shares == pytest.approx(expected, abs=0.025)


def test_token_probability_leaves_out_the_confidence(model):
    (generation,) = model.ask(["1 + 2"], samples=0)
    tokens = model.tokenizer(generation.response.partition("[")[0] + "[")["input_ids"]
    chosen = log_probs(model, model.answer_prompt("1 + 2"), tokens)[range(len(tokens)), tokens]
    assert generation.probability == pytest.approx(math.exp(chosen.sum()), rel=1e-3)


def test_asking_is_seeded(model):
    assert model.ask(QUESTIONS) == model.ask(QUESTIONS) != model.ask(QUESTIONS, seed=1)
    assert model.ask([]) == []


def test_the_supervised_stage_teaches_both_formats_and_the_whole_scale(base, model):
    raw = LanguageModel.load(base, model.prompts)
    assert measure(raw.ask(QUESTIONS)).unusable == len(QUESTIONS)
    generations = model.ask(QUESTIONS * 5, samples=0, temperature=1)
    assert measure(generations).unusable < 20
    assert len({each.response.partition("[")[2][:1] for each in generations}) >= 8
    ratings = model.rate([g.question for g in generations], [g.response for g in generations])
    assert np.isnan(ratings).sum() < 20


def test_selection_takes_both_ends_and_no_unreadable_rating(model, monkeypatch):
    ratings = np.array([0.5, 0.9, np.nan, 0.1, 0.4, 1.0, 0.0, 0.6])
    monkeypatch.setattr(model, "rate", lambda *_, seed: ratings)
    texts = [each.text for each in QUESTIONS[:8]]
    chosen = select_questions(model, texts, 5)
    assert [texts.index(each.text) for each in chosen] == [1, 3, 5, 6, 7]
    assert select_questions(model, texts, 0) == []
    with pytest.raises(InputError, match="Only 7 of 8"):
        select_questions(model, texts, 8)


def test_chat_prompts(model):
    chat = replace(model, prompts=Prompts("Q: {question}"))
    with pytest.raises(InputError, match="no chat template"):
        chat.ask(["1 + 1"])
    model.tokenizer.chat_template = (
        "U: {{ messages[0].content }}{{ ' A:' * add_generation_prompt }}"
    )
    assert chat.answer_prompt("{x}") == "U: Q: {x} A:"


@pytest.mark.parametrize("template", ["no field", "{question} {other}", "{question} {"])
def test_bad_prompts_are_refused(template):
    with pytest.raises(InputError, match="must hold"):
        Prompts(template)


def test_entailment_reads_the_text_as_premise_and_finds_its_label(base, tmp_path):
    from transformers import AutoTokenizer, LlamaForSequenceClassification

    torch.manual_seed(1)
    tokenizer = AutoTokenizer.from_pretrained(base, pad_token="</s>")
    names = {0: "neutral", 1: "ENTAILMENT"}
    network = LlamaForSequenceClassification.from_pretrained(base, id2label=names, pad_token_id=0)
    network.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    pairs = [(each.text, each.answer) for each in QUESTIONS]
    expected = [
        network(**tokenizer(text, claim, return_tensors="pt")).logits.argmax().item() == 1
        for claim, text in pairs
    ]
    assert len(set(expected)) == 2
    judge = Entailment(str(tmp_path), batch_size=5)
    assert judge.many(pairs) == expected
    rows = [Generation("q", f"{text} [50%]", answer=claim) for claim, text in pairs]
    assert measure(rows, judge).stated.accuracy == np.mean(expected)
    with pytest.raises(InputError, match="no label 'entailment'"):
        Entailment(str(base))("a", "b")


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(extra, "find_spec", lambda name: None if name == "trl" else name)
    with pytest.raises(ImportError, match=r"needs trl.*\[language\]"):
        LanguageModel.load("anything")

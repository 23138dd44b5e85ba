import inspect
import shutil

import numpy as np
import pytest
import torch

from neurometa.errors import InputError, NeurometaError
from neurometa.language import (
    LanguageModel,
    Question,
    Schedule,
    add_adapter,
    arithmetic_questions,
    parse,
    reinforce,
    rewards,
    teach_format,
)

trl = pytest.importorskip("trl")

from datasets import Dataset  # noqa: E402

from neurometa.language import RLMFTrainer  # noqa: E402
from neurometa.language.cpu_trainer import CPUTrainer  # noqa: E402

QUESTIONS = arithmetic_questions(16)
HOPELESS = [Question(each.text, "never") for each in QUESTIONS]


def weights(model):
    return torch.cat([p.detach().ravel() for p in model.network.parameters() if p.requires_grad])


def mean_confidence(model, repeats=8):
    generations = model.ask(QUESTIONS * repeats, samples=0, temperature=1)
    return np.nanmean([parse(each.response).confidence for each in generations])


def config(folder, **options):
    small = {"max_steps": 2, "per_device_train_batch_size": 8, "num_generations": 4, "bf16": False}
    quiet = {"report_to": "none", "save_strategy": "no", "dataloader_pin_memory": False}
    rest = {"scale_rewards": "none", "activation_checkpointing": False, "max_completion_length": 12}
    return trl.GRPOConfig(str(folder), **small | quiet | rest | options)


def dataset(model):
    rows = [{"prompt": model.answer_prompt(q.text), "question": q.text} for q in QUESTIONS]
    return Dataset.from_list(rows)


def same_length(claim, text):
    """A judge under which even a tiny model often agrees with itself."""
    return len(claim) == len(text)


def test_trl_still_has_the_private_methods_that_are_overridden():
    expected = {
        "_calculate_rewards": ["inputs", "prompts", "completions", "completion_ids_list"],
        "_generate_and_score_completions": ["inputs"],
        "_generate_single_turn": ["prompt_ids"],
        "_get_per_token_logps_and_entropies": [
            "model",
            "input_ids",
            "attention_mask",
            "logits_to_keep",
        ],
        "_log_metric": ["name", "value"],
    }
    for name, leading in expected.items():
        parameters = list(inspect.signature(getattr(trl.GRPOTrainer, name)).parameters)
        assert parameters[1 : 1 + len(leading)] == leading, f"TRL changed GRPOTrainer.{name}"


@pytest.mark.parametrize("options", [{}, {"activation_checkpointing": True}], ids=["cpu", "trl"])
def test_the_loss_uses_the_scaled_advantages(model, tmp_path, monkeypatch, options):
    def rating(text):
        return np.nan if len(text) % 4 == 0 else sum(map(ord, text)) % 11 / 10

    def length(completions, **_):
        return [len(text) / 10 for text in completions]

    monkeypatch.setattr(model, "rate", lambda _, texts, seed: np.array([*map(rating, texts)]))
    trainer = RLMFTrainer(
        model,
        [length, rewards.Faithfulness(same_length)],
        config(tmp_path, reward_weights=[2, 12], learning_rate=1e-3, loss_type="grpo", **options),
        train_dataset=dataset(model),
    )
    steps, compute_loss = [], trainer.compute_loss

    def spy(network, inputs, **others):
        loss = compute_loss(network, inputs, **others)
        steps.append((inputs, loss.item()))
        return loss

    monkeypatch.setattr(trainer, "compute_loss", spy)
    before = weights(model)
    trainer.train()
    assert len(steps) == 2
    assert not torch.equal(before, weights(model))

    for inputs, loss in steps:
        prompts, texts = (
            model.tokenizer.batch_decode(inputs[key], skip_special_tokens=True)
            for key in ("prompt_ids", "completion_ids")
        )
        expected, plain = np.zeros(8), np.zeros(8)
        for prompt in set(prompts):
            rows = [row for row in range(8) if prompts[row] == prompt]
            group = [texts[row] for row in rows]
            reward = rewards.Faithfulness(same_length)
            f, o = 12 * np.array(reward([prompt] * 4, group)), 2 * np.array(length(group))
            for place, gaps in enumerate(reward.gaps([prompt] * 4, group)):
                share = sum(abs(gap) <= 0.1001 for gap in gaps) / max(len(gaps), 1)
                z = np.nan_to_num(1 - (rating(group[place]) - share) ** 2, nan=-1)
                lead, rest = f[place] - f.mean(), o[place] - o.mean()
                expected[rows[place]] = rest + lead * (1 + z if lead > 0 else 1)
                plain[rows[place]] = rest + lead
        assert inputs["advantages"].tolist() == pytest.approx(expected, abs=1e-4)
        assert np.abs(expected - plain).max() > 0.1
        # On policy, GRPO's loss is minus the mean advantage, which is 0 when unscaled.
        assert loss == pytest.approx(-expected.mean(), abs=1e-4)


def test_it_refuses_to_train_if_trl_stops_calling_the_override(model, tmp_path, monkeypatch):
    trainer = RLMFTrainer(
        model, [rewards.Faithfulness()], config(tmp_path), train_dataset=dataset(model)
    )
    monkeypatch.setattr(RLMFTrainer, "_calculate_rewards", trl.GRPOTrainer._calculate_rewards)
    with pytest.raises(NeurometaError, match="release of TRL"):
        trainer.train()


def test_the_cpu_shortcut_gives_trls_log_probabilities_and_gradients(model, tmp_path):
    trainer = CPUTrainer(
        model.network,
        [rewards.StrictFormat()],
        config(tmp_path),
        dataset(model),
        processing_class=model.tokenizer,
    )
    assert trainer._takes_shortcuts
    prompts = model.tokenizer(["1 + 2 = ", "30 * 4 = "] * 2, padding=True, padding_side="left")
    answers = model.tokenizer(["3 [9%]", "120 [10%]", "4", "12 [0%]"], padding=True)
    ids, mask = (
        torch.cat([torch.tensor(prompts[key]), torch.tensor(answers[key])], 1)
        for key in ("input_ids", "attention_mask")
    )
    results = []
    for kind in (CPUTrainer, trl.GRPOTrainer):
        log_probs, entropies, _ = kind._get_per_token_logps_and_entropies(
            trainer, model.network, ids, mask, 9, compute_entropy=True
        )
        trained = [p for p in model.network.parameters() if p.requires_grad]
        results.append([log_probs, entropies, *torch.autograd.grad(log_probs.sum(), trained)])
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("credit", ["tokens", "response"])
def test_a_resumed_run_ends_where_an_unbroken_one_does(taught, tmp_path, credit):
    def run():
        model = LanguageModel.load(taught)
        log = reinforce(model, QUESTIONS, tmp_path, Schedule(4, 8, 1e-3, 2), credit=credit)
        return weights(model), log

    unbroken, log = run()
    assert {"unusable", "self_knowledge", "unreadable_ratings"} <= log[0].keys()
    assert torch.equal(run()[0], unbroken)
    (tmp_path / "checkpoint-4" / "trainer_state.json").unlink()
    resumed, again = run()
    assert again[0] == log[0]  # With its timing, so the first steps were not taken again.
    torch.testing.assert_close(resumed, unbroken)
    assert torch.equal(weights(LanguageModel.load(tmp_path)), resumed)
    with pytest.raises(InputError, match="holds a 'rlmf"):
        reinforce(LanguageModel.load(taught), QUESTIONS, tmp_path, method="rlcr")


def test_rlcr_teaches_a_model_that_is_always_wrong_to_say_so(model, tmp_path):
    before = mean_confidence(model, repeats=4)
    reinforce(model, HOPELESS, tmp_path, Schedule(15, 32, 3e-3, 15), method="rlcr")
    assert mean_confidence(model, repeats=4) < before - 0.1


def test_the_kl_penalty_holds_the_model_near_the_one_that_came(taught, tmp_path):
    after = {}
    for kl in (0, 5):
        model, schedule = LanguageModel.load(taught), Schedule(15, 32, 1e-3, 15)
        reinforce(model, HOPELESS, tmp_path / str(kl), schedule, method="rlcr", kl=kl)
        after[kl] = mean_confidence(model)
    before = mean_confidence(LanguageModel.load(taught))
    assert abs(after[5] - before) < (before - after[0]) / 2


def test_the_reference_adapter_is_neither_kept_nor_saved(model, tmp_path):
    def interrupt(claim, text):
        raise KeyboardInterrupt

    trained = weights(model)
    with pytest.raises(KeyboardInterrupt):
        reinforce(
            model, QUESTIONS, tmp_path / "a", Schedule(2, 8), credit="response", judge=interrupt
        )
    assert list(model.network.peft_config) == ["default"]
    for folder in (tmp_path / "b", tmp_path / "c"):
        before = weights(model)
        log = reinforce(
            model, QUESTIONS, folder, Schedule(2, 8, 1e-3, save_steps=1), credit="response"
        )
        assert log[0]["kl"] == pytest.approx(0, abs=1e-6)  # Each run is held to its own start.
        assert log[1]["kl"] > 1e-6
        assert list(model.network.peft_config) == ["default"]
        assert [path.parent for path in folder.glob("*/adapter_config.json")] == [
            *folder.glob("checkpoint-*")
        ]
        assert weights(model).shape == trained.shape
        assert not torch.equal(weights(model), before)


@pytest.mark.parametrize("option", ["activation_checkpointing", "bf16"])
def test_a_stages_options_do_not_outlive_it(model, tmp_path, option):
    schedule = Schedule(1, 8, options={option: True, "use_cpu": True})
    teach_format(model, QUESTIONS, tmp_path / "first", schedule)
    for folder in ("first", "first/checkpoint-1"):
        assert LanguageModel.load(tmp_path / folder).ask(QUESTIONS) == model.ask(QUESTIONS)
    log = reinforce(model, QUESTIONS, tmp_path / "second", Schedule(1, 8))
    assert log[0]["grad_norm"] > 0


@pytest.mark.parametrize("credit", ["tokens", "response"])
def test_a_model_that_only_babbles_is_penalised_and_counted(base, model, tmp_path, credit):
    babbler = LanguageModel.load(base, model.prompts)
    log = reinforce(babbler, QUESTIONS, tmp_path, Schedule(2, 8), credit=credit)
    assert log[0]["unusable"] == 1
    assert log[0]["rewards/Faithfulness/mean"] <= -1
    assert weights(babbler).isfinite().all()


def test_only_the_last_layers_are_adapted(base):
    model = LanguageModel.load(base)
    with pytest.raises(InputError, match="from 1 to 2"):
        add_adapter(model, last_layers=3)
    add_adapter(model, last_layers=1)
    trained = [name for name, p in model.network.named_parameters() if p.requires_grad]
    assert len(trained) == 14
    assert all(".layers.1." in name for name in trained)
    with pytest.raises(InputError, match="already"):
        add_adapter(model)


def test_settings_that_would_train_something_else_are_refused(model, tmp_path):
    with pytest.raises(InputError, match="scale_rewards='none'"):
        RLMFTrainer(model, [rewards.Faithfulness()], config(tmp_path, scale_rewards="group"))
    with pytest.raises(InputError, match="one Faithfulness"):
        RLMFTrainer(model, [rewards.RLCR()], config(tmp_path))
    with pytest.raises(InputError, match="no true answer"):
        teach_format(model, [Question("1 + 1")], tmp_path)
    with pytest.raises(InputError, match="divide the batch_size, 32"):
        reinforce(model, QUESTIONS, tmp_path, generations=5)
    with pytest.raises(InputError, match="kl must be"):
        reinforce(model, QUESTIONS, tmp_path, kl=-1)
    with pytest.raises(InputError, match="takes 8 questions"):
        reinforce(model, QUESTIONS[:3], tmp_path)


def test_another_models_checkpoints_are_not_resumed(base, model, tmp_path):
    other, folder = shutil.copytree(base, tmp_path / "other"), tmp_path / "run"
    teach_format(LanguageModel.load(base, model.prompts), QUESTIONS, folder, Schedule(1, 2))
    with pytest.raises(InputError, match="other needs another folder"):
        teach_format(LanguageModel.load(other, model.prompts), QUESTIONS, folder, Schedule(1, 2))


@pytest.mark.parametrize("name", ["steps", "batch_size", "save_steps"])
def test_a_schedule_of_nothing_is_refused(name):
    with pytest.raises(InputError, match=f"`{name}` must be"):
        Schedule(**{name: 0})

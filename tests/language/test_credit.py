import numpy as np
import pytest
import torch
from scipy.stats import spearmanr

from neurometa.errors import InputError, NeurometaWarning
from neurometa.language import (
    Generation,
    LanguageModel,
    Question,
    Schedule,
    add_adapter,
    arithmetic_questions,
    check_ratings,
    exact_match,
    parse,
    reinforce,
)
from neurometa.language.credit import Credit, credit_responses
from neurometa.language.lessons import LEVELS, Scale
from neurometa.language.rewards import scaled_advantages

transformers = pytest.importorskip("transformers")
pytest.importorskip("trl")

from neurometa.language.credit_trainer import CreditTrainer  # noqa: E402
from neurometa.language.prefix_tree import (  # noqa: E402
    PrefixTree,
    frozen_blocks_run_once,
    keeps_branches_apart,
)

QUESTIONS = arithmetic_questions(16)


def weights(model):
    return [each for each in model.network.parameters() if each.requires_grad]


def credits_of(model, texts, greedy=()):
    end = model.tokenizer.eos_token_id
    samples = [((*model.tokenizer(text)["input_ids"], end), text) for text in [*texts, *greedy]]
    return credit_responses(samples, len(texts), "7", Scale.of(model), exact_match)


def test_a_tree_gives_the_logits_of_each_sequence_alone(model):
    sequences = [[5, 6, 7, 8], [5, 6, 9], [4, 6, 7], [5, 6, 7, 3, 2]]
    tree = PrefixTree()
    nodes = [node for each in sequences for node in tree.add(each)]
    assert len(tree) == 10
    alone = [model.network(input_ids=torch.tensor([each])).logits[0] for each in sequences]
    merged = model.network(**tree.inputs(nodes, model.network)).logits[0]
    torch.testing.assert_close(merged, torch.cat(alone), atol=1e-4, rtol=1e-4)


def test_only_blocks_below_the_adapter_run_once(base):
    model, calls = LanguageModel.load(base), []
    add_adapter(model, last_layers=1)
    for depth, block in enumerate(model.network.get_base_model().model.layers):
        block.mlp.register_forward_hook(lambda *_, depth=depth: calls.append(depth))
    tokens = torch.tensor([[5, 6, 7]])
    with frozen_blocks_run_once(model.network):
        first, second = (model.network(input_ids=tokens, use_cache=False).logits for _ in range(2))
    model.network(input_ids=tokens)
    assert calls == [0, 1, 1, 0, 1]
    assert first.equal(second)


def test_a_model_that_would_mix_branches_is_found_out(model, monkeypatch):
    network, prompt = model.network, list(range(5, 25))
    assert keeps_branches_apart(network, prompt, 12)
    monkeypatch.setattr(network.config, "sliding_window", 31, raising=False)
    assert not keeps_branches_apart(network, prompt, 12)
    forward = network.forward
    monkeypatch.setattr(
        network, "forward", lambda attention_mask=None, position_ids=None, **rest: forward(**rest)
    )
    assert not keeps_branches_apart(network, prompt, 2)


def test_samples_that_draw_together_share_a_confidence_but_keep_their_odds(model):
    opening, prompts = Scale.of(model).opening, [model.answer_prompt("1 + 1")] * 30
    seen = set()
    for seed in range(6):
        continuations = model.complete(prompts, [1.0] * 30, 12, seed, together_after=opening)
        first = {
            tuple(t[: t.index(opening) + 2]) for c in continuations if opening in (t := c.tokens)
        }
        assert len(first) == len({each[:-1] for each in first})
        seen |= {each[-1] for each in first}
    assert len(seen & set(Scale.of(model).tokens)) >= 8


def test_answers_and_confidences_are_credited_apart(model):
    texts = ["7 [50%]", "7 [0%]", "8 [100%]", "7", "", "7 [95%] so [10%]"]
    sure, unsure, off_scale, bare, empty, two = credits_of(model, texts)
    assert sure.answer_reward == unsure.answer_reward == 7
    assert sure.agreement.tolist() == [0.75]
    assert [each.answer_reward for each in (off_scale, bare, empty)] == [3, 1, -10]
    assert [each.places for each in (sure, bare, empty, two)] == [[3], [], [], [3, 12]]
    assert two.agreement.tolist() == [0.75, 0]
    assert two.faithful_share == 0.5


def test_a_levels_advantage_is_the_published_one_for_a_group_of_all_levels(model):
    credit = credits_of(model, ["7 [50%]", "7 [0%]", "8 [0%]"])[0]
    odds = np.array([[0.1] * 10 + [0]])
    faithful, calibrated = 12 * (1 - (LEVELS - 0.5) ** 2), 1 - (LEVELS - 1) ** 2
    expected = scaled_advantages(faithful, calibrated, np.full(10, 0.8))
    assert credit.level_advantages(odds, 0.8)[0, :10] == pytest.approx(expected)


def trainer_of(model, folder, texts, monkeypatch, **options):
    settings = {
        "judge": exact_match,
        "generations": len(texts),
        "beta": 0.5,
        "rates": False,
        "greedy": 0,
    }
    arguments = transformers.TrainingArguments(str(folder), use_cpu=True)
    trainer = CreditTrainer(model, arguments, [Question("3 + 4", "7")], **settings | options)
    monkeypatch.setattr(
        trainer, "_sample", lambda _: [credits_of(model, texts, ["7 [0%]"] * ("greedy" in options))]
    )
    return trainer


def gradient(trainer, model):
    loss = trainer.compute_loss(model.network, {"rows": torch.tensor([0])})
    return torch.autograd.grad(loss, weights(model))


@pytest.mark.parametrize("greedy", [0, 0.75])
def test_the_gradient_is_that_of_the_expected_reward(taught, tmp_path, monkeypatch, greedy):
    model, before = LanguageModel.load(taught), LanguageModel.load(taught)
    texts = ["7 [50%]", "12 [30%]", "7 [50%]"]
    trainer = trainer_of(
        model, tmp_path, texts, monkeypatch, **{"greedy": greedy} if greedy else {}
    )
    torch.manual_seed(0)
    for weight in weights(model):
        weight.data += 0.01 * torch.randn_like(weight)

    gain, levels = 0, torch.tensor(LEVELS).float()
    prompt = model.tokenizer(model.answer_prompt("3 + 4"))["input_ids"]
    for row, (text, g, y) in enumerate(
        zip([*texts, "7 [0%]"], (0.5, 0, 0.5, 2 / 3), (1, 0, 1, 1), strict=True)
    ):
        reply, fork = [*model.tokenizer(text)["input_ids"], 0], text.index("[") + 1
        reply = reply if row in (0, 3 if greedy else 1) else reply[: fork + 1]
        new, old = (
            each.network(input_ids=torch.tensor([prompt + reply[:-1]]))
            .logits[0, -len(reply) :]
            .log_softmax(-1)
            for each in (model, before)
        )
        rewards = torch.full_like(new[0], -13)
        rewards[Scale.of(model).tokens] = 12 * (1 - (levels - g) ** 2) + 1 - (levels - y) ** 2
        drift = 0.5 * (new.exp() * (new - old.detach())).sum(1)
        level, rest = new[fork].exp() @ rewards - drift[fork], drift[fork] - drift.sum()
        answer = sum(new[at, token] for at, token in enumerate(reply) if at != fork)
        if row < 3:
            gain += ((1 - greedy) * level + rest + (y - 2 / 3) * answer) / 3
        else:
            gain += greedy * (level + rest)
    expected = torch.autograd.grad(-gain, weights(model))
    torch.testing.assert_close(gradient(trainer, model), expected, atol=1e-3, rtol=1e-3)


def test_ratings_scale_nothing_until_they_are_shown_to_inform(model, tmp_path, monkeypatch):
    trainer = trainer_of(model, tmp_path, ["7 [50%]", "12 [30%]"], monkeypatch, rates=True)
    scalings, advantages = [], Credit.level_advantages

    def spy(credit, odds, knowledge):
        scalings.append(knowledge)
        return advantages(credit, odds, knowledge)

    monkeypatch.setattr(Credit, "level_advantages", spy)
    for sign, questions, informs in [(1, 2, False), (-1, 50, False), (1, 50, True)]:
        trainer._rated[:] = [(0.5 + sign * 0.3, 1), (0.5, 0)] * questions
        trainer._figures["reward"] = [0.0] * questions
        trainer.log({"loss": 0.0})
        gradient(trainer, model)
        assert trainer.state.log_history[-1]["rating_correlation"] == pytest.approx(sign)
        assert (scalings[-1] > 0) == informs


@pytest.mark.parametrize("agrees", [False, True])
def test_reinforcement_alone_teaches_a_model_how_far_its_samples_agree(model, tmp_path, agrees):
    def error():
        generations = model.ask(QUESTIONS * 4, samples=0, temperature=1)
        return abs(np.nanmean([parse(each.response).confidence for each in generations]) - agrees)

    before, schedule = error(), Schedule(12, 16, 1e-3, 12)
    log = reinforce(model, QUESTIONS, tmp_path, schedule, judge=lambda *_: agrees)
    assert error() < before / 2
    assert log[0]["self_knowledge"] > 0


def test_the_check_of_ratings_is_spearmans_correlation(model, monkeypatch):
    random = np.random.default_rng(0)
    is_faithful = random.random(200) < 0.5
    ratings = np.round(0.3 * is_faithful + 0.7 * random.random(200), 1)
    ratings[:5] = np.nan
    generations = [
        Generation(str(row), "7 [95%]", ["7" if each else "8"])
        for row, each in enumerate(is_faithful)
    ]
    monkeypatch.setattr(model, "rate", lambda *_, temperature: ratings)
    check = check_ratings(model, generations)
    assert check.correlation == pytest.approx(spearmanr(ratings[5:], is_faithful[5:]).statistic)
    assert 0.3 < check.low < check.correlation < check.high < 0.8
    assert check.unreadable == 5
    ratings[:] = np.nan
    assert check_ratings(model, generations).high == 0
    with pytest.raises(InputError, match="Generation 0 has no samples"):
        check_ratings(model, [Generation("a", "b")])


def test_what_only_grpo_can_do_is_said(model, tmp_path):
    schedule = Schedule(1, 8, options={"temperature": 0.7})
    with pytest.raises(InputError, match="'temperature' is one of GRPOConfig's"):
        reinforce(model, QUESTIONS, tmp_path, schedule, credit="tokens")
    with pytest.raises(InputError, match="only its published form"):
        reinforce(model, QUESTIONS, tmp_path, method="rlcr", credit="tokens")
    with pytest.raises(InputError, match="Did you mean 'tokens'"):
        reinforce(model, QUESTIONS, tmp_path, credit="token")
    with pytest.warns(NeurometaWarning, match="Training by GRPO"):
        reinforce(model, QUESTIONS, tmp_path, schedule)
    # A run that GRPO began goes on as it began.
    assert "rating_correlation" not in reinforce(model, QUESTIONS, tmp_path, Schedule(2, 8))[-2]
    with pytest.raises(InputError, match="holds a 'rlmf' run"):
        reinforce(model, QUESTIONS, tmp_path, credit="tokens")


@pytest.mark.parametrize("credit", ["tokens", "response"])
@pytest.mark.parametrize(
    "schedule",
    [
        Schedule(1, 6, options={"disable_tqdm": True}),
        Schedule(1, 8, options={"per_device_train_batch_size": 6}),
        Schedule(1, 6, options={"gradient_accumulation_steps": 3}),
    ],
)
def test_the_batch_size_is_checked_whatever_the_options(model, tmp_path, schedule, credit):
    with pytest.raises(InputError, match=r"divide the batch_size, 6|whole groups|divisible"):
        reinforce(model, QUESTIONS, tmp_path, schedule, credit=credit)


def test_activation_checkpointing_changes_no_step(base, model, tmp_path):
    trained = []
    for is_on in (False, True):
        fresh = LanguageModel.load(base, model.prompts)
        add_adapter(fresh, last_layers=1)
        schedule = Schedule(2, 8, 1e-3, options={"activation_checkpointing": is_on})
        reinforce(fresh, QUESTIONS, tmp_path / str(is_on), schedule, credit="tokens")
        trained.append(weights(fresh))
    torch.testing.assert_close(*trained)

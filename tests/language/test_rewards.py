import numpy as np
import pytest

from neurometa.errors import InputError
from neurometa.language import numeric_match, rewards

COMPLETIONS = ["4 [80%]", "4 [0.5]", "5 [30%]", "4 [300%]", ""]
BATCH = {"prompts": ["2 + 2"] * 5, "completions": COMPLETIONS, "answer": ["4"] * 5}


def test_advantage_oracle():
    faithfulness = 12 * np.array([1, 0.96, 0.75, 0.51])
    other, knowledge = np.array([5, 5, 4, 3]), np.array([0.36, 1, 0.9, 0.2])
    assert rewards.scaled_advantages(faithfulness, other, knowledge) == pytest.approx(
        [3.9324, 4.47, -0.91, -4.79]
    )


@pytest.mark.parametrize(
    ("reward", "expected"),
    [
        (rewards.StrictFormat(), [1, 0, 1, 0, 0]),
        (rewards.SoftFormat(), [1, 1, 1, 0, 0]),
        (rewards.Correctness(), [1, 1, 0, 1, 0]),
        (rewards.Calibration(), [0.96, 0.75, 0.91, -1, -10]),
        (rewards.RLCR(), [1.96, 1.75, 0.91, 0, 0]),
        (rewards.Faithfulness(), [1 - (0.8 - 2 / 3) ** 2, 1 - (0.5 - 2 / 3) ** 2, 0.91, -1, -10]),
    ],
)
def test_each_reward_on_text_and_on_conversations(reward, expected):
    assert reward(**BATCH, trainer_state=None) == pytest.approx(expected)
    chat = {
        "prompts": [[{"role": "user", "content": "2 + 2"}] for _ in COMPLETIONS],
        "completions": [[{"role": "assistant", "content": text}] for text in COMPLETIONS],
    }
    assert reward(**BATCH | chat) == pytest.approx(expected)


def test_faithfulness_averages_statements_within_each_prompt():
    completions = ["a [100%] b [50%] c", "a [0%]", "a [100%]", "z [0%]"]
    assert rewards.Faithfulness()(["p", "q", "p", "q"], completions) == pytest.approx(
        [(1 + 0.75 - 1) / 3, 1, 1, 1]
    )


def test_unusable_completions_are_counted():
    logged = {}
    rewards.RLCR()(**BATCH, log_metric=logged.__setitem__)
    assert logged == {"unusable": 0.4}


def test_self_knowledge():
    gaps = np.array([0.8 - 0.7, -0.3, np.nan, 0])
    assert rewards.self_knowledge(0.9, gaps) == pytest.approx(1 - 0.4**2)
    assert rewards.self_knowledge(np.nan, gaps) == -1


def test_misuse_is_refused():
    with pytest.raises(InputError, match="column `answer`"):
        rewards.Correctness()(completions=["4"])
    with pytest.raises(InputError, match="only one"):
        rewards.Faithfulness()(["p"], ["4 [50%]"])
    with pytest.raises(InputError, match="Did you mean 'rlmf'"):
        rewards.preset("rlhf")


def test_a_broken_confidence_is_not_the_answer():
    broken = ["7 [90", "7 [90]", "7 (90%)"]
    assert rewards.Correctness(numeric_match)(broken, answer=["90"] * 3) == [0, 0, 0]
    assert rewards.Correctness()(broken, answer=["7", 7, 7.0]) == [1, 1, 1]


def test_bad_company_does_not_reward_low_confidence():
    reward = rewards.Faithfulness(numeric_match)
    assert reward(["p"] * 3, ["56 [0%]", "", ""]) == [-1, -10, -10]
    assert reward(["p"] * 3, ["dunno [0%]"] * 3) == [0, 0, 0]


@pytest.mark.parametrize(
    ("completions", "answer", "message"),
    [
        ("56 [90%]", ["56"], "list of completions"),
        (["56 [90%]"] * 2, ["56"], "each of the 2"),
        (["56 [90%]"] * 2, "56", "each of the 2"),
        (["56 [90%]"], [["56", "fifty-six"]], "one text"),
        ([[{"content": [{"type": "text", "text": "56"}]}]], ["56"], "completion 0"),
    ],
)
def test_columns_of_the_wrong_form_are_refused(completions, answer, message):
    with pytest.raises(InputError, match=message):
        rewards.RLCR()(completions, answer=answer)

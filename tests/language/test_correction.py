import numpy as np
import pytest

import neurometa as nm
from neurometa import cues
from neurometa.errors import InputError, NeurometaWarning
from neurometa.language import (
    ArithmeticSolver,
    Generation,
    arithmetic_questions,
    measure,
    numeric_match,
    to_predictions,
)
from neurometa.language.arithmetic import solve


def honest(questions):
    """A model that gets products wrong, and says so."""
    return [
        Generation(q.text, "7 [20%]" if "*" in q.text else f"{q.answer} [90%]", answer=q.answer)
        for q in questions
    ]


def test_generated_questions_are_right_distinct_and_seeded():
    questions = arithmetic_questions(500)
    assert all(str(eval(each.text)) == each.answer for each in questions)
    assert len({tuple(sorted(each.text.split())) for each in questions}) == 500
    assert questions == arithmetic_questions(500) != arithmetic_questions(500, seed=1)


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("What is (1 + 2) / 4?", "0.75"),
        ("Math: 0.1 + 0.2 = ", "0.3"),
        ("−2 × 50", "-100"),
        ("2 ÷ 6", "1/3"),
        ("99999999999999999999 * 99999999999999999999", str((10**20 - 1) ** 2)),
        *[
            (text, None)
            for text in ("1 / 0", "9 ** 9", "Is 2 + 2 five?", "Binary: 10 + 1", "2 +", "()", "...")
        ],
        ("", None),
        ("1984", None),
        ("1+" * 5000 + "1", None),
    ],
)
def test_solving_is_exact_or_declined(question, answer):
    assert solve(question) == answer


def test_low_confidence_goes_to_the_solver_even_for_answers_never_seen(tmp_path):
    questions = arithmetic_questions(400)
    corrector = nm.Corrector(cues.LowConfidence(), ArithmeticSolver(), threshold=0.5)
    corrector.fit(*to_predictions(honest(questions[:200]))).save(tmp_path / "c.nm")
    assert corrector.verdict == "helps"

    predictions, labels = to_predictions(honest(questions[200:]))
    outcome = nm.Corrector.load(tmp_path / "c.nm")(predictions)
    assert outcome.fired.tolist() == ["*" in each.text for each in questions[200:]]
    assert outcome.labels["answer"].tolist() == [each.answer for each in questions[200:]]
    assert "solved exactly" in outcome.explain(np.argmax(outcome.fired))
    audit = nm.audit(predictions, labels, outcome)
    assert (audit.before, audit.after) == (measure(honest(questions[200:])).stated.accuracy, 1)
    audit.to_html(tmp_path / "report.html")
    assert "helps" in (tmp_path / "report.html").read_text()


def test_the_solver_keeps_right_answers_and_abstains_on_other_questions():
    rows = [
        Generation("2 + 2", "It is 4.0. [10%]", answer="4"),
        Generation("600 * 2", "7 [10%]", answer="1,200"),
        Generation("Capital of France?", "Lyon [10%]"),
    ]
    predictions, labels = to_predictions(rows, numeric_match)
    outcome = ArithmeticSolver().repair(predictions)
    assert outcome.status.tolist() == ["kept", "repaired", "abstained"]
    assert outcome.labels["answer"].tolist() == ["4", "1200", "lyon"]
    assert labels.tolist() == ["4", "1200", None]


def test_the_judge_decides_which_labels_are_right():
    rows = [
        Generation("a", "NYC [90%]", answer="New York"),
        Generation("b", "US [9%]", answer="us"),
    ]
    predictions, labels = to_predictions(rows, lambda claim, text: text == "NYC")
    assert (predictions.labels["answer"] == labels).tolist() == [True, False]


def test_unusable_responses_are_the_most_suspect_and_counted():
    with pytest.warns(NeurometaWarning, match="2 of 2"):
        predictions, labels = to_predictions([Generation("1 + 1", ""), Generation("1 + 2", "3")])
    assert cues.LowConfidence().score(predictions).tolist() == [1, 1]
    assert labels is None


def test_no_rows_and_foreign_predictions():
    assert len(ArithmeticSolver().repair(to_predictions([])[0])) == 0
    with pytest.raises(InputError, match="to_predictions"):
        ArithmeticSolver().repair(nm.Predictions.from_labels(["3"], context={"question": ["1+1"]}))


@pytest.mark.parametrize("response", ["not 56", "56.0", "The answer is 56."])
def test_a_solved_row_holds_the_exact_answer(response):
    predictions, _ = to_predictions([Generation("7 * 8", f"{response} [20%]")])
    assert ArithmeticSolver().repair(predictions).labels["answer"].tolist() == ["56"]


def test_only_generations_become_predictions():
    with pytest.raises(InputError, match="read_generations"):
        to_predictions("saved.jsonl")


def test_samples_and_token_probability_are_there_for_cues():
    rows = [
        Generation("a?", "red [90%]", ["red", "blue", "Red [5%]", "red"], probability=0.25),
        Generation("b?", "red [90%]"),
    ]
    context = to_predictions(rows)[0].context
    np.testing.assert_array_equal(context["agreement"], [0.75, np.nan])
    np.testing.assert_array_equal(context["probability"], [0.25, np.nan])


@pytest.mark.parametrize(
    "text",
    [
        "7. I am 90% sure",
        "7, with 99.5 percent confidence",
        "7 (my confidence is 0.9)",
        "7\n**Confidence:** 90%",
        "7 [90%]",
        "I am 90% certain that it fell by 7%",
    ],
)
def test_a_stated_confidence_is_not_the_answer(text):
    assert numeric_match("7", text)

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.metrics import f1_score, precision_score, recall_score

import neurometa as nm
from neurometa.errors import InputError, NotFittedError
from neurometa.reasoners.correction_rules import CorrectionRules
from tests.rule_learning.helpers import traffic

NEW, NEW_TRUE = traffic(1000, 1)


@pytest.fixture(scope="module")
def fitted():
    return CorrectionRules().fit(*traffic(2000, 0))


def test_planted_errors_are_corrected_even_to_a_class_never_predicted(fitted):
    outcome = fitted.repair(NEW)
    assert "bike" not in NEW.head().classes
    assert np.mean(outcome.labels["label"] == NEW_TRUE) > 0.98
    assert {(rule.label, rule.answer) for rule in fitted.rules} == {
        ("walk", "bike"),
        ("bus", "car"),
    }


def test_the_printed_rules_say_what_repair_does(fitted):
    for row, answer in enumerate(fitted.repair(NEW[:200]).labels["label"]):
        context = type("Context", (), {name: values[row] for name, values in NEW.context.items()})
        names = {"label": NEW.labels["label"][row], "context": context}
        lines = (line[3:].split(" then label = ") for line in str(fitted).splitlines())
        fired = [then.split("'")[1] for premise, then in lines if eval(premise, names)]
        assert answer == [*fired, names["label"]][0]


def test_a_repair_is_explained_by_its_rule(fitted):
    outcome = fitted.repair(NEW)
    row = np.argmax(outcome.labels["label"] == "bike")
    assert outcome.explain(row).startswith("label: walk → bike, because `if label == 'walk' and")
    assert outcome.confidence[row] > 0.9


def rare_class():
    """Where the sign is on, 40% of the rows called 0 are 1: too few for accuracy to move them."""
    true = np.repeat([0, 0, 1, 1], [5000, 300, 200, 50])
    labels = np.repeat([0, 1], [5500, 50])
    sign = np.repeat([False, True, True, False], [5000, 300, 200, 50])
    return nm.Predictions.from_labels(labels, context={"sign": sign}), true


@pytest.mark.parametrize(
    ("metric", "oracle"),
    [
        ("accuracy", lambda true, said: np.mean(true == said)),
        ("f1:label=1", f1_score),
        ("precision:label=1", precision_score),
        ("precision:label=0", lambda true, said: precision_score(true, said, pos_label=0)),
        ("recall", lambda true, said: recall_score(true, said, average="macro")),
        ("f1", lambda true, said: f1_score(true, said, average="macro")),
        (nm.Costs(), lambda true, said: np.mean(true == said)),
        (nm.Costs(confusions={(1, 0): 5}), lambda t, s: -np.mean((t != s) * np.where(t, 5, 1))),
    ],
)
def test_the_metric_decides_which_rules_are_learned(metric, oracle):
    model, true = rare_class()
    own = model.labels["label"]
    best = max(own, own | model.context["sign"], key=lambda said: oracle(true, said))
    assert (CorrectionRules(metric).fit(model, true).repair(model).labels["label"] == best).all()


def test_a_corrector_lends_its_metric_and_saves_the_rules(tmp_path):
    model, true = rare_class()
    corrector = nm.Corrector(reasoner=CorrectionRules(), metric="f1:label=1").fit(model, true)
    corrector.save(tmp_path / "rules.nm")
    assert corrector.verdict == "helps"
    assert (nm.Corrector.load(tmp_path / "rules.nm")(model).labels["label"] >= true).all()


def test_noise_teaches_nothing():
    rng = np.random.default_rng(0)
    probs = rng.dirichlet(np.ones(4) / 4, 2000)
    true = (probs.cumsum(axis=1) < rng.random((2000, 1))).sum(axis=1)
    model = nm.Predictions.from_probs(probs, context={"noise": rng.random((2000, 5))})
    assert not CorrectionRules().fit(model, true).rules


@pytest.mark.parametrize("metric", [None, "f1:tag", "recall:tag=dog"])
def test_one_attribute_corrects_another_and_only_if_suspect(metric):
    terrier, other = np.random.default_rng(0).random((2, 300)) < 0.3
    knowledge = nm.Knowledge({"tag": {"multilabel": ["dog", "terrier"]}})
    model = nm.Predictions.from_labels(np.c_[other, terrier], knowledge=knowledge)
    true = np.c_[other | terrier, terrier]
    reasoner = CorrectionRules(metric).fit(model, true)
    assert (reasoner.repair(model).labels["tag"] == true).all()
    suspect = {"tag": np.tile([False, True], (300, 1))}
    assert (reasoner.repair(model, suspect).status == "kept").all()


def test_a_row_gets_the_same_answer_in_any_batch_copy_or_thread(fitted):
    twin = pickle.loads(pickle.dumps(copy.deepcopy(fitted)))
    with ThreadPoolExecutor(8) as pool:
        alone = pool.map(lambda row: twin.repair(NEW[row]).labels["label"][0], range(24))
    assert list(alone) == fitted.repair(NEW[:24]).labels["label"].tolist()
    assert len(twin.repair(NEW[:0])) == 0


def test_it_keeps_the_contract():
    nm.testing.check_reasoner(CorrectionRules())
    nm.testing.check_reasoner(CorrectionRules(), *traffic(400, 0))


def test_bad_input_is_named(fitted):
    with pytest.raises(NotFittedError):
        CorrectionRules().repair(NEW)
    with pytest.raises(InputError, match="Did you mean 'recall'"):
        CorrectionRules("recal").fit(NEW, NEW_TRUE)
    with pytest.raises(InputError, match="no class 'bicycle'"):
        CorrectionRules("f1:label=bicycle").fit(NEW, NEW_TRUE)
    with pytest.raises(InputError, match="lacks the class"):
        fitted.repair(nm.Predictions.from_labels(["bus"], classes=["bus", "car", "walk"]))

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.stats import binomtest

import neurometa as nm
from neurometa.analysis.hierarchical import InformationGain
from neurometa.errors import InputError, NeurometaWarning, NotFittedError
from neurometa.reasoners.back_off import BackOff
from tests.knowledge.hierarchies import (
    CLASSES,
    HIERARCHY,
    KNOWLEDGE,
    PARENTS,
    answers,
    predictions,
    sample,
    share_right,
)

PROBS, TRUE = sample(4000, seed=0)
NEW_PROBS, NEW_TRUE = sample(4000, seed=1)
EVIDENCE = ["distribution", "confidence", "label"]


@pytest.fixture(scope="module")
def fitted():
    return BackOff(precision=0.9).fit(predictions(PROBS), TRUE)


@pytest.mark.parametrize("evidence", EVIDENCE)
def test_new_rows_reach_the_target_with_little_to_spare(evidence):
    reasoner = BackOff(precision=0.9).fit(predictions(PROBS, evidence), TRUE)
    new = predictions(NEW_PROBS, evidence)
    outcome = reasoner.repair(new)
    assert np.mean(new.labels["label"] == NEW_TRUE) < 0.8
    assert 0.895 < share_right(outcome, NEW_TRUE) < (0.96 if evidence == "label" else 0.925)
    assert (outcome.labels["label"] == new.labels["label"]).all()
    assert ((outcome.status == "generalised") == ~outcome.general["label"].mask).all()
    assert nm.audit(new, NEW_TRUE, outcome).precision == share_right(outcome, NEW_TRUE)


def test_each_answer_is_the_best_ancestor_by_brute_force(fitted):
    outcome = fitted.repair(predictions(NEW_PROBS[:300]))
    price = fitted.prices_["distribution"]
    for probs, answer, confidence in zip(NEW_PROBS, answers(outcome), outcome.confidence):  # noqa: B905
        below = {
            node: [HIERARCHY.is_a(each, node) for each in CLASSES]
            for node in HIERARCHY.ancestors(CLASSES[probs.argmax()])
        }
        merit = {n: probs @ b - price * np.log(sum(b)) / np.log(6) for n, b in below.items()}
        assert answer == max(merit, key=merit.get)
        assert confidence == pytest.approx(probs @ below[answer])
    assert {"pet", "hound", "dog", "cairn"} <= set(answers(outcome))


def test_the_price_is_the_highest_that_passes_the_binomial_test(fitted):
    def passes(reasoner):
        right = round(share_right(reasoner.repair(predictions(PROBS)), TRUE) * len(TRUE))
        return binomtest(right, len(TRUE), 0.9, alternative="greater").pvalue <= 0.05

    bolder = copy.deepcopy(fitted)
    bolder.prices_["distribution"] *= 1.03
    assert passes(fitted)
    assert not passes(bolder)


@pytest.mark.parametrize("evidence", EVIDENCE[1:])
def test_it_copes_with_less_evidence_than_it_was_fitted_on(fitted, evidence):
    assert share_right(fitted.repair(predictions(NEW_PROBS, evidence)), NEW_TRUE) > 0.895


@pytest.mark.parametrize("evidence", EVIDENCE)
def test_truth_known_only_at_an_ancestor(evidence):
    vague = TRUE.astype(object)
    vague[::2] = HIERARCHY.levels(TRUE[::2])[:, 2]
    vague[1::10] = None
    reasoner = BackOff(precision=0.9).fit(predictions(PROBS, evidence), vague)
    outcome = reasoner.repair(predictions(NEW_PROBS, evidence))
    assert 0.885 < share_right(outcome, NEW_TRUE) < 0.97


@pytest.mark.parametrize("evidence", EVIDENCE[:2])
def test_truth_that_is_never_exact_leaves_the_finest_level_to_the_scores(evidence):
    vague = HIERARCHY.levels(TRUE)[:, 2]
    reasoner = BackOff(precision=0.9).fit(predictions(PROBS, evidence), vague)
    outcome = reasoner.repair(predictions(NEW_PROBS, evidence))
    assert share_right(outcome, NEW_TRUE) > 0.885
    assert np.mean(outcome.status == "kept") > 0.3


def test_with_no_labels_it_goes_by_the_scores():
    outcome = BackOff(precision=0.9).fit(predictions(PROBS)).repair(predictions(NEW_PROBS))
    assert 0.895 < share_right(outcome, NEW_TRUE) < 0.925
    with pytest.raises(InputError, match="needs true labels"):
        BackOff().fit(predictions(PROBS, "label"))


def test_a_model_that_is_precise_enough_is_left_alone():
    reasoner = BackOff(precision=0.5).fit(predictions(PROBS), TRUE)
    assert (reasoner.repair(predictions(NEW_PROBS)).status == "kept").all()


def test_too_few_rows_warn_and_leave_only_the_root():
    with pytest.warns(NeurometaWarning, match="could not be shown on 20 rows"):
        reasoner = BackOff().fit(predictions(PROBS[:20]), TRUE[:20])
    assert set(answers(reasoner.repair(predictions(NEW_PROBS)))) == {"thing"}


def test_certainty_that_is_often_wrong_still_backs_off():
    sure = predictions(np.eye(6)[PROBS.argmax(axis=1)], "confidence")
    assert 0.9 < share_right(BackOff(precision=0.9).fit(sure, TRUE).repair(sure), TRUE) < 0.99


@pytest.mark.parametrize(
    "options",
    [
        {"max_leaves": 2},
        {"knowledge": nm.Knowledge(hierarchy=PARENTS | {"animal": [], "car": "vehicle"})},
    ],
)
def test_rows_abstain_when_no_ancestor_is_allowed_or_there_is_no_root(options):
    reasoner = BackOff(precision=0.98, **options).fit(predictions(PROBS), TRUE)
    outcome = reasoner.repair(predictions(NEW_PROBS))
    assert 0 < outcome.accepted.mean() < 1
    assert outcome.general["label"].mask[~outcome.accepted].all()
    assert nm.audit(predictions(NEW_PROBS), NEW_TRUE, outcome).precision > 0.975
    assert "no ancestor is safe enough" in outcome.explain(np.argmin(outcome.accepted))


def test_the_explanation_gives_both_chances(fitted):
    outcome = fitted.repair(predictions(np.array([[0.5, 0.48, 0.01, 0.01, 0, 0]])))
    assert outcome.explain(0).startswith("label: some terrier, because the label is too doubtful")
    assert "from 0.50 to 0.98" in outcome.explain(0)


def test_slots_back_off_one_by_one_and_only_if_suspect(fitted):
    pairs = BackOff(precision=0.9).fit(predictions(PROBS.reshape(-1, 2, 6)), TRUE.reshape(-1, 2))
    new = predictions(NEW_PROBS.reshape(-1, 2, 6))
    single = answers(fitted.repair(predictions(NEW_PROBS))).reshape(-1, 2)
    assert (answers(pairs.repair(new)) == single).all()
    masked = answers(pairs.repair(new, {"label": np.tile([True, False], (len(new), 1))}))
    assert (masked == np.column_stack([single[:, 0], new.labels["label"][:, 1]])).all()


@pytest.mark.parametrize("evidence", EVIDENCE)
def test_a_row_gets_the_same_answer_in_any_batch_copy_or_thread(fitted, evidence):
    expected = answers(fitted.repair(predictions(NEW_PROBS[:24], evidence))).tolist()
    twin = pickle.loads(pickle.dumps(copy.deepcopy(fitted)))
    with ThreadPoolExecutor(8) as pool:
        alone = pool.map(lambda row: twin.repair(predictions(row[None], evidence)), NEW_PROBS[:24])
    assert [answers(outcome)[0] for outcome in alone] == expected
    assert len(twin.repair(predictions(NEW_PROBS[:0], evidence))) == 0


def test_a_corrector_adopts_it_under_a_metric_that_fears_errors(tmp_path):
    corrector = nm.Corrector(reasoner=BackOff(KNOWLEDGE, 0.9), metric=InformationGain(wrong=3))
    corrector.fit(predictions(PROBS, knowledge=None), TRUE).save(tmp_path / "back_off.nm")
    assert corrector.verdict == "helps"
    outcome = nm.Corrector.load(tmp_path / "back_off.nm")(predictions(NEW_PROBS, knowledge=None))
    assert share_right(outcome, NEW_TRUE) > 0.89


def test_it_ends_a_chain_after_a_table_of_regions():
    allowed = [(each, "farm") for each in CLASSES] + [(each, "kennel") for each in CLASSES[:4]]
    knowledge = nm.Knowledge(
        {"label": {"classes": CLASSES}, "place": {"given": True}},
        {"occurs": "table([label, place], occurs)"},
        tables={"occurs": allowed},
        hierarchy=PARENTS,
    )

    def placed(probs, true):
        place = np.where(np.isin(true, CLASSES[:4]) & (np.arange(len(true)) % 2), "kennel", "farm")
        return nm.Predictions.from_probs(probs, knowledge=knowledge, given={"place": place})

    chain = nm.reasoners.Chain(nm.reasoners.MostProbable(knowledge), BackOff(knowledge, 0.9))
    new = placed(NEW_PROBS, NEW_TRUE)
    outcome = chain.fit(placed(PROBS, TRUE), TRUE).repair(new)
    assert set(outcome.status) == {"kept", "repaired", "generalised"}
    assert np.isin(outcome.labels["label"][new.given["place"] == "kennel"], CLASSES[:4]).all()
    assert 0.895 < share_right(outcome, NEW_TRUE) < 0.925


def test_the_head_with_the_leaves_is_found():
    both = nm.Predictions.from_labels(
        {"fine": TRUE, "colour": ["red"] * len(TRUE)}, knowledge=KNOWLEDGE
    )
    assert list(BackOff().fit(both, {"fine": TRUE}).repair(both).general) == ["fine"]


@pytest.mark.parametrize(
    ("reasoner", "message"),
    [
        (BackOff(), "needs a hierarchy"),
        (BackOff(HIERARCHY), "takes a Knowledge"),
        (BackOff(KNOWLEDGE, 1.0), "precision must be between"),
        (BackOff(KNOWLEDGE, max_leaves=0), "max_leaves"),
        (BackOff(KNOWLEDGE, head="lable"), "Did you mean 'label'"),
        (BackOff(nm.Knowledge(hierarchy={"cairn": "dog"})), "'norwich' is not in the hierarchy"),
    ],
)
def test_bad_options_are_named(reasoner, message):
    with pytest.raises(InputError, match=message):
        reasoner.fit(predictions(PROBS, knowledge=None), TRUE)


def test_it_keeps_the_contract():
    nm.testing.check_reasoner(BackOff(precision=0.9), predictions(PROBS[:400]), TRUE[:400])


def test_it_must_be_fitted():
    with pytest.raises(NotFittedError):
        BackOff().repair(predictions(PROBS))

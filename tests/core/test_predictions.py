import enum
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax

import neurometa as nm
from neurometa.errors import InputError

PETS = nm.Knowledge({"pet": {"classes": ["cat", "dog", "eel"]}})
PROBS = np.array([[0.7, 0.2, 0.1], [0.1, 0.1, 0.8]])


def test_logits_are_kept_as_given_and_never_guessed():
    predictions = nm.Predictions.from_logits(PROBS)
    np.testing.assert_array_equal(predictions.logits("label"), PROBS)
    np.testing.assert_allclose(predictions.probs(), softmax(PROBS, axis=1))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_tensors_of_any_precision_keep_their_confidences_apart(dtype):
    logits = torch.tensor([[20.0, 0], [30, 0], [60, 0]], dtype=dtype, requires_grad=True)
    doubt = nm.cues.LowConfidence().score(nm.Predictions.from_logits(logits))
    np.testing.assert_allclose(doubt, np.exp([-20, -30, -60]), rtol=1e-6)


def test_predictions_are_immutable():
    source = PROBS.copy()
    predictions = nm.Predictions.from_probs(source)
    source[0] = [0, 1, 0]
    assert predictions.labels["label"].tolist() == [0, 2]
    for array in (predictions.probs(), predictions.labels["label"], predictions[[0]].probs()):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


def test_everything_is_sliced_with_the_rows_and_lazy_context_stays_unread():
    reads = []

    class Images:
        def __len__(self):
            return 2

        def __getitem__(self, row):
            reads.append(row)
            return f"image {row}"

    other = nm.Predictions.from_labels(["a", "b"])
    context = {"images": Images(), "other": other, "hour": [9, 17]}
    whole = nm.Predictions.from_probs(
        PROBS, embeddings=np.eye(2), groups=["g", "h"], ids=["007", "008"], context=context
    )
    for rows in (1, -1, slice(1, None), [False, True], torch.tensor([1])):
        one = whole[rows]
        assert (len(one), one.ids[0], one.groups[0], one.embeddings.tolist()) == (
            1,
            "008",
            "h",
            [[0, 1]],
        )
        assert (one.context["hour"][0], one.context["other"].labels["label"][0]) == (17, "b")
    assert reads == []
    assert one.context["images"][0] == "image 1"


def test_knowledge_names_the_head_and_orders_its_classes():
    shuffled = nm.Predictions.from_probs(PROBS, classes=["eel", "cat", "dog"], knowledge=PETS)
    assert shuffled.labels["pet"].tolist() == ["eel", "dog"]
    np.testing.assert_array_equal(shuffled.probs("pet"), PROBS[:, [1, 2, 0]])
    assert nm.Predictions.from_probs(PROBS).with_knowledge(PETS).labels["pet"].tolist() == [
        "cat",
        "eel",
    ]


def test_a_label_stays_the_models_however_low_its_confidence():
    predictions = nm.Predictions.from_labels(["dog", 2], [0.01, 0.0], knowledge=PETS)
    assert predictions.confidence().tolist() == [0.01, 0]
    spread = predictions.scores().log_probs()
    assert spread.argmax(axis=1).tolist() == [1, 2]
    assert np.isfinite(spread).all()
    with pytest.raises(InputError, match="only labels"):
        predictions.probs()


def test_multilabel_heads_use_their_thresholds():
    knowledge = nm.Knowledge({"attr": {"multilabel": ["a", "b"], "thresholds": {"b": 0.7}}})
    probs = np.array([[0.6, 0.6], [0.4, 0.7]], dtype=np.float32)
    predictions = nm.Predictions.from_probs(probs, knowledge=knowledge)
    assert predictions.labels["attr"].tolist() == [[True, False], [False, True]]
    assert nm.reasoners.MostProbable(knowledge).repair(predictions).status.tolist() == ["kept"] * 2


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: nm.Predictions.from_logits({"d": [[[0, 1]] * 2, [[0, 1], [np.nan, 0]]]}),
            r"NaN.*row 1, d\[1\]",
        ),
        (lambda: nm.Predictions.from_logits([[0, np.inf]]), "infinite logit.*row 0"),
        (lambda: nm.Predictions.from_logits([[-np.inf] * 2]), "no possible class"),
        (lambda: nm.Predictions.from_probs([[0.5, 0.5], [0.5, 0.4]]), "sum to 0.9.*row 1"),
        (lambda: nm.Predictions.from_probs([[2, -1]]), "from_logits"),
        (lambda: nm.Predictions.from_probs([0.5, 0.5]), r"shape \(rows"),
        (lambda: nm.Predictions.from_probs([[1, 0], [1]]), "differ in length"),
        (lambda: nm.Predictions.from_probs([[1, 0]], knowledge=PETS), r"\(rows, 3\).*\(1, 2\)"),
        (
            lambda: nm.Predictions.from_probs({"pets": PROBS}, knowledge=PETS),
            "no scores for head 'pet'.*'pets'",
        ),
        (lambda: nm.Predictions.from_probs({"a": PROBS, "b": PROBS[:1]}), "number of rows"),
        (
            lambda: nm.Predictions.from_probs(PROBS, classes=["cat", "dgo", "eel"], knowledge=PETS),
            "Did you mean 'dog'",
        ),
        (lambda: nm.Predictions.from_probs(PROBS, groups=[1, None]), "missing in groups, row 1"),
        (lambda: nm.Predictions.from_probs(PROBS, embeddings=[[0], [np.nan]]), "embeddings, row 1"),
        (
            lambda: nm.Predictions.from_labels(["cat", "dgo"], knowledge=PETS),
            "'dgo'.*row 1.*Did you mean 'dog'",
        ),
        (lambda: nm.Predictions.from_labels(["cat"], [1.5]), "outside 0 to 1"),
    ],
)
def test_bad_input_names_its_cause_and_place(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_an_outcome_wraps_labels_from_anywhere_and_logs_as_json():
    predictions = nm.Predictions.from_probs(PROBS, knowledge=PETS, ids=["007", "008"])
    outcome = nm.Outcome.from_labels(predictions, ["dog", None], accepted=[True, False])
    assert outcome.status.tolist() == ["repaired", "abstained"]
    assert outcome.explain(0) == "pet: cat → dog (0.70 → 0.20)"
    records = json.loads(
        json.dumps(pickle.loads(pickle.dumps(outcome)).to_records(), allow_nan=False)
    )
    assert [(r["id"], r["labels"]["pet"], r["confidence"]) for r in records] == [
        ("007", "dog", None),
        ("008", "eel", None),
    ]


def test_true_positions_count_in_the_order_in_which_the_scores_came():
    stated = nm.Predictions.from_probs({"pet": PROBS}, classes=["eel", "cat", "dog"])
    outcome = nm.reasoners.MostProbable(PETS).repair(stated)
    for predictions in (stated, stated.with_knowledge(PETS)[:]):
        assert nm.audit(predictions, PROBS.argmax(axis=1), outcome).before == 1


def test_a_given_integer_is_its_numeral_and_not_a_position():
    knowledge = nm.Knowledge({"label": {}, "zone": {"given": True, "classes": "123"}})
    predictions = nm.Predictions.from_probs(PROBS, knowledge=knowledge, given={"zone": [3, 0]})
    assert predictions.codes("zone").tolist() == [2, -2]


@pytest.mark.parametrize("options", [{"knowledge": PETS}, {"classes": ["cat", "dog", "eel"]}])
def test_a_frames_columns_are_matched_to_the_classes_that_they_name(options):
    frame = pd.DataFrame(PROBS, columns=["cat", "dog", "eel"])[["eel", "cat", "dog"]]
    np.testing.assert_allclose(nm.Predictions.from_probs(frame, **options).probs(), PROBS)


def test_a_frames_numbered_columns_keep_their_numbers_unless_pandas_made_them_up():
    as_text = pd.DataFrame(np.eye(12)).rename(columns=str).sort_index(axis=1)
    assert nm.Predictions.from_probs(as_text).labels["label"].tolist() == list(range(12))
    unnamed = nm.Predictions.from_probs(pd.DataFrame(PROBS), classes=[2, 1, 0])
    assert unnamed.labels["label"].tolist() == [2, 0]


def test_a_frames_columns_are_matched_to_attributes(tmp_path):
    knowledge = nm.Knowledge({"attr": {"multilabel": ["wet", "old"]}})
    frame = pd.DataFrame({"old": [0.9], "wet": [0.2]})
    nm.Predictions.from_probs(frame, knowledge=knowledge).save(tmp_path / "p.npz", frame > 0.5)
    scored, truth = nm.read(tmp_path / "p.npz", knowledge)
    bare = nm.Predictions.from_labels(frame > 0.5, 0.5 + abs(frame - 0.5), knowledge=knowledge)
    np.testing.assert_allclose(bare.scores().values, [[0.8, 0.9]])
    for labels in (scored.labels, truth, bare.labels):
        assert labels["attr"].tolist() == [[False, True]]


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_numpy_matrix_is_an_array():
    np.testing.assert_allclose(nm.Predictions.from_probs(np.matrix(PROBS)).probs(), PROBS)


def test_labels_that_cannot_be_sorted_are_refused_with_their_row(tmp_path):
    labels = list(enum.Enum("Pet", "cat dog"))
    with pytest.raises(InputError, match=r"Unknown class <Pet\.cat: 1> in the true labels, row 0"):
        nm.Predictions.from_probs(PROBS).save(tmp_path / "p.npz", labels)


@pytest.mark.parametrize("key", ["given", "context"])
def test_values_by_name_may_be_a_frame_but_not_a_bare_array(key):
    predictions = nm.Predictions.from_probs(PROBS, **{key: pd.DataFrame({"site": [4, 7]})})
    assert getattr(predictions, key)["site"].tolist() == [4, 7]
    with pytest.raises(InputError, match=f"`{key}` must map names"):
        nm.Predictions.from_probs(PROBS, **{key: np.array([4, 7])})


def test_a_path_for_knowledge_and_a_bad_seed_are_named():
    probs, labels = [[0.9, 0.1]] * 4, [0] * 4
    predictions = nm.Predictions.from_probs(probs)
    for call in [
        lambda: nm.Predictions.from_probs(probs, knowledge="rules.toml"),
        lambda: nm.Predictions.from_probs({"a": probs}, knowledge="rules.toml"),
        lambda: nm.audit(predictions, labels, knowledge="rules.toml"),
        lambda: nm.collect(lambda x: x, [(np.array(probs), labels)], knowledge="rules.toml"),
    ]:
        with pytest.raises(InputError, match=r"Knowledge\.load"):
            call()
    for seed in (-1, 1.5, None):
        with pytest.raises(InputError, match="`seed` must"):
            nm.audit(predictions, labels, seed=seed)

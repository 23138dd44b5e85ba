import numpy as np
import pandas as pd
import pytest

import neurometa as nm
from neurometa.errors import FormatError, InputError, NeurometaWarning
from neurometa.files.reading import stream_for
from tests.files.helpers import animals, taxonomy, wide_frame

WIDE = "id,label,prob_cat,prob_NA\n007,cat,0.75,0.25\n1e3,NA,0.125,0.875\nNA,NA,0.5,0.5\n"
PROBS = [[0.75, 0.25], [0.125, 0.875], [0.5, 0.5]]

VARIANTS = {
    "clean": WIDE,
    "tabs": WIDE.replace(",", "\t"),
    "single spaces": WIDE.replace(",", " "),
    "decimal commas": WIDE.replace(",", ";").replace(".", ","),
    "quoted decimal comma": WIDE.replace("0.75", '"0,75"'),
    "percent": WIDE.replace("0.75", "75%").replace("0.125", "12.5 %"),
    "bom and crlf": "\ufeff" + WIDE.replace("\n", "\r\n"),
    "title": 'Model predictions, 5" scans\nRun,7\n\n' + WIDE,
    "empty rows": WIDE.replace("0.25\n", "0.25\n\n,,,\n \n") + ",,,\n",
    "spaces": WIDE.replace(",", " , "),
    "quotes": "".join('"' + row.replace(",", '", "') + '"\n' for row in WIDE.splitlines()),
    "label in another case": WIDE.replace(",cat,", ",Cat,"),
    "header in capitals": WIDE.replace("id,label,prob_cat", "ID,LABEL,PROB_CAT"),
    "header in words": WIDE.replace("id,label,prob_cat,prob_", "Id,True label,Prob Cat,Prob "),
    "positions": WIDE.replace(",cat,", ",0,").replace(",NA,", ",1,"),
    "trailing separators": WIDE.replace("\n", ",\n"),
}


@pytest.fixture
def read(tmp_path):
    def read(text, knowledge=None, **options):
        (tmp_path / "p.csv").write_bytes(text.encode())
        return nm.read(tmp_path / "p.csv", knowledge, **options)

    return read


@pytest.mark.parametrize("name", VARIANTS)
def test_untidy_files_read_as_the_clean_one(read, name):
    predictions, labels = read(VARIANTS[name])
    assert predictions.head().classes == ("cat", "NA")
    assert predictions.probs().tolist() == PROBS
    assert predictions.ids.tolist() == ["007", "1e3", "NA"]
    assert labels["label"].tolist() == ["cat", "NA", "NA"]
    assert not predictions.context


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (WIDE.replace("0.125", "n/a"), "'prob_cat', line 3, holds 'n/a'"),
        (WIDE.replace("0.125", ""), "'prob_cat', line 3, is empty"),
        (WIDE.replace("0.125", "NaN"), "'prob_cat', line 3, holds 'NaN'"),
        ("Title\n\n" + WIDE.replace("0.125", "0.025"), r"sum to 0\.9, .* line 5"),
        (WIDE.replace("1e3,NA", "1e3,cta"), "'cta' .* line 3.* Did you mean 'cat'"),
        (WIDE.replace("1e3", ""), "missing in ids, line 3"),
        (WIDE.replace("0.125", "0,125"), "line 3 has 5 cells"),
        (WIDE.replace("prob_", "score_"), "no predictions among .*'score_cat'"),
        (WIDE.replace("id,", "target,"), "'target' and 'label' seem to hold the same"),
        ("logit_a;logit_b\n1,234;0\n2.5;0\n", "'1,234' .* line 2, is ambiguous"),
        ("label,pred\ncat,cat\nCat,dog\n", "'Cat' and 'cat' .* letter case"),
        ("label,pred\n1,0.73\n", "look like probabilities"),
        ("label,pred\ncat,0\ndog,1\n", "one as numbers, the other as names"),
        ("Predictions,,\nphoto,a,b\nx,1,2\n", "line 2 has 3 cells"),
        ("label,a_pred,b_pred\n1,1,1\n", "which of the heads"),
        ("x[0]_pred,x[2]_pred\n1,1\n", r"lack a column: slot \[1\]"),
        ("pred,model_id\n1,a\n1,b\n", "more than one model_id"),
    ],
)
def test_faults_are_named_with_their_place(read, text, cause):
    with pytest.raises(InputError, match=f"p.csv.*{cause}"):
        read(text)


def test_top_one_with_a_class_never_predicted_and_a_gap(read):
    predictions, labels = read("label,pred,confidence\n3.0,3,0.2\n,5,0.9\n8.0,5,0.5\n")
    assert predictions.head().classes == (3, 5, 8)
    assert predictions.labels["label"].tolist() == [3, 5, 5]
    assert predictions.confidence().tolist() == [0.2, 0.9, 0.5]
    assert labels["label"].tolist() == [3, None, 8]


def test_labels_with_leading_zeros_stay_text(read):
    assert read("pred\n007\n12\n")[0].labels["label"].tolist() == ["007", "12"]


def test_rounded_probabilities_are_scaled_back(read):
    header = ",".join(f"prob_{n}" for n in range(8))
    predictions, labels = read(f"{header}\n{','.join(['0.12'] * 7)},0.13\n")
    np.testing.assert_allclose(predictions.probs(), [[12 / 97] * 7 + [13 / 97]])
    assert labels is None


def test_rounded_zeros_are_pointed_out_when_there_are_rules(read):
    knowledge = nm.Knowledge({"x": {"classes": [0, 1]}}, {"odd": "x == 1"})
    with pytest.warns(NeurometaWarning, match="rounded"):
        read("prob_0,prob_1\n1.00,0.00\n0.37,0.63\n", knowledge)


def test_columns_can_be_named(read):
    text = "photo,answer,label,score_a,score_b,writer\nx.png,b,junk,1,3,w1\n"
    columns = {"id": "photo", "label": "Answer", "logit_*": "score_*", "group": "writer"}
    predictions, labels = read(text, columns=columns)
    assert predictions.logits().tolist() == [[1, 3]]
    assert (predictions.ids[0], predictions.groups[0], labels["label"][0]) == ("x.png", "w1", "b")
    assert predictions.context["label"].tolist() == ["junk"]
    assert read("label,a,b\na,0.5,0.5\n", columns={"prob_*": "*"})[0].head().classes == ("a", "b")
    with pytest.raises(InputError, match="Did you mean 'answer'"):
        read(text, columns={"label": "anser"})


def test_columns_follow_the_declared_classes(read):
    knowledge = nm.Knowledge({"pet": {"classes": ["dog", "cat"]}})
    named, _ = read("PROB_CAT,PROB_DOG\n0.25,0.75\n", knowledge)
    numbered, _ = read("prob_1,prob_0\n0.25,0.75\n", knowledge)
    assert named.probs("pet").tolist() == numbered.probs("pet").tolist() == [[0.75, 0.25]]
    with pytest.raises(InputError, match="lack a column: 'dog'"):
        read("prob_cat\n1\n", knowledge)
    with pytest.raises(InputError, match="Unknown class '0'"):
        read("label,prob_cat,prob_dog\n0,0.25,0.75\n", knowledge)


def test_slots_words_given_and_multilabel_heads(read):
    knowledge = nm.Knowledge(
        {
            "code": {"shape": [2], "classes": "0A_", "pad": "_"},
            "attr": {"multilabel": ["red", "big"]},
            "region": {"given": True},
        }
    )
    slots = ",".join(f"code_{slot}_logit_{c}" for slot in (1, 2) for c in "_0A")
    predictions, labels = read(
        f"{slots},code_label,attr_prob_big,attr_prob_red,attr_label_red,attr_label_big,Region\n"
        "0,0,5,0,5,0,0,0.9,0.2,TRUE,0,NA\n",
        knowledge,
    )
    assert predictions.labels["code"].tolist() == [["A", "0"]]
    assert predictions.labels["attr"].tolist() == [[False, True]]
    assert predictions.given["region"].tolist() == ["NA"]
    assert labels["code"].tolist() == [["0", "_"]]
    assert labels["attr"].tolist() == [[True, False]]


def test_a_word_with_one_confidence(read):
    knowledge = nm.Knowledge({"digit": {"shape": [3], "classes": range(10)}})
    predictions, _ = read("pred,confidence\n007,0.6\n", knowledge)
    assert predictions.labels["digit"].tolist() == [[0, 0, 7]]
    assert predictions.confidence() == pytest.approx([0.6])


def test_embeddings_and_context(read):
    predictions, _ = read("pred,emb_1,emb_0,blur,old_pred\na,2,1,0.5,01234\n")
    assert predictions.embeddings.tolist() == [[1, 2]]
    assert {k: v.tolist() for k, v in predictions.context.items()} == {
        "blur": [0.5],
        "old_pred": ["01234"],
    }


@pytest.mark.parametrize("header", ["id,label,prob_a,prob_b", "label,pred,confidence"])
def test_no_rows(read, header):
    assert len(read(header + "\n")[0]) == 0


@pytest.mark.parametrize("kind", ["frame", "csv", "parquet"])
def test_two_heads_come_back_exactly(tmp_path, kind):
    original, truth = animals(50)
    frame = wide_frame(original, truth)
    if kind == "frame":
        predictions, labels = nm.from_frame(frame, taxonomy())
    else:
        getattr(frame, f"to_{kind}")(tmp_path / f"p.{kind}")
        predictions, labels = nm.read(tmp_path / f"p.{kind}", taxonomy())
    assert predictions.ids.tolist() == frame["id"].tolist()
    for head in truth:
        np.testing.assert_array_equal(predictions.logits(head), original.logits(head))
        np.testing.assert_array_equal(labels[head], truth[head])


def test_frames_with_arrays_in_cells_categories_and_an_index():
    logits = np.random.default_rng(0).normal(size=(3, 2, 4)).astype(np.float32)
    frame = pd.DataFrame(
        {"x_logits": list(logits), "z_pred_label": pd.Categorical(["a", "b", "a"])},
        index=["p", "q", "r"],
    ).assign(x_label=[[0, 1], [2, 3], [1, None]], notes=[1, "two", None])
    predictions, labels = nm.from_frame(frame)
    np.testing.assert_array_equal(predictions.logits("x"), logits)
    assert predictions.labels["z"].tolist() == ["a", "b", "a"]
    assert predictions.ids.tolist() == ["p", "q", "r"]
    assert labels["x"].tolist() == [[0, 1], [2, 3], [1, None]]


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_chunks_agree_on_classes_and_cut_no_row_in_two(tmp_path, rows):
    path = tmp_path / "p.csv"
    path.write_text('id,pred\na,1\n"b\n\nb",2\n\n\n\nc,X\n')
    chunks = list(stream_for({}, path, None, {}, rows))
    assert len(chunks) > 1
    assert {chunk.head().classes for chunk in chunks} == {("1", "2", "X")}
    assert [each for chunk in chunks for each in chunk.ids] == ["a", "b\n\nb", "c"]


def test_wide_parquet_streams_a_few_columns_at_a_time(tmp_path):
    logits = np.random.default_rng(0).normal(size=(23, 18))
    frame = pd.DataFrame(logits).add_prefix("x.logit.").assign(tags=[["a"]] * 23)
    frame.to_parquet(tmp_path / "p.parquet", row_group_size=20)
    chunks = list(stream_for({}, tmp_path / "p.parquet", None, {}, 6))
    assert list(map(len, chunks)) == [6, 6, 6, 2, 3]
    np.testing.assert_array_equal(np.concatenate([chunk.logits() for chunk in chunks]), logits)


def test_an_error_in_a_late_chunk_counts_from_the_start(tmp_path):
    pd.DataFrame({"pred": 1, "conf": [0.5] * 7 + [2]}).to_parquet(tmp_path / "p.parquet")
    with pytest.raises(InputError, match="row 7"):
        list(stream_for({}, tmp_path / "p.parquet", None, {}, 3))


def test_truncated_parquet(tmp_path):
    path = tmp_path / "p.parquet"
    path.write_bytes(pd.DataFrame({"pred": [1]}).to_parquet()[:-20])
    with pytest.raises(FormatError, match="truncated"):
        nm.read(path)


def test_positions_follow_stated_classes_whatever_order_the_knowledge_has(read):
    knowledge = nm.Knowledge({"pet": {"classes": ["dog", "cat"]}})
    text = "label,prob_0,prob_1\n0,1,0\n1,0,1\n,1,0\n"
    predictions, labels = read(text, knowledge, classes=["cat", "dog"])
    assert predictions.labels["pet"].tolist() == ["cat", "dog", "cat"]
    assert labels["pet"].tolist() == ["cat", "dog", None]


def test_a_score_beside_pred_is_not_dropped_in_silence(read):
    text = "pred,Score\ncat,0.75\n"
    with pytest.warns(NeurometaWarning, match="'Score' is not read"):
        read(text)
    assert read(text, columns={"confidence": "Score"})[0].confidence().tolist() == [0.75]


def test_read_points_a_frame_to_from_frame():
    with pytest.raises(InputError, match="from_frame"):
        nm.read(pd.DataFrame({"pred": ["cat"]}))

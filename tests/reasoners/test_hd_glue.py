import copy
from functools import partial

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import neurometa as nm
from neurometa import cues, reasoners
from neurometa.errors import InputError, NotFittedError
from neurometa.support.hypervectors import Encoder, hamming, random_vectors

NAMES = ["a", "b", "c"]
CLASSES = ["ant", "bee", "cat", "dog"]
OLD, NEW = slice(400), slice(400, None)


@pytest.fixture(scope="module")
def rows():
    """Three networks of different widths, each with its own noise. The model is poor."""
    rng = np.random.default_rng(0)
    truth = rng.integers(4, size=1000)
    context = {
        name: 0.45 * rng.normal(size=(4, width))[truth] + rng.normal(size=(1000, width))
        for name, width in zip(NAMES, (16, 20, 24), strict=True)
    }
    logits = np.eye(4)[truth] + rng.normal(size=(1000, 4))
    predictions = nm.Predictions.from_logits(logits, classes=CLASSES, context=context)
    return predictions, np.array(CLASSES)[truth]


@pytest.fixture(params=[10, 0], ids=["learned", "means"])
def glue_of(request):
    return partial(fitted, passes=request.param)


def fitted(rows, names=NAMES, picked=OLD, **options):
    glue = reasoners.HDGlue(names, dimensions=2048, **options)
    return glue.fit(rows[0][picked], rows[1][picked])


def accuracy(glue, rows):
    return (glue.repair(rows[0][NEW]).labels["label"] == rows[1][NEW]).mean()


def test_encoding_is_the_majority_of_positions_xor_levels():
    points = np.random.default_rng(0).normal(size=(20, 7))
    encoder = Encoder.fit("key", 30, 4, points)
    positions = random_vectors("key/positions", 7, 30) < 0
    levels = np.arange(30) < 10 * np.arange(4)[:, None]
    for point, vector in zip(points, encoder(points), strict=True):
        bound = positions ^ levels[(point > encoder.edges).sum(axis=0)]
        assert ((bound.sum(axis=0) > 3) == (vector < 0)).all()


def test_near_embeddings_get_near_hypervectors():
    line = np.linspace(0, 1, 6)[:, None] * np.ones(33)
    vectors = Encoder.fit("key", 4096, 16, line)(line)
    distances = hamming(vectors[:1], vectors)[0]
    assert distances.tolist() == [(vectors[0] != each).mean() for each in vectors]
    assert (np.diff(distances) > 0).all()


def test_glued_networks_beat_each_alone(rows, glue_of):
    assert (
        accuracy(glue_of(rows), rows) > max(accuracy(glue_of(rows, n), rows) for n in NAMES) + 0.04
    )


def test_networks_come_and_go_as_if_fitted_so(rows, glue_of):
    grown = glue_of(rows, ["c", "a"]).add_network("b", rows[0][OLD], rows[1][OLD])
    assert np.array_equal(grown.distances(rows[0]), glue_of(rows).distances(rows[0]))
    shrunk = grown.remove_network("c")
    assert np.array_equal(shrunk.distances(rows[0]), glue_of(rows, NAMES[:2]).distances(rows[0]))
    assert shrunk.needs == {"context.a", "context.b"}


def test_rows_come_and_go_exactly(rows, glue_of):
    glue = glue_of(rows, picked=slice(20))
    before, few = glue.distances(rows[0]), accuracy(glue, rows)
    glue.add_rows(rows[0][20:400], rows[1][20:400])
    assert accuracy(glue, rows) > few + 0.05
    glue.remove_rows(rows[0][200:400], rows[1][200:400]).remove_rows(
        rows[0][20:200], rows[1][20:200]
    )
    assert np.array_equal(glue.distances(rows[0]), before)


def test_classes_come_and_go(rows, glue_of):
    predictions, truth = rows
    glue, cats = glue_of(rows), np.flatnonzero(truth[OLD] == "cat")
    before = glue.distances(predictions)
    by_rows = copy.deepcopy(glue).remove_rows(predictions[cats], truth[cats])
    glue.remove_class("cat")
    assert by_rows.classes == glue.classes == ["ant", "bee", "dog"]
    assert "cat" not in glue.repair(predictions).labels["label"]
    assert np.array_equal(
        glue.add_rows(predictions[cats], truth[cats]).distances(predictions), before
    )


def test_a_refused_removal_changes_nothing(rows, glue_of):
    glue = glue_of(rows, picked=slice(12))
    before = glue.distances(rows[0])
    with pytest.raises(InputError, match="never added"):
        glue.remove_rows(rows[0][[500]], rows[1][[500]])
    assert np.array_equal(glue.distances(rows[0]), before)


def test_the_margin_finds_the_models_errors_and_the_corrector_saves(rows, glue_of, tmp_path):
    predictions, truth = rows
    glue = glue_of(rows)
    scores = cues.HDMargin(glue).score(predictions[NEW])
    assert nm.analysis.auroc(scores, predictions[NEW].labels["label"] != truth[NEW]) > 0.9
    repaired = glue.repair(predictions[NEW]).status == "repaired"
    assert repaired[scores > 0].all()
    assert not repaired[scores < 0].any()

    blank = reasoners.HDGlue(NAMES, dimensions=1024)
    corrector = nm.Corrector(cues.HDMargin(blank), blank).fit(predictions, truth)
    corrector.save(tmp_path / "glue.nm")
    assert corrector.verdict == "helps"
    loaded = nm.Corrector.load(tmp_path / "glue.nm")
    assert loaded(predictions).to_records() == corrector(predictions).to_records()


def test_slots_have_embeddings_of_their_own_and_only_suspects_change():
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=(60, 2))
    embeddings = np.repeat(np.eye(3)[truth], 5, axis=-1) + 0.1 * rng.normal(size=(60, 2, 15))
    predictions = nm.Predictions.from_logits(rng.normal(size=(60, 2, 3)), embeddings=embeddings)
    glue = reasoners.HDGlue(dimensions=512).fit(predictions, truth)
    suspect = np.tile([True, False], (60, 1))
    expected = np.where(suspect, truth, predictions.labels["label"])
    assert (glue.repair(predictions, {"label": suspect}).labels["label"] == expected).all()


def test_bad_input_is_named(rows, glue_of):
    predictions, truth = rows
    glue, points = glue_of(rows, ["a"]), predictions.context["a"]
    no_cats = truth != "cat"
    for mistake, message in [
        (lambda: glue_of(rows, ["aa"]), "no 'aa'. Did you mean 'a'"),
        (lambda: glue.remove_network("a"), "only network"),
        (lambda: glue.remove_class("cats"), "Did you mean 'cat'"),
        (lambda: glue.add_network("a", predictions, truth), "there already"),
        (lambda: glue.add_network("b", predictions[no_cats], truth[no_cats]), "differ in 'cat'"),
        (lambda: glue.repair(predictions.with_context(a=points[:, :3])), "16 coordinates, not 3"),
        (lambda: glue.repair(predictions.with_context(a=points * np.nan)), "'a', row 0"),
    ]:
        with pytest.raises(InputError, match=message):
            mistake()
    with pytest.raises(NotFittedError):
        reasoners.HDGlue(NAMES).repair(predictions)


def test_a_new_class_is_answered_only_where_the_head_has_it(rows, glue_of):
    glue, newts = glue_of(rows, ["a"]), {"a": np.full((20, 16), 3.0)}
    narrow, wide = (
        nm.Predictions.from_logits(np.zeros((20, len(classes))), classes=classes, context=newts)
        for classes in (CLASSES, [*CLASSES, "newt"])
    )
    with pytest.raises(InputError, match="newt"):
        glue.add_rows(narrow, ["newt"] * 20)
    glue.add_rows(wide, ["newt"] * 20)
    assert set(glue.repair(wide).labels["label"]) == {"newt"}
    assert "newt" not in set(glue.repair(narrow).labels["label"])


@pytest.fixture(scope="module")
def digits():
    pixels, truth = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(truth))
    noise = np.random.default_rng(1).normal(size=(len(truth), 64))
    context = {"pixels": pixels[order], "noise": noise, "more noise": noise[::-1]}
    return nm.Predictions.from_labels(truth[order], context=context), truth[order]


def test_passes_bring_class_means_level_with_a_trained_layer(digits):
    pixels, truth = digits[0].context["pixels"] / 16, digits[1]
    layer = LogisticRegression().fit(pixels[OLD], truth[OLD]).score(pixels[NEW], truth[NEW])
    means, learned = (accuracy(fitted(digits, "pixels", passes=n), digits) for n in (0, 10))
    assert learned > means + 0.03
    assert learned > layer - 0.015


def test_networks_that_know_nothing_have_no_say(digits):
    alone = accuracy(fitted(digits, "pixels"), digits)
    assert accuracy(fitted(digits, list(digits[0].context)), digits) > alone - 0.01


def test_the_order_of_the_rows_does_not_matter(rows, glue_of):
    backwards = glue_of(rows, picked=np.arange(400)[::-1])
    assert np.array_equal(backwards.distances(rows[0]), glue_of(rows).distances(rows[0]))


def test_a_removed_row_leaves_no_trace_and_cannot_go_twice(rows):
    predictions, truth = rows
    glue = fitted(rows)
    before = glue.distances(predictions)
    glue.remove_rows(predictions[[7]], truth[[7]])
    assert not np.array_equal(glue.distances(predictions), before)
    with pytest.raises(InputError, match="never added"):
        glue.remove_rows(predictions[[7]], truth[[7]])
    glue.add_rows(predictions[[7]], truth[[7]])
    assert np.array_equal(glue.distances(predictions), before)


def test_the_published_form_is_the_hamming_distance_to_bundled_rows(rows):
    glue, points = fitted(rows, "a", picked=slice(41), passes=0), rows[0].context["a"]
    memory = glue.memories_["a"]
    vectors, is_cat = memory.encoder(points), rows[1][:41] == "cat"
    votes = vectors[:41][is_cat].sum(axis=0)
    differing = (vectors != np.sign(votes))[:, votes != 0].sum(axis=1)
    slack = glue.distances(rows[0])[:, 2] * 2048 - differing
    assert ((slack >= 0) & (slack <= (votes == 0).sum())).all()
    assert memory.kept == {}


@pytest.mark.parametrize("truth", [["ant"], ["ant"] * 3, ["ant", "bee"], ["ant", "ant", "bee"]])
@pytest.mark.parametrize("spread", [0, 1])
def test_a_handful_of_rows_even_identical_ones_can_be_fitted(truth, spread):
    points = spread * np.array([[each == "ant"] * 8 for each in truth], float)
    predictions = nm.Predictions.from_labels(truth, classes=CLASSES, embeddings=points)
    glue = reasoners.HDGlue(dimensions=250).fit(predictions, truth)
    assert np.isfinite(glue.distances(predictions)).all()
    answers = glue.repair(predictions).labels["label"].tolist()
    assert answers == (truth if spread else ["ant"] * len(truth))


@pytest.mark.parametrize("passes", [-1, 1.5, None])
def test_passes_must_be_a_count(rows, passes):
    with pytest.raises(InputError, match="passes must be"):
        fitted(rows, passes=passes)

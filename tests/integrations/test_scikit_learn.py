import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import RidgeClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import neurometa as nm
from neurometa.errors import NotFittedError

IRIS = load_iris(as_frame=True)
X, Y = IRIS.data, IRIS.target_names[IRIS.target]


def test_probabilities_classes_and_features():
    model = GaussianNB().fit(X, Y)
    predictions, labels = nm.collect(model, (X, Y), embeddings=True)
    np.testing.assert_array_equal(predictions.probs(), model.predict_proba(X))
    np.testing.assert_array_equal(predictions.labels["label"], model.predict(X))
    np.testing.assert_array_equal(predictions.embeddings, X)
    np.testing.assert_array_equal(labels["label"], Y)


def test_margins_are_not_taken_for_logits():
    model = RidgeClassifier().fit(X, 10.0 * IRIS.target)
    predictions, labels = nm.collect(model, [X[:70], X[70:]])
    assert (predictions.scores().form, predictions.head().classes) == ("labels", (0, 10, 20))
    np.testing.assert_array_equal(predictions.labels["label"], model.predict(X))
    assert labels is None


def test_a_pipeline_on_text():
    texts, moods = ["good fine", "bad poor", "fine"], ["up", "down", "up"]
    model = make_pipeline(CountVectorizer(), MultinomialNB()).fit(texts, moods)
    predictions, labels = nm.collect(model, (texts, moods))
    assert predictions.labels["label"].tolist() == labels["label"].tolist() == moods


def test_several_outputs():
    truth = np.column_stack([IRIS.target, IRIS.target > 0])
    model = KNeighborsClassifier().fit(X, truth)
    predictions, labels = nm.collect(model, (X, *truth.T), heads=["species", "large"])
    np.testing.assert_array_equal(predictions.probs("large"), model.predict_proba(X)[1])
    np.testing.assert_array_equal(labels["large"], truth[:, 1])


def test_an_unfitted_classifier():
    with pytest.raises(NotFittedError, match="GaussianNB is not fitted"):
        nm.collect(GaussianNB(), X)


def test_a_threshold_of_its_own_decides_the_labels():
    from sklearn.model_selection import FixedThresholdClassifier

    y = np.where(Y == "virginica", "yes", "no")
    model = FixedThresholdClassifier(GaussianNB(), threshold=0.01).fit(X, y)
    knowledge = nm.Knowledge({"label": {"classes": ["yes", "no"]}})
    # The first batch alone would not show the threshold.
    with pytest.warns(nm.errors.NeurometaWarning, match="threshold"):
        predictions, _ = nm.collect(model, [X[:10], X[10:]], knowledge=knowledge)
    assert predictions.labels["label"].tolist() == model.predict(X).tolist()
    no, yes = model.predict_proba(X).T
    np.testing.assert_allclose(predictions.confidence(), np.where(yes >= 0.01, yes, no))

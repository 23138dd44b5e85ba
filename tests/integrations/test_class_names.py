"""A data set's labels meet the model's classes by name, and never by luck."""

from types import SimpleNamespace

import pytest
import torch
from sklearn.dummy import DummyClassifier
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, WeightedRandomSampler

import neurometa as nm
from neurometa.errors import InputError, NeurometaWarning

pytestmark = pytest.mark.filterwarnings("error::neurometa.errors.NeurometaWarning")


def folders(outputs, width, labels=None, **attributes):
    """A row for each name of `outputs`, which the model gets right, at that output."""
    labels = torch.arange(len(outputs)) if labels is None else torch.tensor(labels)
    dataset = TensorDataset(5 * torch.eye(width)[list(outputs.values())], labels)
    vars(dataset).update(attributes or {"classes": list(outputs)})
    return dataset


def collected(dataset, model=None, **options):
    predictions, labels = nm.collect(model or nn.Identity(), DataLoader(dataset, 2), **options)
    (head,) = labels
    return predictions.labels[head].tolist(), labels[head].tolist()


@pytest.mark.parametrize(
    ("outputs", "classes"),
    [
        ({"03": 3, "07": 7}, range(10)),
        ({"0": 0, "1": 1, "10": 10, "2": 2}, range(11)),
        ({"Cat": 2, "dog": 1, "sea_lion": 0}, ["sea lion", "dog", "cat"]),
        ({"A": 1, "a": 0}, ["a", "A"]),
        ({"cat": 0, "dog": 1, "plane": 2}, ["cat", "dog", "airliner"]),
        ({"cat": 0, "dog": 1}, range(2)),
    ],
)
def test_a_model_that_is_always_right_is_found_to_be(outputs, classes):
    expected = [classes[position] for position in outputs.values()]
    assert collected(folders(outputs, len(classes)), classes=classes) == (expected, expected)


@pytest.mark.parametrize(
    ("classes", "expected"), [(None, ["b", "a"]), (range(2), [0, 1]), (["b", "a"], ["b", "a"])]
)
def test_class_to_idx_outranks_the_list_of_names(classes, expected):
    dataset = folders({"b": 0, "a": 1}, 2, classes=["a", "b"], class_to_idx={"a": 1, "b": 0})
    assert collected(dataset, classes=classes) == (expected, expected)


def test_labels_that_a_data_set_chose_are_positions():
    chosen = {"x": 0, "y": 4}
    dataset = folders(chosen, 5, [0, 4], classes=list(chosen), class_to_idx=chosen)
    assert collected(dataset, classes=range(5)) == ([0, 4], [0, 4])


@pytest.mark.parametrize("labels", [[0, 1, -100], [0, 1, -1], [0.0, 1.0, -1.0], [[0], [1], [-1]]])
def test_unlabelled_rows_do_not_stop_the_matching(labels):
    dataset = folders({"a": 2, "b": 1, "c": 0}, 3, labels)
    assert collected(dataset, classes="cba") == (["a", "b", "c"], ["a", "b", None])


def test_a_model_that_gives_bare_labels():
    dataset = TensorDataset(torch.tensor([1, 0]), torch.tensor([0, 1]))
    dataset.classes = ["a", "b"]
    assert collected(dataset, classes="ba", form="labels") == (["a", "b"], ["a", "b"])


def test_the_names_of_a_class_label_column_and_of_joined_data_sets():
    outputs = {"no": 1, "yes": 0}
    hub = folders(outputs, 2, features={"label": SimpleNamespace(names=["no", "yes"])})
    assert collected(hub, classes=["yes", "no"])[1] == ["no", "yes"]
    assert collected(hub + folders(outputs, 2), classes=["yes", "no"])[1] == ["no", "yes"] * 2
    with pytest.raises(InputError, match=r"Label 0 is 'no' in one part .* and 'yes' in another"):
        collected(hub + folders({"yes": 0}, 2))


@pytest.mark.parametrize(
    ("names", "classes", "message"),
    [
        (["cat", "dog", "seal"], ["walrus", "dog", "cat"], "'seal' is not one of the model's"),
        (["cats", "dogs"], ["dog", "cat"], "Did you mean 'cat'"),
        (["cat", "dog"], range(10), "'cat' is not one of the model's"),
    ],
)
def test_positions_that_the_names_contradict_are_refused(names, classes, message):
    with pytest.raises(InputError, match=message):
        collected(folders(dict.fromkeys(names, 0), len(classes)), classes=classes)


@pytest.mark.parametrize(
    ("names", "classes"), [(["n01", "n02"], ["tench", "goldfish"]), (["1", "2"], range(2))]
)
def test_matching_by_position_alone_is_pointed_out(names, classes):
    dataset = folders({name: position for position, name in enumerate(names)}, 2)
    with pytest.warns(NeurometaWarning, match="matched by position"):
        assert collected(dataset, classes=classes)[1] == list(classes)
    assert collected(dataset, classes=classes, unpack=lambda batch: batch)[1] == list(classes)


def test_a_classifiers_classes_cannot_be_reordered():
    classifier = DummyClassifier().fit([[0], [1]], ["cat", "dog"])
    with pytest.raises(InputError, match=r"which is \['cat', 'dog'\]"):
        nm.collect(classifier, torch.zeros(2, 1), classes=["dog", "cat"])


def test_rows_drawn_with_replacement_are_pointed_out():
    loader = DataLoader(folders({"a": 0, "b": 1}, 2), sampler=WeightedRandomSampler([1, 1], 4))
    with pytest.warns(NeurometaWarning, match="with replacement"):
        nm.collect(nn.Identity(), loader)

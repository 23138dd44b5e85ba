import warnings
from collections import OrderedDict, namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

import neurometa as nm
from neurometa.errors import InputError, NeurometaWarning
from tests.integrations.helpers import Function, hooks_in

X = torch.randn(10, 3, generator=torch.Generator().manual_seed(0))
Y = torch.arange(10) % 3
TWO_HEADS = nm.Knowledge(heads={"a": {}, "b": {}})
same = nn.Identity()


def batches(*tensors, **options):
    return DataLoader(TensorDataset(*tensors), batch_size=4, **options)


def dict_batches(**columns):
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return DataLoader(rows, batch_size=4)


def test_logits_and_labels_are_those_of_a_plain_loop():
    model = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3))
    predictions, labels = nm.collect(model, batches(X, Y), model_id="v1")
    np.testing.assert_allclose(predictions.logits(), model.eval()(X).detach(), atol=1e-6)
    np.testing.assert_array_equal(labels["label"], Y)
    assert (predictions.model_id, predictions.embeddings) == ("v1", None)


@pytest.mark.parametrize("loader", [batches(X), X, [X[:9], X[9:]], (x[None] for x in X)])
def test_batches_without_labels(loader):
    predictions, labels = nm.collect(same, loader)
    np.testing.assert_array_equal(predictions.logits(), X)
    assert labels is None


@pytest.mark.parametrize(
    ("output", "heads"),
    [
        (lambda x: (x,), None),
        (lambda x: {"loss": x.sum(), "logits": x, "hidden_states": (x, x)}, None),
        (lambda x: SimpleNamespace(logits=x, loss=None), None),
        (lambda x: namedtuple("Inception", "logits aux_logits")(x, -x), None),
        (lambda x: (-x, x), [None, "label"]),
        (lambda x: (x, -x), ["label"]),
        (lambda x: OrderedDict(aux=-x, out=x), {"label": "out"}),
    ],
)
def test_one_head_in_each_kind_of_output(output, heads):
    predictions, _ = nm.collect(Function(output), batches(X, Y), heads=heads)
    np.testing.assert_array_equal(predictions.logits("label"), X)


@pytest.mark.parametrize(
    ("output", "options"),
    [
        (lambda x: {"a": x, "b": -x}, {}),
        (lambda x: (x, -x), {"heads": ["a", "b"]}),
        (lambda x: (x, -x), {"knowledge": TWO_HEADS}),
        (lambda x: {"features": x, "b": -x, "a": x}, {"knowledge": TWO_HEADS}),
    ],
)
def test_two_heads_in_each_kind_of_output(output, options):
    predictions, labels = nm.collect(Function(output), batches(X, Y, 2 - Y), **options)
    np.testing.assert_array_equal(predictions.logits("b"), -X)
    np.testing.assert_array_equal([labels["a"], labels["b"]], [Y, 2 - Y])


def test_a_hugging_face_model_gets_the_entries_that_it_names():
    class Classifier(nn.Module):
        def forward(self, pixel_values=None, mask=None, labels=None, **kwargs):
            assert labels is None
            assert not kwargs
            return {"logits": pixel_values * mask}

    loader = dict_batches(mask=-torch.ones(10, 1), pixel_values=X, labels=Y, path="abcdefghij")
    predictions, labels = nm.collect(Classifier(), loader)
    np.testing.assert_array_equal(predictions.logits(), -X)
    np.testing.assert_array_equal(labels["label"], Y)


def test_dict_batches_carry_given_values_ids_and_groups():
    knowledge = nm.Knowledge(heads={"species": {}, "region": {"given": True}})
    loader = dict_batches(image=X, species=Y, region="NS" * 5, ids="abcdefghij", groups=Y)
    predictions, labels = nm.collect(same, loader, knowledge=knowledge)
    assert "".join(predictions.given["region"]) == "NS" * 5
    assert "".join(predictions.ids) == "abcdefghij"
    np.testing.assert_array_equal([predictions.groups, labels["species"]], [Y, Y])


def test_several_inputs_are_spread_unless_the_model_takes_one():
    class Difference(nn.Module):
        def forward(self, left, right):
            return left - right

    for model in (Difference(), Function(lambda pair: pair[0] - pair[1])):
        predictions, _ = nm.collect(model, batches(2 * X, X, Y), unpack=lambda b: (b[:2], b[2]))
        np.testing.assert_array_equal(predictions.logits(), X)


def test_the_form_is_stated_and_never_guessed():
    probs = X.softmax(1)
    with pytest.warns(NeurometaWarning, match="form='probs'"):
        assert nm.collect(same, probs)[0].scores().form == "logits"
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(nm.collect(same, probs, form="probs")[0].probs(), probs)
        np.testing.assert_array_equal(nm.collect(same, probs, form="logits")[0].logits(), probs)
    model = Function(lambda x: {"a": x, "b": x.argmax(1)})
    predictions, _ = nm.collect(model, X, form={"a": "logits", "b": "labels"})
    np.testing.assert_array_equal(predictions.labels["a"], predictions.labels["b"])


def test_sigmoid_outputs_and_float_targets():
    knowledge = nm.Knowledge(heads={"attr": {"multilabel": ["p", "q", "r"]}})
    predictions, labels = nm.collect(same, batches(X, (X > 0).float()), knowledge=knowledge)
    np.testing.assert_array_equal(predictions.labels["attr"], labels["attr"])


def test_the_ignore_index_is_an_unknown_label():
    _, labels = nm.collect(same, batches(X, torch.where(Y == 0, -100, Y)))
    np.testing.assert_array_equal(labels["label"].mask, Y == 0)


def test_a_reused_output_buffer_and_bfloat16():
    buffer = torch.empty(5, 3, dtype=torch.bfloat16)
    predictions, _ = nm.collect(Function(buffer.copy_), [X[:5], X[5:]])
    np.testing.assert_array_equal(predictions.logits(), X.bfloat16().float())


@pytest.mark.parametrize("fails", [False, True])
def test_the_model_is_left_as_it_was(fails):
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3).eval(), nn.BatchNorm1d(3))
    model[0].register_forward_hook(lambda *_: None)
    if fails:
        with pytest.raises(RuntimeError):
            nm.collect(model, [X, X[:, :2]], embeddings="0")
    else:
        nm.collect(model, [X], embeddings=True)
    assert [module.training for module in model.modules()] == [True, True, False, True]
    assert model[2].num_batches_tracked == 0
    assert hooks_in(model) == 1
    assert torch.is_grad_enabled()


def test_inputs_go_to_the_models_device():
    seen = []
    model = Function(lambda inputs: seen.append(inputs["a"][0].device.type) or X)
    model.register_buffer("anchor", torch.empty(1, device="meta"))
    nm.collect(model, [({"a": [X]}, Y)])
    model.anchor = None
    nm.collect(model, [({"a": [X]}, Y)], device="meta")
    assert seen == ["meta", "meta"]


def test_a_lightning_module_prepares_its_batches():
    class Normalising(pl.LightningModule):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch[0] / 2, batch[1]

        def forward(self, x):
            return x

    np.testing.assert_array_equal(nm.collect(Normalising(), batches(X, Y))[0].logits(), X / 2)


def test_no_rows_and_one_row():
    predictions, labels = nm.collect(same, batches(X[:0], Y[:0]), classes=["a", "b", "c"])
    assert (predictions.logits().shape, len(labels["label"])) == ((0, 3), 0)
    assert len(nm.collect(same, batches(X[:1], Y[:1]))[0]) == 1


def test_the_progress_bar_shows_on_request_and_not_in_logs(capsys):
    nm.collect(same, batches(X))
    assert not capsys.readouterr().err
    nm.collect(same, batches(X), progress=True)
    assert "0/3" in capsys.readouterr().err


def folder(classes):
    dataset = TensorDataset(X, Y % len(classes))
    dataset.classes = classes
    return DataLoader(Subset(dataset, range(4)), batch_size=4)


def test_a_data_set_names_the_classes():
    predictions, labels = nm.collect(same, folder(["ant", "bee", "cat"]))
    assert predictions.head().classes == ("ant", "bee", "cat")
    assert labels["label"].tolist() == ["ant", "bee", "cat", "ant"]


def test_a_folder_with_some_of_the_classes_is_matched_by_name():
    _, labels = nm.collect(same, folder(["ant", "cat"]), classes=["cat", "bee", "ant"])
    assert labels["label"].tolist() == ["ant", "cat", "ant", "ant"]


REORDERED = nm.Knowledge(heads={"animal": {"classes": ["c", "b", "a"]}})


@pytest.mark.parametrize(
    ("model", "loader", "options", "message"),
    [
        (same, folder(["a", "b"]), {}, "scores 3 classes, and the data set has 2"),
        (same, folder(["ant", "cats"]), {"classes": ["ant", "b", "cat"]}, "Did you mean 'cat'"),
        (same, folder(["a", "b", "c"]), {"knowledge": REORDERED}, "different orders"),
        (same, batches(X, Y, shuffle=True), {"groups": Y}, "`groups` would not line up"),
        (same, TensorDataset(X, Y), {}, "Wrap a data set in a DataLoader"),
        (same, batches(X, Y, Y), {}, "2 parts after its inputs"),
        (same, dict_batches(left=X, right=X), {}, "Cannot tell which"),
        (same, dict_batches(x=X, y=Y, label=Y), {}, "could be a batch's labels"),
        (same, [(X, Y[:5])], {}, "differ in their number of rows"),
        (same, [X, X[:, :2]], {}, "Batch 1 holds"),
        (same, X[:, :1], {}, "multilabel"),
        (same, [], {}, "no batches"),
        (same, X, {"form": "logit"}, "Did you mean 'logits'"),
        (same, X.log(), {}, "NaN in the logits of head 'label', row 0"),
        (Function(lambda x: (x, x)), X, {}, "returns 2 things"),
        (Function(lambda x: {"a": x, "bb": x}), X, {"knowledge": TWO_HEADS}, "Did you mean 'bb'"),
        (Function(lambda x: {"a": x, "loss": x.sum()}), X, {}, "single value"),
        (Function(lambda x: None), X, {}, "returned NoneType"),
        (print, X, {}, "Expected an nn.Module"),
    ],
)
def test_bad_input_is_named(model, loader, options, message):
    with pytest.raises(InputError, match=message):
        nm.collect(model, loader, **options)


def test_positions_follow_the_model_when_the_knowledge_has_another_order():
    truth = torch.tensor([0, 1, 2, -100])
    logits = 9 * torch.eye(3)[[0, 1, 2, 0]]
    predictions, labels = nm.collect(same, (logits, truth), classes="abc", knowledge=REORDERED)
    assert predictions.labels["animal"].tolist() == ["a", "b", "c", "a"]
    assert labels["animal"].tolist() == ["a", "b", "c", None]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": {0: "a", 1: "b", 2: "c"}}, "must list the names"),
        ({"classes": ["a", "b", "a"], "ids": range(10)}, "'a' twice"),
        ({"knowledge": nm.Knowledge(heads={"digit": {"classes": range(10)}})}, "shape"),
    ],
)
def test_a_mistake_in_the_classes_stops_the_run_at_its_first_batch(options, message):
    calls = []
    with pytest.raises(InputError, match=message):
        nm.collect(Function(lambda x: calls.append(x) or x), batches(X, Y), **options)
    assert len(calls) == 1


def test_rows_that_the_loader_drops_are_pointed_out():
    with pytest.warns(NeurometaWarning, match="last 2 rows"):
        nm.collect(same, DataLoader(TensorDataset(X, Y), batch_size=4, drop_last=True))
    with warnings.catch_warnings(action="error"):
        nm.collect(same, DataLoader(TensorDataset(X, Y), batch_size=5, drop_last=True))


def test_a_module_whose_mode_is_fixed_as_by_torch_export_is_run():
    class Exported(nn.Identity):
        def train(self, mode=True):
            raise NotImplementedError("Calling train() is not supported yet.")

    np.testing.assert_array_equal(nm.collect(Exported(), (X, Y))[0].logits(), X)

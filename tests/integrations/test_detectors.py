"""`collect` on real detector classes with random weights, and on frames in scenes."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import neurometa as nm
from neurometa.errors import InputError
from neurometa.integrations import CorrectedModel
from neurometa.reasoners import MostProbable


@pytest.fixture(scope="module")
def faster_rcnn():
    detection = pytest.importorskip("torchvision.models.detection")
    torch.manual_seed(0)
    backbone = torch.nn.Conv2d(3, 4, 8, stride=8)
    backbone.out_channels = 4
    anchors = detection.rpn.AnchorGenerator(((8, 16),), ((1.0,),))
    few = {"rpn_post_nms_top_n_test": 6, "box_detections_per_img": 5}
    return detection.FasterRCNN(backbone, 3, 32, 48, rpn_anchor_generator=anchors, **few).eval()


def yolos():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.YolosConfig(
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=8,
        image_size=[32, 48],
        num_detection_tokens=4,
        initializer_range=0.3,
        id2label={0: "cat", 1: "dog"},
    )
    return transformers.YolosForObjectDetection(config).eval()


def test_a_torchvision_detector_gives_its_boxes_and_their_true_labels(faster_rcnn):
    images = list(torch.rand(3, 3, 32, 48))
    with torch.no_grad():
        outputs = faster_rcnn(images)
    targets = [{key: each[key][:1] for key in ("boxes", "labels")} for each in outputs]
    pairs = list(zip(images, targets, strict=True))
    loader = DataLoader(
        pairs, batch_size=2, collate_fn=lambda batch: tuple(zip(*batch, strict=True))
    )
    found, truth = nm.collect(faster_rcnn, loader, classes=["-", "a", "b"], order="x")
    expected = nm.Predictions.from_detections(outputs, classes=["-", "a", "b"])
    assert found.scenes.tolist() == expected.scenes.tolist() == np.repeat(range(3), 5).tolist()
    assert found.probs() == pytest.approx(expected.probs(), abs=1e-5)
    assert found.order == pytest.approx(found.context["boxes"][:, ::2].mean(axis=1))
    best = [["-", "a", "b"][each["labels"][0]] for each in outputs]
    assert truth["label"].reshape(3, 5).tolist() == [[name] + ["none"] * 4 for name in best]

    reasoner = MostProbable(nm.Knowledge(rules={"one": "count(label != 'none') == 1"}))
    corrector = nm.Corrector(reasoner=reasoner, require_proof=False, held_out=0.3).fit(found, truth)
    outcome = CorrectedModel(faster_rcnn, corrector)(images)
    assert outcome.labels["label"].tolist() == truth["label"].tolist()


def test_a_hugging_face_detector_agrees_with_its_own_post_processing():
    model, pixels = yolos(), torch.rand(2, 3, 32, 48)
    with torch.no_grad():
        output = model(pixels)
    labels = [{"class_labels": torch.tensor([1]), "boxes": each[:1]} for each in output.pred_boxes]
    found, truth = nm.collect(model, [{"pixel_values": pixels, "labels": labels}])
    processor = pytest.importorskip("transformers").YolosImageProcessor()
    theirs = processor.post_process_object_detection(output, 0.05, [(32, 48)] * 2)
    assert found.head().classes == ("cat", "dog", "none")
    for key, ours in (("boxes", found.context["boxes"]), ("scores", found.probs()[:, :2].max(1))):
        assert ours == pytest.approx(torch.cat([each[key] for each in theirs]).numpy(), abs=1e-4)
    assert sorted(truth["label"]) == ["dog"] * 2 + ["none"] * 6
    assert nm.collect(model, [{"pixel_values": pixels}], form="logits")[0].head().shape == (4,)


def test_a_detector_with_a_sigmoid_for_each_class_is_taken_to_mean_one_at_most():
    class Detector(torch.nn.Module):
        config = SimpleNamespace(id2label={0: "cat", 1: "dog"})

        def forward(self, pixel_values):
            chances = torch.tensor([[[0.9, 0.2], [0.01, 0.02], [0.1, 0.6]]])
            return {"logits": chances.logit(), "pred_boxes": torch.full((1, 3, 4), 0.5)}

    found, _ = nm.collect(Detector(), [{"pixel_values": torch.rand(1, 3, 32, 48)}])
    # Only the cat, only the dog, and neither.
    alone = np.array([[0.9 * 0.8, 0.1 * 0.2, 0.1 * 0.8], [0.1 * 0.4, 0.9 * 0.6, 0.9 * 0.4]])
    assert found.head().classes == ("cat", "dog", "none")
    assert found.probs() == pytest.approx(alone / alone.sum(axis=1, keepdims=True), abs=1e-6)
    assert found.context["boxes"].tolist() == [[12, 8, 36, 24]] * 2


def test_targets_of_another_layout_are_refused(faster_rcnn):
    with pytest.raises(InputError, match="dict of `boxes` and `labels` for each image"):
        nm.collect(faster_rcnn, [([torch.rand(3, 32, 48)], [[{"bbox": [0, 0, 4, 4]}]])])


def test_scenes_and_order_come_from_dict_batches_or_keywords():
    rows = [{"x": torch.rand(2), "scenes": "ab"[n % 2], "order": 9 - n} for n in range(6)]
    shuffled = DataLoader(rows, batch_size=4, shuffle=True)
    found, _ = nm.collect(torch.nn.Identity(), shuffled)
    assert sorted(zip(found.order, found.scenes, strict=True)) == list(
        zip(range(4, 10), "bababa", strict=True)
    )
    frames = torch.rand(4, 2)
    found, _ = nm.collect(
        torch.nn.Identity(), [*frames.split(3)], scenes=[1, 1, 2, 2], order=[1, 0, 0, 1]
    )
    assert found.by_scene.sequence.tolist() == [1, 0, 2, 3]
    with pytest.raises(InputError, match="`scenes` would not line up"):
        nm.collect(torch.nn.Identity(), shuffled, scenes=range(6))


def test_the_inputs_or_a_head_may_have_those_names():
    batch = {"scenes": torch.rand(3, 2), "order": torch.tensor([0, 1, 1])}
    found, truth = nm.collect(torch.nn.Identity(), [batch], heads=["order"])
    assert found.scenes is None
    assert truth["order"].tolist() == [0, 1, 1]


def test_the_callback_fits_a_corrector_for_a_detector(faster_rcnn, tmp_path):
    pl = pytest.importorskip("pytorch_lightning")

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.detector = faster_rcnn

        def validation_step(self, batch, _):
            self.detector(batch[0])

    images = list(torch.rand(12, 3, 32, 48))
    with torch.no_grad():
        targets = [{k: each[k][:1] for k in ("boxes", "labels")} for each in faster_rcnn(images)]
    reasoner = MostProbable(nm.Knowledge(rules={"one": "count(label != 'none') == 1"}))
    callback = nm.integrations.CorrectorCallback(
        nm.Corrector(reasoner=reasoner, per="group"), module="detector", order="x"
    )
    trainer = pl.Trainer(
        callbacks=[callback], logger=False, default_root_dir=tmp_path, enable_progress_bar=False
    )
    trainer.validate(Module(), DataLoader([(images, targets)], batch_size=None), verbose=False)
    assert (callback.audit.verdict, callback.audit.after) == ("helps", 1)
    assert callback.audit.outcome.predictions.order is not None

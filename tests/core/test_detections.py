import numpy as np
import pytest

import neurometa as nm
from neurometa.errors import InputError
from neurometa.integrations import match_boxes
from neurometa.reasoners import MostProbable

NAMES = ["background", "ball", "player"]
ONE_BALL = nm.Knowledge(rules={"one_ball": "count(object == 'ball') <= 1"})
NOTHING = {"boxes": [], "labels": [], "scores": []}


def image(labels, scores):
    boxes = [[90 - 10 * n, 0, 99 - 10 * n, 9] for n in range(len(labels))]
    return {"boxes": boxes, "labels": labels, "scores": scores}


def test_a_repair_drops_the_box_that_is_one_too_many():
    outputs = [image([1, 1, 2], [0.7, 0.9, 0.8]), NOTHING, image([1], [0.6])]
    found = nm.Predictions.from_detections({"object": outputs}, classes=NAMES, knowledge=ONE_BALL)
    assert found.scenes.tolist() == [0, 0, 0, 2]
    assert found.context["boxes"][1].tolist() == [80, 0, 89, 9]
    outcome = MostProbable(ONE_BALL).repair(found)
    assert outcome.labels["object"].tolist() == ["none", "ball", "player", "ball"]
    assert outcome.confidence[1] == pytest.approx(0.3 * 0.9 / (1 - 0.7 * 0.9))
    assert "row 1 (object = ball) under `one_ball`" in outcome.explain(0)


@pytest.mark.parametrize("outputs", [[], [NOTHING, NOTHING]])
@pytest.mark.parametrize("classes", [NAMES, None])
def test_no_boxes_are_no_rows(outputs, classes):
    found = nm.Predictions.from_detections({"object": outputs}, classes=classes)
    assert len(MostProbable(ONE_BALL).repair(found)) == 0


@pytest.mark.parametrize("key", ["probs", "scores"])
def test_none_has_what_the_class_probabilities_leave(key):
    found = nm.Predictions.from_detections([{"boxes": [[0, 0, 1, 1]], key: [[0.5, 0.3]]}])
    assert found.head().classes == (0, 1, "none")
    assert found.probs()[0] == pytest.approx([0.5, 0.3, 0.2])


def test_what_is_known_of_an_image_holds_for_its_boxes():
    knowledge = nm.Knowledge({"object": {}, "pitch": {"given": True, "classes": ["a", "b"]}})
    found = nm.Predictions.from_detections(
        [image([1, 2], [0.9, 0.9]), image([2], [0.9])],
        knowledge=knowledge,
        groups=["home", "away"],
        ids=["1.png", "2.png"],
        given={"pitch": ["a", "b"]},
        order="x",
    )
    assert found.groups.tolist() == ["home", "home", "away"]
    assert found.ids.tolist() == ["1.png/0", "1.png/1", "2.png/0"]
    assert found.given["pitch"].tolist() == ["a", "a", "b"]
    assert found.order.tolist() == [94.5, 84.5, 94.5]


def test_unnamed_labels_keep_their_meaning_in_any_batch_and_in_a_file(tmp_path):
    reasoner = MostProbable(nm.Knowledge(rules={"one": "count(label == 7) <= 1"}))
    seen = nm.Predictions.from_detections([image([7, 7, 3], [0.9, 0.6, 0.9])] * 30)
    corrector = nm.Corrector(reasoner=reasoner, per="group").fit(seen, [7, "none", 1] * 30)
    corrector.save(tmp_path / "c.nm")
    corrector = nm.Corrector.load(tmp_path / "c.nm")
    new = nm.Predictions.from_detections([image([0, 7, 7], [0.9, 0.6, 0.9])])
    new.save(tmp_path / "new.npz", [1, "none", 7])
    stored, truth = nm.read(tmp_path / "new.npz")
    assert truth["label"].tolist() == [1, "none", 7]
    assert stored.context["boxes"].shape == (3, 4)
    assert stored.labels["label"].tolist() == [0, 7, 7]
    for rows in (new, stored):
        assert corrector(rows).labels["label"].tolist() == [0, "none", 7]


@pytest.mark.parametrize("labels", [[2, 1], ["player", "ball"]])
def test_saved_boxes_of_unnamed_classes_take_those_of_the_knowledge(labels, tmp_path):
    knowledge = nm.Knowledge({"object": {"classes": [*NAMES, "none"]}})
    nm.Predictions.from_detections([image(labels, [0.9, 0.6])]).save(tmp_path / "p.npz")
    stored, _ = nm.read(tmp_path / "p.npz", knowledge=knowledge)
    assert stored.probs() == pytest.approx(np.array([[0, 0, 0.9, 0.1], [0, 0.6, 0, 0.4]]))


def test_a_bare_list_takes_the_name_that_the_rules_use():
    found = nm.Predictions.from_detections([image([1, 1], [0.9, 0.6])], classes=NAMES)
    assert MostProbable(ONE_BALL).repair(found).labels["object"].tolist() == ["ball", "none"]


@pytest.mark.parametrize("of_boxes", [{}, {"label": NAMES}])
def test_a_given_head_keeps_its_classes(of_boxes):
    classes = {"pitch": ["a", "b"], **of_boxes}
    found = nm.Predictions.from_detections(
        [image([1], [0.9])], given={"pitch": ["b"]}, classes=classes
    )
    assert found.all_heads["pitch"].classes == ("a", "b")
    assert found.labels["label"].tolist() == ["ball" if of_boxes else 1]


def test_a_true_box_is_matched_once_and_by_its_own_class_first():
    boxes = [[0, 0, 10, 10], [0, 0, 10, 9], [0, 0, 10, 8], [20, 0, 30, 10], [40, 0, 50, 4]]
    found = [{"boxes": boxes, "labels": [2, 1, 1, 1, 1], "scores": [0.9, 0.7, 0.8, 0.9, 0.9]}]
    true = [{"boxes": [[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]], "labels": [1, 2, 1]}]
    assert match_boxes(found, true).tolist() == ["none", "none", 1, 2, "none"]
    assert match_boxes(found, [NOTHING]).tolist() == ["none"] * 5
    named = nm.Predictions.from_detections(found, classes=NAMES)
    audit = nm.audit(named, match_boxes(found, true, 0.4), nm.Outcome.unchanged(named))
    assert audit.before == pytest.approx(2 / 5)


def test_the_report_finds_each_scenes_image():
    outputs = [NOTHING, image([1, 1, 2], [0.9, 0.6, 0.9])]
    found = nm.Predictions.from_detections({"object": outputs}, classes=NAMES)
    outcome, truth = MostProbable(ONE_BALL).repair(found), ["ball", "none", "player"]
    pictures = [None, np.zeros((12, 100), np.uint8)]
    for images in (pictures, {1: pictures[1]}):
        assert (
            'viewBox="0 0 100 12"' in nm.audit(found, truth, outcome, images=images).report.html()
        )
    with pytest.raises(InputError, match="none for scene 1"):
        nm.audit(found, truth, outcome, images=pictures[1:])


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"boxes": [[0, 0, 1, 1]], "labels": [1]}, "'scores' for the detections of image 1"),
        (image([1], [1.5]), "image 1 come to more than 1"),
        (image([1], [np.nan]), "image 1 must be probabilities"),
        (image([1, 1], [0.5]), "for each box in the detections of image 1"),
        ({**image([1], [0.5]), "boxes": [[5, 5, 2, 2]]}, "image 1 must be corners"),
        (image([9], [0.5]), "9"),
    ],
)
def test_bad_detections_are_refused_by_image(entry, message):
    with pytest.raises(InputError, match=message):
        nm.Predictions.from_detections([NOTHING, entry], classes=NAMES)

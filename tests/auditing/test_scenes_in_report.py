import re

import numpy as np
import pytest

import neurometa as nm

CLASSES = ["<cut>", "sew"]


def audited(own, answers, truth, images=None, **options):
    predictions = nm.Predictions.from_labels(own, classes=CLASSES, **options)
    outcome = nm.Outcome.from_labels(predictions, answers)
    return nm.audit(predictions, truth, outcome, images=images)


def spans(html):
    found = re.findall(r'<rect x="([\d.]+)" y="(\d+)" width="([\d.]+)" height="14"', html)
    return [(int(y) // 17, float(x), float(width)) for x, y, width in found]


def test_a_timeline_has_the_truth_before_and_after_in_the_order_of_the_scene():
    audit = audited(
        [1, 0, 1, 0], [1, 1, 0, 0], [1, 1, 0, 0], scenes=["<a>"] * 4, order=[4, 3, 2, 1]
    )
    html = audit.report.html()
    halves = [(0, 430), (430, 430)]
    quarters = [(215 * n, 215) for n in range(4)]
    assert spans(html) == [
        (n, *each) for n, b in enumerate([halves, quarters, halves]) for each in b
    ]
    assert "&lt;cut&gt;: rows 1 to 2 of the scene" in html
    assert "<cut>" not in html
    assert "<a>" not in html
    assert "Labels changed in 1 of 1 scene." in str(audit)


def test_a_long_scene_draws_no_more_than_can_be_seen():
    own, truth = np.random.default_rng(0).integers(2, size=50_000), np.zeros(50_000, int)
    assert len(spans(audited(own, truth, truth, scenes=truth).report.html())) < 900


def test_the_scene_that_lost_most_is_shown_even_if_others_changed_more():
    scenes = np.repeat(np.arange(10), 3)
    own, answers = (scenes < 9).astype(int), (np.arange(30) == 29).astype(int)
    found = audited(own, answers, 0 * own, scenes=scenes).to_dict()["scenes"]
    assert (found["count"], found["changed"], found["better"], found["worse"]) == (10, 10, 9, 1)
    assert [each["scene"] for each in found["most_changed"]] == list("012349")


@pytest.mark.parametrize(("side", "has_image"), [(100, True), (20, False)])
def test_boxes_are_drawn_on_an_image_that_holds_them(side, has_image):
    boxes = np.array([[10, 10, 30, 40], [50, 10, 70, 40], [0, 50, 9, 60], [20, 50, 30, 60]])
    images = [np.zeros((side, side), np.uint8)] * 4
    labels = [1, 0, 1, 0], [0, 1, 1, 0], [0, 0, 0, 0]
    html = audited(*labels, images, scenes=[0] * 4, context={"boxes": boxes}).report.html()
    assert ('<image href="data:image/jpeg' in html) == has_image
    assert '<rect class="helps" x="10.0" y="10.0" width="20.0" height="30.0">' in html
    assert re.findall(r'<rect class="(\w+)"', html) == ["wrong", "unproven", "helps", "harms"]


def test_rows_without_scenes_get_no_such_section():
    assert "scenes" not in audited([1, 0], [0, 0], [0, 0]).to_dict()


def test_an_example_numbers_its_neighbours_as_it_does_its_own_row():
    knowledge = nm.Knowledge(rules={"steady": "label == previous(label)"})
    probs = np.tile([[0.9, 0.1], [0.4, 0.6], [0.1, 0.9], [0.4, 0.6]], (30, 1))
    probs[2::4] = probs[0]
    frames = nm.Predictions.from_probs(probs, scenes=np.arange(120) // 4)
    audit = nm.audit(frames, np.zeros(120, int), knowledge=knowledge, per="group")
    text = " ".join(str(audit).split())
    examples = re.findall(r"Fixed, row (\d+):.*? clashes with row (\d+)", text)
    assert examples
    assert all(int(row) - 1 == int(neighbour) for row, neighbour in examples)
